package rdma

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// State is a QP's state.
type State uint8

// The states. A new QP is in Init.
const (
	Init           = State(verbs.Init)
	ReadyToReceive = State(verbs.ReadyToReceive)
	ReadyToSend    = State(verbs.ReadyToSend)
	Draining       = State(verbs.Draining)  // SQD: see QP.Drain
	SendFailed     = State(verbs.SendError) // SQE: a request on a UC or UD QP failed; see QP.Resume
	Failed         = State(verbs.Error)
)

func (s State) String() string { return verbs.State(s).String() }

// NoRetries, as a count of retries, means none; 0 means the default.
const NoRetries = -1

// Tuning is how a connection behaves. A zero field means the default.
type Tuning struct {
	// MTU is 256, 512, 1024, 2048 or 4096; by default, the most that the device can.
	MTU int
	// AckTimeout, half a second by default, is rounded up to 4.096 µs times a power of two. A request
	// fails after twice this times Retries+1 without an answer; lost packets are resent much sooner.
	AckTimeout time.Duration
	// Retries is at most 7, the default.
	Retries int
	// RNRRetries is how often a SEND that finds no receive is tried again: up to 6, or with 0 or 7 for
	// ever. In Dial and Accept it applies to the peer's SENDs.
	RNRRetries int
	// MaxReadsAndAtomics is how many READs, atomics and FLUSHes may be outstanding in each
	// direction: 16 by default, and never more than the device allows. Accept also gives no more
	// than the peer's request has asked for or offered.
	MaxReadsAndAtomics int
	// TrafficClass is the packets' DSCP and ECN.
	TrafficClass uint8
}

const (
	defaultAckTimeout = 500 * time.Millisecond
	defaultResources  = 16
	maxRetries        = 7
	rnrTimer          = 12 // 0.64 ms
)

func (t Tuning) check() error {
	switch {
	case t.MTU != 0 && !wire.IsMTU(t.MTU):
		return errs.Invalid("MTU is %d; it must be 256, 512, 1024, 2048 or 4096, or 0 for the most that the device can", t.MTU)
	case t.Retries < NoRetries || t.Retries > maxRetries:
		return errs.Invalid("Retries is %d; it must be up to %d, or NoRetries", t.Retries, maxRetries)
	case t.RNRRetries < NoRetries || t.RNRRetries > maxRetries:
		return errs.Invalid("RNRRetries is %d; it must be up to %d, NoRetries, or 0 for no limit", t.RNRRetries, maxRetries-1)
	case t.AckTimeout < 0 || t.MaxReadsAndAtomics < 0:
		return errs.Invalid("AckTimeout (%v) and MaxReadsAndAtomics (%d) can't be negative", t.AckTimeout, t.MaxReadsAndAtomics)
	}
	return nil
}

func (t Tuning) ackTimeoutCode() (code uint8) {
	for code = 1; code < 31 && wire.Timeout(code) < cmp.Or(t.AckTimeout, defaultAckTimeout); {
		code++
	}
	return code
}

func retryCount(count int) uint8 { return uint8(max(cmp.Or(count, maxRetries), 0)) }

func (t Tuning) resources(c *verbs.Caps) uint8 {
	return uint8(min(cmp.Or(t.MaxReadsAndAtomics, defaultResources), c.MaxReadsAndAtomics))
}

// Path is what two sides agree on in order to connect their QPs without the connection manager.
type Path struct {
	// Addr and QP are the peer's.
	Addr netip.Addr
	QP   uint32
	// SendPSN must be the peer's ReceivePSN, and the other way round. Choose them at random.
	SendPSN, ReceivePSN uint32
	// Deny takes rights from the peer on this QP, whatever its keys grant.
	Deny Access
	Tuning
}

func (qp *QP) initialize() error {
	return qp.qp.Modify(transport.Attributes{State: verbs.Init, Port: 1}, qp.qp.RequiredFor(verbs.Init))
}

// Connect readies a new RC, UC or XRC QP to talk to one peer.
func (qp *QP) Connect(p Path) error {
	if err := p.check(); err != nil {
		return err
	}
	e := qp.pd.device.shard
	return qp.pd.device.do(func() error {
		if qp.qp.Kind() == verbs.UD {
			return errs.Invalid("a UD QP has no peer to connect to: use Start")
		}
		return device.Ready(qp.qp, p.attributes(e))
	})
}

// attributes needs the lock.
func (p Path) attributes(e *device.Shard) transport.Attributes {
	return transport.Attributes{
		Access: verbs.Remote &^ verbs.Access(p.Deny), MTU: cmp.Or(p.MTU, e.NIC.MTU()),
		Dest: Destination{Addr: p.Addr, TrafficClass: p.TrafficClass}.address(), DestQP: wire.QPN(p.QP),
		SendPSN: wire.NewPSN(p.SendPSN), ReceivePSN: wire.NewPSN(p.ReceivePSN), Timeout: p.ackTimeoutCode(), RNRTimer: rnrTimer,
		Retries: retryCount(p.Retries), RNRRetries: retryCount(p.RNRRetries),
		InitiatorDepth: p.resources(e.Caps), ResponderResources: p.resources(e.Caps),
	}
}

// Start readies a new UD QP. It receives the datagrams that carry qkey.
func (qp *QP) Start(qkey uint32) error {
	return qp.pd.device.do(func() error {
		if qp.qp.Kind() != verbs.UD {
			return errs.Invalid("only a UD QP is started: use Connect")
		}
		if err := qp.qp.Modify(transport.Attributes{QKey: qkey}, verbs.SetQKey); err != nil {
			return err
		}
		return device.Ready(qp.qp, transport.Attributes{})
	})
}

func (qp *QP) moveTo(state verbs.State, also verbs.Mask) error {
	return qp.pd.device.do(func() error {
		return qp.qp.Modify(transport.Attributes{State: state, NotifyDrained: true}, verbs.SetState|also)
	})
}

// Drain stops the QP from starting requests. EventSQDrained follows when those under way are done.
func (qp *QP) Drain() error { return qp.moveTo(verbs.Draining, verbs.SetNotifyDrained) }

// Resume lets a QP that is Draining or SendFailed send again.
func (qp *QP) Resume() error { return qp.moveTo(verbs.ReadyToSend, 0) }

// Fail stops the QP, and completes all its requests and receives as Flushed.
func (qp *QP) Fail() error { return qp.moveTo(verbs.Error, 0) }

// Reset empties the QP's queues, without completions, and makes it as new.
func (qp *QP) Reset() error {
	if qp.ownedByConn {
		return errOwnedByConn
	}
	return qp.pd.device.do(func() error {
		if err := qp.qp.Modify(transport.Attributes{State: verbs.Reset}, verbs.SetState); err != nil {
			return err
		}
		return qp.initialize()
	})
}

// State returns the QP's state.
func (qp *QP) State() State { return State(get(qp.pd.device, qp.qp.State)) }

// Err says why the QP has failed. It is nil if it hasn't, or if Fail was called.
func (qp *QP) Err() error { return get(qp.pd.device, qp.qp.Cause) }
