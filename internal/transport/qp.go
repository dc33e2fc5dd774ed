package transport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// services gives the top bits of the opcodes that each kind of QP sends and receives.
var services = [...]wire.Opcode{verbs.RC: wire.RC, verbs.UC: wire.UC, verbs.UD: wire.UD, verbs.XRCSend: wire.XRC, verbs.XRCReceive: wire.XRC}

// QPSizes gives the sizes of a QP's queues.
type QPSizes = verbs.QPSizes

// QPConfig is what is fixed when a QP is made.
type QPConfig struct {
	Kind              verbs.QPKind
	PD                *mr.PD
	SendCQ, ReceiveCQ *CQ
	SRQ               *SRQ
	QPSizes
	SignalAll bool
	// RoundUp enlarges the queues as the device's provider would, for a QP that posts the operations
	// that have their bit in Ops, or any if that is 0.
	RoundUp bool
	Ops     uint64
}

// QP is a queue pair.
type QP struct {
	// Owner is the caller's.
	Owner any
	// OnError, if not nil, is called when the QP enters the Error state.
	OnError func()
	// OnEvent, if not nil, takes the QP's events in place of the Host.
	OnEvent func(verbs.EventType)
	// OnFirstRequest, if not nil, is called when the peer is first heard from.
	OnFirstRequest func()
	// NextReceive, if not nil, is asked for a receive when none is posted. It lets a caller keep the
	// receive queue where it can be filled without the lock.
	NextReceive func() (id uint64, sges []SGE, ok bool)
	// WaitingReceives, if not nil, says how many NextReceive has yet to give.
	WaitingReceives func() int

	nic               *NIC
	number            wire.QPN
	kind              verbs.QPKind
	state             verbs.State
	signalAll         bool
	pipelined         bool // see EnablePipelining
	destroyed         bool
	pd                *mr.PD
	sendCQ, receiveCQ *CQ
	srq               *SRQ
	sizes             QPSizes
	attributes        Attributes
	route             link.Route
	path              *path // nil unless the QP is reliable and has a peer
	mtu               int64
	groups            int

	sq   sendQueue
	rq   *ReceiveQueue
	req  requester
	resp responder
	// offload is nil unless the QP is offloaded.
	offload *offloadState
	// shared is nil unless a fast path in C may use the QP.
	shared *sharedQP
	// xrcd is the domain of an XRCReceive QP, whose pd, rq and receiveCQ are those of the SRQ in use.
	xrcd *XRCD
	// isProxy says that the QP only stands for another device's: see XRCD.Execute.
	isProxy bool
	// stops counts how often the QP has been halted, so that it can ignore results from before.
	stops uint

	// cause is why the QP has failed.
	cause error
	// pendingError is why the QP will fail at its next turn.
	pendingError error
	nextCNP      time.Duration
	queued       bool // in one of the NIC's qpQueues
	nextInQueue  *QP
	ackScheduled bool // in the NIC's scheduledAcks
	timer        timerEntry
}

// minInline is granted to every QP, as drivers round up to their smallest entry.
const minInline = 16

// CreateQP makes a queue pair in the Reset state.
func (n *NIC) CreateQP(config QPConfig) (*QP, error) {
	if config.Kind == verbs.XRCSend {
		config.ReceiveCQ = config.SendCQ // It receives nothing.
		config.SRQ = nil
	}
	if config.SRQ != nil || config.Kind == verbs.XRCSend {
		config.ReceiveDepth = 0
		config.ReceiveSGEs = 0
	}
	if err := n.checkQPConfig(&config); err != nil {
		return nil, err
	}
	asked := config
	if config.RoundUp {
		var err error
		config.QPSizes, err = n.Caps.RoundQP(config.Kind, cmp.Or(config.Ops, math.MaxUint64), config.QPSizes)
		if err != nil {
			return nil, err
		}
	}
	if err := config.PD.Hold(mr.UserQP); err != nil {
		return nil, err
	}
	if config.Kind == verbs.UD {
		n.Network.ReportHopLimits()
	}
	sizes := config.QPSizes
	sizes.SendSGEs = max(sizes.SendSGEs, 1)
	sizes.Inline = max(sizes.Inline, min(minInline, n.Caps.MaxInline))
	qp := &QP{
		nic: n, number: n.newQPNumber(), kind: config.Kind, signalAll: config.SignalAll, pd: config.PD,
		sendCQ: config.SendCQ, receiveCQ: config.ReceiveCQ, srq: config.SRQ, sq: newSendQueue(sizes),
	}
	qp.startFlow()
	if qp.srq != nil {
		qp.rq = qp.srq.queue
		qp.srq.nic = n
		qp.srq.qps++
	} else {
		sizes.ReceiveSGEs = max(sizes.ReceiveSGEs, 1)
		qp.rq = newReceiveQueue(qp.pd, sizes.ReceiveDepth, sizes.ReceiveSGEs)
	}
	qp.sizes = sizes
	qp.sendCQ.nic = n
	qp.receiveCQ.nic = n
	n.open.qps++
	qp.sendCQ.qps++
	qp.receiveCQ.qps++
	n.qps[qp.number] = qp
	n.notify(func(o Observer) { o.QPCreated(qp, &asked) })
	return qp, nil
}

