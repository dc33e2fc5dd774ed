package transport

import (
	"errors"
	"syscall"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Attributes is what Modify sets and Query reads.
type Attributes struct {
	State verbs.State
	// NotifyDrained asks for EventSQDrained. From Query, StillDraining says that it is yet to come.
	NotifyDrained, StillDraining bool
	Access                       verbs.Access
	QKey                         uint32
	Dest                         Address
	DestQP                       wire.QPN
	MTU                          int
	ReceivePSN, SendPSN          wire.PSN
	// Timeout and RNRTimer are InfiniBand's five-bit codes.
	Timeout, RNRTimer   uint8
	Retries, RNRRetries uint8
	InitiatorDepth      uint8 // READs and atomics that this side may have outstanding
	ResponderResources  uint8 // and that the peer may
	Port                uint8
	PKeyIndex           uint16
}

// appliesTo holds the attributes that each service has at all.
var appliesTo = [...]verbs.Mask{
	verbs.RC:         ^verbs.SetQKey,
	verbs.XRCSend:    ^(verbs.SetQKey | responderOnly),
	verbs.XRCReceive: ^(verbs.SetQKey | requesterOnly),
	verbs.UC:         ^(verbs.SetQKey | reliability | verbs.SetRNRTimer | verbs.SetResponderResources),
	verbs.UD:         verbs.SetCurrentState | verbs.SetNotifyDrained | verbs.SetPKeyIndex | verbs.SetPort | verbs.SetQKey | verbs.SetSendPSN,
}

// ignored holds the attributes that one end of an XRC connection takes without effect, because they
// are for the other end. Linux drops them in modify_qp_mask.
var ignored = map[verbs.QPKind]verbs.Mask{verbs.XRCSend: responderOnly, verbs.XRCReceive: requesterOnly}

const (
	requesterOnly = verbs.SetRetries | verbs.SetRNRRetries | verbs.SetInitiatorDepth
	responderOnly = verbs.SetRNRTimer | verbs.SetResponderResources
	reliability   = verbs.SetTimeout | verbs.SetRetries | verbs.SetRNRRetries | verbs.SetInitiatorDepth
	identity      = verbs.SetPKeyIndex | verbs.SetPort | verbs.SetQKey | verbs.SetAccess
	whileLive     = verbs.SetCurrentState | verbs.SetQKey | verbs.SetAccess | verbs.SetRNRTimer | verbs.SetMigrationState
)

// transitions gives the required and optional attributes of each change of state, before appliesTo
// is applied. Linux has the same rules in qp_state_table (drivers/infiniband/core/verbs.c).
var transitions = map[[2]verbs.State]struct{ required, optional verbs.Mask }{
	{verbs.Reset, verbs.Init}:                 {required: identity},
	{verbs.Init, verbs.Init}:                  {optional: identity},
	{verbs.Init, verbs.ReadyToReceive}:        {verbs.SetDest | verbs.SetMTU | verbs.SetDestQP | verbs.SetReceivePSN | verbs.SetResponderResources | verbs.SetRNRTimer, identity &^ verbs.SetPort},
	{verbs.ReadyToReceive, verbs.ReadyToSend}: {verbs.SetSendPSN | reliability, whileLive},
	{verbs.ReadyToSend, verbs.ReadyToSend}:    {optional: whileLive},
	{verbs.ReadyToSend, verbs.Draining}:       {optional: verbs.SetNotifyDrained},
	{verbs.Draining, verbs.ReadyToSend}:       {optional: whileLive},
	{verbs.Draining, verbs.Draining}:          {optional: identity | verbs.SetDest | reliability | verbs.SetResponderResources | verbs.SetRNRTimer | verbs.SetMigrationState},
	{verbs.SendError, verbs.ReadyToSend}:      {optional: verbs.SetCurrentState | verbs.SetQKey | verbs.SetAccess},
}

// RequiredFor returns the attributes that the QP needs in order to go to a state.
func (qp *QP) RequiredFor(next verbs.State) verbs.Mask { return Required(qp.kind, qp.state, next) }

// Required returns the attributes that a kind of QP needs in order to go from one state to another.
func Required(kind verbs.QPKind, from, to verbs.State) verbs.Mask {
	return verbs.SetState | transitions[[2]verbs.State{from, to}].required&appliesTo[kind]
}

// Modify changes the QP's state or attributes. On an error it changes nothing.
func (qp *QP) Modify(a Attributes, mask verbs.Mask) error {
	mask &^= ignored[qp.kind]
	if mask&verbs.SetState == 0 {
		a.State = qp.state
	}
	if err := qp.checkTransition(a.State, mask); err != nil {
		return err
	}
	if err := qp.nic.checkAttributes(&a, mask); err != nil {
		return err
	}
	qp.touch()
	qp.setAttributes(&a, mask)
	previous := qp.state
	switch a.State {
	case verbs.Reset:
		qp.reset()
	case verbs.Error:
		qp.Fail(nil)
	case verbs.Draining:
		qp.state = verbs.Draining
		if previous != verbs.Draining {
			qp.attributes.NotifyDrained = a.NotifyDrained && mask&verbs.SetNotifyDrained != 0
			qp.checkDrained()
		}
	case verbs.ReadyToSend:
		qp.state = verbs.ReadyToSend
		qp.cause = nil
		qp.wake()
	default:
		qp.state = a.State
	}
	qp.nic.notify(func(o Observer) { o.QPModified(qp) })
	return nil
}

func (qp *QP) checkTransition(next verbs.State, mask verbs.Mask) error {
	rule, allowed := transitions[[2]verbs.State{qp.state, next}]
	allowed = allowed || next == verbs.Reset || next == verbs.Error && qp.state != verbs.Reset
	required := rule.required & appliesTo[qp.kind]
	extra := mask &^ (verbs.SetState | required | rule.optional&appliesTo[qp.kind])
	switch {
	case qp.destroyed || !allowed:
		return qp.stateError("go to " + next.String())
	case next == verbs.Draining && !qp.nic.Caps.DrainSQ:
		return qp.nic.Caps.Missing(syscall.EOPNOTSUPP, "the SQD state")
	case required&^mask != 0:
		return errs.Invalid("a %v QP going from %v to %v also needs %v", qp.kind, qp.state, next, required&^mask)
	case extra != 0:
		return errs.Invalid("a %v QP going from %v to %v can't set %v", qp.kind, qp.state, next, extra)
	}
	return nil
}

func (n *NIC) checkAttributes(a *Attributes, mask verbs.Mask) (err error) {
	if n.Caps.Behavior.LooseAttributes {
		err = n.loosen(a, mask)
	}
	limit := func(attribute verbs.Mask, value, most int) {
		if mask&attribute != 0 && value > most {
			err = errors.Join(err, n.Caps.CheckSize(attribute.String(), value, most))
		}
	}
	limit(verbs.SetPKeyIndex, int(a.PKeyIndex), 0)
	limit(verbs.SetDestQP, int(a.DestQP), wire.MaxQPN)
	limit(verbs.SetTimeout, int(a.Timeout), 31)
	limit(verbs.SetRNRTimer, int(a.RNRTimer), 31)
	limit(verbs.SetRetries, int(a.Retries), 7)
	limit(verbs.SetRNRRetries, int(a.RNRRetries), 7)
	limit(verbs.SetInitiatorDepth, int(a.InitiatorDepth), n.Caps.MaxReadsAndAtomics)
	limit(verbs.SetResponderResources, int(a.ResponderResources), n.Caps.MaxReadsAndAtomics)
	switch {
	case err != nil:
		return err
	case mask&verbs.SetPort != 0 && a.Port != 1:
		return errs.Invalid("the device has port 1 only, not port %d", a.Port)
	case mask&verbs.SetMTU != 0 && !wire.IsMTU(a.MTU):
		return errs.Invalid("the path MTU must be 256, 512, 1024, 2048 or 4096, not %d", a.MTU)
	case mask&verbs.SetMTU != 0 && a.MTU > n.MTU():
		return errs.Invalid("a path MTU of %d does not fit interface %s, which allows %d: use that on both sides",
			a.MTU, n.Network.Info().Interface, n.MTU())
	case mask&verbs.SetDest != 0:
		return n.CheckAddress(a.Dest)
	}
	return nil
}

func (qp *QP) setAttributes(a *Attributes, mask verbs.Mask) {
	to := &qp.attributes
	setIf(mask&verbs.SetAccess, &to.Access, a.Access)
	setIf(mask&verbs.SetPort, &to.Port, a.Port)
	setIf(mask&verbs.SetQKey, &to.QKey, a.QKey)
	setIf(mask&verbs.SetDest, &to.Dest, a.Dest)
	setIf(mask&verbs.SetDestQP, &to.DestQP, a.DestQP)
	setIf(mask&verbs.SetMTU, &to.MTU, a.MTU)
	setIf(mask&verbs.SetTimeout, &to.Timeout, a.Timeout)
	setIf(mask&verbs.SetRNRTimer, &to.RNRTimer, a.RNRTimer)
	setIf(mask&verbs.SetRetries, &to.Retries, a.Retries)
	setIf(mask&verbs.SetRNRRetries, &to.RNRRetries, a.RNRRetries)
	setIf(mask&verbs.SetInitiatorDepth, &to.InitiatorDepth, qp.nic.Caps.RoundReadDepth(a.InitiatorDepth))
	setIf(mask&verbs.SetResponderResources, &to.ResponderResources, qp.nic.Caps.RoundReadDepth(a.ResponderResources))
	setIf(mask&verbs.SetReceivePSN, &qp.resp.expected, a.ReceivePSN)
	setIf(mask&verbs.SetReceivePSN, &qp.route.Flow.FirstReceived, a.ReceivePSN)
	if mask&verbs.SetSendPSN != 0 {
		qp.route.Flow.FirstSent = a.SendPSN
		qp.req.startAt(extendedPSN(a.SendPSN))
	}
	if qp.kind == verbs.UD {
		to.MTU = qp.nic.MTU()
	}
	qp.mtu = int64(to.MTU)
	qp.route = link.Route{
		Source: qp.nic.sourceOf(to.Dest), Addr: to.Dest.IP(), QPN: to.DestQP,
		TrafficClass: to.Dest.TrafficClass, HopLimit: to.Dest.HopLimit, MayBeRxe: true, Flow: qp.route.Flow,
	}
	qp.followRoute()
}

func setIf[T any](chosen verbs.Mask, field *T, value T) {
	if chosen != 0 {
		*field = value
	}
}

// Query returns the QP's attributes as they are now.
func (qp *QP) Query() Attributes {
	a := qp.attributes
	a.State = qp.state
	a.StillDraining = qp.state == verbs.Draining && qp.sq.head != qp.sq.started
	a.ReceivePSN = qp.resp.expected
	a.SendPSN = qp.req.assigned.onWire()
	return a
}

func (qp *QP) checkDrained() {
	if qp.state == verbs.Draining && qp.attributes.NotifyDrained && qp.sq.head == qp.sq.started {
		qp.attributes.NotifyDrained = false
		qp.raise(verbs.EventSQDrained)
	}
}
