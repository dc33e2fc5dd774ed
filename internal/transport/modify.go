package transport

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"syscall"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// State is a QP's state, numbered as in libibverbs.
type State uint8

// The states.
const (
	Reset State = iota
	Init
	ReadyToReceive
	ReadyToSend
	Draining  // SQD: no new request starts
	SendError // SQE: the send queue of a UC or UD QP has failed
	Error
)

func (s State) String() string {
	if s > Error {
		return fmt.Sprintf("state %d", uint8(s))
	}
	return [...]string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}[s]
}

// Attributes is what Modify sets and Query reads.
type Attributes struct {
	State State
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

// Mask says which Attributes to set, numbered as in libibverbs.
type Mask uint32

// The attributes. There are no alternate paths, rate limits or queue resizing, so their bits are
// refused.
const (
	SetState Mask = 1 << iota
	SetCurrentState
	SetNotifyDrained
	SetAccess
	SetPKeyIndex
	SetPort
	SetQKey
	SetDest
	SetMTU
	SetTimeout
	SetRetries
	SetRNRRetries
	SetReceivePSN
	SetInitiatorDepth
	_
	SetRNRTimer
	SetSendPSN
	SetResponderResources
	SetMigrationState
	_
	SetDestQP
)

var maskNames = strings.Fields(`STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU
	TIMEOUT RETRY_CNT RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC
	PATH_MIG_STATE CAP DEST_QPN`)

func (m Mask) String() string {
	var names []string
	for ; m != 0; m &= m - 1 {
		if bit := bits.TrailingZeros32(uint32(m)); bit < len(maskNames) {
			names = append(names, maskNames[bit])
		} else {
			names = append(names, fmt.Sprintf("bit %d", bit))
		}
	}
	return strings.Join(names, ", ")
}

// appliesTo holds the attributes that each service has at all.
var appliesTo = [...]Mask{
	RC: ^SetQKey,
	UC: ^(SetQKey | reliability | SetRNRTimer | SetResponderResources),
	UD: SetCurrentState | SetNotifyDrained | SetPKeyIndex | SetPort | SetQKey | SetSendPSN,
}

const (
	reliability = SetTimeout | SetRetries | SetRNRRetries | SetInitiatorDepth
	identity    = SetPKeyIndex | SetPort | SetQKey | SetAccess
	whileLive   = SetCurrentState | SetQKey | SetAccess | SetRNRTimer | SetMigrationState
)

// transitions is InfiniBand's table of required and optional attributes, before appliesTo.
var transitions = map[[2]State]struct{ required, optional Mask }{
	{Reset, Init}:                 {required: identity},
	{Init, Init}:                  {optional: identity},
	{Init, ReadyToReceive}:        {SetDest | SetMTU | SetDestQP | SetReceivePSN | SetResponderResources | SetRNRTimer, identity &^ SetPort},
	{ReadyToReceive, ReadyToSend}: {SetSendPSN | reliability, whileLive},
	{ReadyToSend, ReadyToSend}:    {optional: whileLive},
	{ReadyToSend, Draining}:       {optional: SetNotifyDrained},
	{Draining, ReadyToSend}:       {optional: whileLive},
	{Draining, Draining}:          {optional: identity | SetDest | reliability | SetResponderResources | SetRNRTimer | SetMigrationState},
	{SendError, ReadyToSend}:      {optional: SetCurrentState | SetQKey | SetAccess},
}

// RequiredFor returns the attributes that the QP needs in order to go to a state.
func (qp *QP) RequiredFor(next State) Mask {
	return SetState | transitions[[2]State{qp.state, next}].required&appliesTo[qp.kind]
}

// Modify changes the QP's state or attributes. On an error it changes nothing.
func (qp *QP) Modify(a Attributes, mask Mask) error {
	if mask&SetState == 0 {
		a.State = qp.state
	}
	if err := qp.checkTransition(a.State, mask); err != nil {
		return err
	}
	if err := qp.nic.checkAttributes(&a, mask); err != nil {
		return err
	}
	qp.setAttributes(&a, mask)
	previous := qp.state
	switch a.State {
	case Reset:
		qp.reset()
	case Error:
		qp.Fail(nil)
	case Draining:
		qp.state = Draining
		if previous != Draining {
			qp.attributes.NotifyDrained = a.NotifyDrained && mask&SetNotifyDrained != 0
			qp.checkDrained()
		}
	case ReadyToSend:
		qp.state, qp.cause = ReadyToSend, nil
		qp.wake()
	default:
		qp.state = a.State
	}
	return nil
}

func (qp *QP) checkTransition(next State, mask Mask) error {
	rule, allowed := transitions[[2]State{qp.state, next}]
	allowed = allowed || next == Reset || next == Error && qp.state != Reset
	required := rule.required & appliesTo[qp.kind]
	extra := mask &^ (SetState | required | rule.optional&appliesTo[qp.kind])
	switch {
	case qp.destroyed || !allowed:
		return qp.stateError("go to " + next.String())
	case next == Draining && !qp.nic.Caps.DrainSQ:
		return qp.nic.Caps.Missing(syscall.EOPNOTSUPP, "the SQD state")
	case required&^mask != 0:
		return errs.Invalid("a %v QP going from %v to %v also needs %v", qp.kind, qp.state, next, required&^mask)
	case extra != 0:
		return errs.Invalid("a %v QP going from %v to %v can't set %v", qp.kind, qp.state, next, extra)
	}
	return nil
}

func (n *NIC) checkAttributes(a *Attributes, mask Mask) (err error) {
	limit := func(attribute Mask, value, most int) {
		if mask&attribute != 0 && value > most {
			err = errors.Join(err, n.Caps.CheckSize(attribute.String(), value, most))
		}
	}
	limit(SetPKeyIndex, int(a.PKeyIndex), 0)
	limit(SetDestQP, int(a.DestQP), wire.MaxQPN)
	limit(SetTimeout, int(a.Timeout), 31)
	limit(SetRNRTimer, int(a.RNRTimer), 31)
	limit(SetRetries, int(a.Retries), 7)
	limit(SetRNRRetries, int(a.RNRRetries), 7)
	limit(SetInitiatorDepth, int(a.InitiatorDepth), n.Caps.MaxReadsAndAtomics)
	limit(SetResponderResources, int(a.ResponderResources), n.Caps.MaxReadsAndAtomics)
	switch {
	case err != nil:
		return err
	case mask&SetPort != 0 && a.Port != 1:
		return errs.Invalid("the device has port 1 only, not port %d", a.Port)
	case mask&SetMTU != 0 && !wire.IsMTU(a.MTU):
		return errs.Invalid("the path MTU must be 256, 512, 1024, 2048 or 4096, not %d", a.MTU)
	case mask&SetMTU != 0 && a.MTU > n.MTU():
		return errs.Invalid("a path MTU of %d does not fit interface %s, which allows %d: use that on both sides",
			a.MTU, n.Network.Info().Interface, n.MTU())
	case mask&SetDest != 0:
		return n.CheckAddress(a.Dest)
	}
	return nil
}

func (qp *QP) setAttributes(a *Attributes, mask Mask) {
	to := &qp.attributes
	setIf(mask&SetAccess, &to.Access, a.Access)
	setIf(mask&SetPort, &to.Port, a.Port)
	setIf(mask&SetQKey, &to.QKey, a.QKey)
	setIf(mask&SetDest, &to.Dest, a.Dest)
	setIf(mask&SetDestQP, &to.DestQP, a.DestQP)
	setIf(mask&SetMTU, &to.MTU, a.MTU)
	setIf(mask&SetTimeout, &to.Timeout, a.Timeout)
	setIf(mask&SetRNRTimer, &to.RNRTimer, a.RNRTimer)
	setIf(mask&SetRetries, &to.Retries, a.Retries)
	setIf(mask&SetRNRRetries, &to.RNRRetries, a.RNRRetries)
	setIf(mask&SetInitiatorDepth, &to.InitiatorDepth, a.InitiatorDepth)
	setIf(mask&SetResponderResources, &to.ResponderResources, a.ResponderResources)
	setIf(mask&SetReceivePSN, &qp.resp.expected, a.ReceivePSN)
	if mask&SetSendPSN != 0 {
		qp.req.startAt(extendedPSN(a.SendPSN))
	}
	if qp.kind == UD {
		to.MTU = qp.nic.MTU()
	}
	qp.mtu = int64(to.MTU)
	qp.route = link.Route{Addr: to.Dest.IP(), QPN: to.DestQP, TrafficClass: to.Dest.TrafficClass, HopLimit: to.Dest.HopLimit, MayBeRxe: true}
}

func setIf[T any](chosen Mask, field *T, value T) {
	if chosen != 0 {
		*field = value
	}
}

// Query returns the QP's attributes as they are now.
func (qp *QP) Query() Attributes {
	a := qp.attributes
	a.State, a.StillDraining = qp.state, qp.state == Draining && qp.sq.head != qp.sq.started
	a.ReceivePSN, a.SendPSN = qp.resp.expected, qp.req.assigned.onWire()
	return a
}

func (qp *QP) checkDrained() {
	if qp.state == Draining && qp.attributes.NotifyDrained && qp.sq.head == qp.sq.started {
		qp.attributes.NotifyDrained = false
		qp.raise(EventSQDrained)
	}
}