func (n *NIC) checkQPConfig(config *QPConfig) error {
	c := n.Caps
	has := map[verbs.QPKind]bool{verbs.RC: true, verbs.UC: c.UC, verbs.UD: c.UD, verbs.XRCSend: c.HasXRC()}
	switch {
	case !has[config.Kind]:
		return c.Missing(syscall.EOPNOTSUPP, config.Kind.String()+" queue pairs")
	case !n.mayUseCQ(config.SendCQ) || !n.mayUseCQ(config.ReceiveCQ):
		return errs.Invalid("a QP needs open send and receive completion queues of its own device")
	case config.SRQ != nil && (!n.mayUse(config.SRQ.nic, config.SRQ.qps) || config.SRQ.destroyed):
		return errs.Invalid("the SRQ is closed or belongs to another device")
	case config.SRQ != nil && config.SRQ.xrcd != nil:
		return errs.Invalid("an XRC SRQ takes messages only through the receive QPs of its domain")
	case n.open.qps >= c.MaxQPs:
		return c.Exhausted("QPs", c.MaxQPs)
	}
	return errors.Join(
		c.CheckSize("the send queue's depth", config.SendDepth, c.MaxQueueDepth),
		c.CheckSize("the receive queue's depth", config.ReceiveDepth, c.MaxQueueDepth),
		c.CheckSize("the send scatter list's length", config.SendSGEs, c.MaxSGEs),
		c.CheckSize("the receive scatter list's length", config.ReceiveSGEs, c.MaxSGEs),
		c.CheckSize("the inline size", config.Inline, c.MaxInline))
}

// mayUse says whether a queue is this NIC's, or can become so because it is a sibling's and has no QP.
func (n *NIC) mayUse(owner *NIC, qps int) bool { return owner == n || owner.open == n.open && qps == 0 }

func (n *NIC) mayUseCQ(cq *CQ) bool { return cq != nil && n.mayUse(cq.nic, cq.qps) && !cq.destroyed }

// newQPNumber goes round the device's 65,536 numbers, so that a late packet for a destroyed QP
// is unlikely to meet a new one.
func (n *NIC) newQPNumber() wire.QPN {
	for {
		n.nextQPN++
		if number := wire.NewQPN(n.slot, n.nextQPN); n.qps[number] == nil {
			return number
		}
	}
}

// QPs returns the queue pairs, by number.
func (n *NIC) QPs() []*QP {
	qps := make([]*QP, 0, len(n.qps))
	for _, number := range slices.Sorted(maps.Keys(n.qps)) {
		qps = append(qps, n.qps[number])
	}
	return qps
}

// Number returns the QP number.
func (qp *QP) Number() wire.QPN { return qp.number }

// Kind returns the transport service.
func (qp *QP) Kind() verbs.QPKind { return qp.kind }

// State returns the state.
func (qp *QP) State() verbs.State { return qp.state }

// Sizes returns what the queues were granted, which is at least what was asked for.
func (qp *QP) Sizes() QPSizes { return qp.sizes }

// Outstanding returns how many requests and receives wait in the QP's own queues.
func (qp *QP) Outstanding() (sends, receives int) {
	if qp.rq.shared == nil {
		receives = qp.rq.count
	}
	if qp.WaitingReceives != nil {
		receives += qp.WaitingReceives()
	}
	return int(qp.sq.tail - qp.sq.head), receives
}

// Cause says why the QP, or its send queue, is in error. It is nil if Modify put it there.
func (qp *QP) Cause() error { return qp.cause }

// Destroy frees the QP. Its outstanding requests get no completions.
func (qp *QP) Destroy() error {
	if qp.destroyed {
		return nil
	}
	if qp.groups > 0 {
		return errs.New(syscall.EBUSY, "the QP is still attached to multicast groups (%d)", qp.groups)
	}
	qp.reset()
	qp.destroyed = true
	for _, cq := range qp.CompletionQueues() {
		cq.qps--
	}
	if qp.srq != nil {
		qp.srq.qps--
	}
	if qp.xrcd != nil {
		delete(qp.xrcd.targets, qp.number)
	} else {
		qp.pd.Release(mr.UserQP)
	}
	qp.nic.open.qps--
	qp.nic.lastQP = nil
	delete(qp.nic.qps, qp.number)
	qp.nic.notify(func(o Observer) { o.QPDestroyed(qp) })
	return nil
}

// CompletionQueues returns the CQs that the QP was made with.
func (qp *QP) CompletionQueues() []*CQ {
	if qp.xrcd != nil {
		return nil
	}
	return []*CQ{qp.sendCQ, qp.receiveCQ}
}

func (qp *QP) stateError(action string) error {
	if qp.destroyed {
		return errs.Invalid("the QP is closed")
	}
	return errs.Invalid("a QP in state %v can't %s", qp.state, action)
}

func (qp *QP) raise(event verbs.EventType) {
	if qp.OnEvent != nil {
		qp.OnEvent(event)
		return
	}
	qp.nic.Host.Event(Event{Type: event, QP: qp})
}

// halt stops all traffic. What the responder has executed is still acknowledged.
func (qp *QP) halt() {
	qp.touch()
	qp.placeDelayedWrites()
	qp.nic.notify(func(o Observer) { o.QPStopped(qp) })
	qp.sendAck()
	qp.releaseWindow()
	qp.req.deadline = 0
	if qp.xrcd != nil {
		qp.stopForwarding()
	}
	qp.stopResponder()
	qp.nic.timers.remove(qp)
	if qp.offload != nil {
		qp.offload.Stopped()
	}
}

func (qp *QP) reset() {
	qp.halt()
	qp.leavePath()
	qp.state = verbs.Reset
	qp.cause = nil
	qp.pendingError = nil
	qp.attributes = Attributes{}
	qp.req = requester{}
	qp.resp = responder{}
	qp.sq.clear()
	qp.freeAllSlots()
	qp.offload = nil
	qp.sq.offloadEntries = 0
	if qp.rq.shared == nil {
		qp.rq.count = 0
	}
	qp.nic.notify(func(o Observer) { o.QPReset(qp) })
}

// Fail moves the QP to Error, and completes everything in its queues as Flushed.
func (qp *QP) Fail(cause error) {
	if qp.state == verbs.Error || qp.destroyed {
		return
	}
	qp.halt()
	qp.state = verbs.Error
	qp.cause = cause
	qp.pendingError = nil
	if cause == nil && qp.nic.Explain != nil && qp.sq.head != qp.sq.tail {
		qp.nic.Explain(fmt.Errorf("QP %#x: %v: it was disconnected or moved to ERR with %d requests outstanding: wait for their completions first",
			qp.number, verbs.Flushed, qp.sq.tail-qp.sq.head))
	}
	qp.flushSends()
	qp.FlushReceives()
	if qp.srq != nil {
		qp.raise(verbs.EventLastWQE)
	}
	if qp.OnError != nil {
		qp.OnError()
	}
}

// Abort fails the QP for a reason that none of its completions will show, so it raises an event.
func (qp *QP) Abort(cause error) {
	qp.nic.explain(fmt.Errorf("QP %#x failed: %w", qp.number, cause))
	qp.raise(verbs.EventQPFatal)
	qp.Fail(cause)
}

// abortLater aborts the QP once the step in hand is over. A proxy reports the cause to its target.
func (qp *QP) abortLater(cause error) {
	if qp.state != verbs.Error && qp.pendingError == nil {
		qp.touch()
		qp.pendingError = cause
		if !qp.isProxy {
			qp.nic.runnable.push(qp)
		}
	}
}
