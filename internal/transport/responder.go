package transport

import (
	"errors"
	"fmt"
	"structs"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// responder is the state of the requests that come in on a QP. It executes them strictly in order.
type responder struct {
	_        structs.HostLayout
	expected wire.PSN // the next PSN
	// history is how many PSNs have been executed: only those can come again.
	history int64
	msn     uint32 // the message sequence number: how many messages have been executed
	message message
	receive receive

	ackDue bool
	// nakSent says that a NAK has asked for expected, and lastGap is the newest PSN seen since.
	nakSent bool
	lastGap wire.PSN
	// established says that a first request has arrived.
	established bool

	saved   savedResponses
	delayed []delayedWrite
	// delayedWriteLost says that a delayed write was lost, so nothing more may be answered.
	delayedWriteLost bool

	// srq is the SRQ that an XRC target's latest SEND, WRITE or atomic has named. forwarding says that
	// another device is executing the expected packet, and fetching that one is reading for a READ.
	srq                  wire.SRQN
	forwarding, fetching bool

	// While a READ is being answered, a FLUSH is syncing or a packet is forwarded, later requests are
	// deferred.
	read     readResponse
	flush    *pendingFlush
	deferred deferredRequests
	depth    readDepth
	pacer    pacer
	deadline time.Duration
	blocked  bool // on a link without room
	// refusedResult is the first response to an atomic, a FLUSH or an ATOMIC WRITE that found no room there.
	refusedResult []byte
}

// nak says why a request is not executed, and which NAK reports that to the requester.
type nak struct {
	syndrome wire.Syndrome
	// status, if not Success, fails the receive that the request has taken.
	status verbs.Status
	cause  error
}

// notReady is the RNR NAK, the one nak that does a reliable connection no harm.
var notReady = &nak{syndrome: wire.NakRNR}

func invalidRequest(format string, args ...any) *nak {
	return &nak{syndrome: wire.NakInvalidRequest, cause: fmt.Errorf(format, args...)}
}

func accessError(cause error) *nak { return &nak{syndrome: wire.NakAccess, cause: cause} }

func (qp *QP) receiveRequest(p *link.Packet) {
	r := &qp.resp
	if !r.established {
		r.established = true
		if qp.state == verbs.ReadyToReceive {
			qp.raise(verbs.EventEstablished)
		}
		if qp.OnFirstRequest != nil {
			qp.OnFirstRequest()
		}
	}
	if len(r.delayed) > 0 && p.Data.BTH().Opcode().Traits()&(wire.IsWrite|wire.HasImmediate) != wire.IsWrite {
		qp.placeDelayedWrites()
	}
	if r.delayedWriteLost {
		return
	}
	if qp.kind == verbs.UC {
		qp.receiveUnreliable(p)
		return
	}
	qp.sendRefusedResult()
	switch ahead := p.Data.BTH().PSN().Sub(r.expected); {
	case -ahead > r.history:
		qp.nic.drop(stats.DroppedForeign, p, "QP %#x expects PSN %#x, and never had %#x: check the PSN that each side was given", qp.number, r.expected, p.Data.BTH().PSN())
	case ahead < 0:
		qp.answerDuplicate(p)
	case r.suspended():
		qp.deferRequest(p)
	case ahead > 0:
		qp.reportGap(p.Data.BTH().PSN())
	case qp.needsResource(p) && !r.deferred.running:
		qp.startGathering(p)
	default:
		r.nakSent = false
		if failure := qp.execute(p); failure != nil {
			qp.sendNak(p.Data.BTH().Opcode(), p.Data.BTH().PSN(), failure)
		}
	}
}

// execute runs the request with the expected PSN.
func (qp *QP) execute(p *link.Packet) *nak {
	operation, traits := p.Data.BTH().Opcode().Operation(), p.Data.BTH().Opcode().Traits()
	if traits == 0 {
		return invalidRequest("this device does not know the opcode")
	}
	if failure := qp.resp.message.checkOrder(traits); failure != nil {
		return failure
	}
	isData := traits&(wire.IsSend|wire.IsWrite) != 0
	switch {
	case isData:
	case qp.attributes.ResponderResources == 0:
		return invalidRequest("the QP has no responder resources: set max_dest_rd_atomic, or responder_resources when connecting")
	case qp.resp.depth.exceeded && qp.resp.depth.excessPSN == qp.resp.expected:
		return invalidRequest("%w than the QP's %d responder resources: its max_rd_atomic must not exceed this side's max_dest_rd_atomic", ErrReadDepth, qp.attributes.ResponderResources)
	case operation == wire.ReadRequest:
		return qp.executeRead(p)
	}
	if qp.xrcd != nil {
		if forwarded, failure := qp.chooseSRQ(p); forwarded || failure != nil {
			return failure
		}
	}
	switch {
	case isData:
		return qp.executeData(p, traits)
	case operation == wire.Flush:
		return qp.executeFlush(p)
	case operation == wire.AtomicWrite:
		return qp.executeAtomicWrite(p)
	}
	return qp.executeAtomic(p)
}

func (qp *QP) checkRight(need verbs.Access) *nak {
	if missing := need &^ qp.attributes.Access; missing != 0 {
		return invalidRequest("the QP lacks %v: add it to the QP's access flags", missing)
	}
	return nil
}

// executed moves past a request that took this many PSNs.
func (qp *QP) executed(packets int64, endsMessage bool) {
	r := &qp.resp
	r.expected = r.expected.Add(packets)
	r.history += packets
	if endsMessage {
		r.msn++
		qp.notifyOperation()
	}
}

func (qp *QP) sendNak(opcode wire.Opcode, psn wire.PSN, failure *nak) {
	n, r := qp.nic, &qp.resp
	if failure == notReady {
		n.Counters.Inc(stats.RNRSent)
		r.nakSent = true
		r.lastGap = psn
		qp.sendAcknowledge(psn, wire.NakRNR|wire.Syndrome(qp.attributes.RNRTimer))
		if n.Explain != nil {
			n.Explain(fmt.Errorf("QP %#x told %v to retry a %v: no receive is posted; post receives before the peer sends", qp.number, qp.route.Addr, opcode))
		}
		return
	}
	n.Counters.Inc(stats.NaksSent)
	qp.sendAcknowledge(psn, failure.syndrome)
	qp.failResponder(opcode, failure)
}

// failResponder ends the connection. The application learns why from the receive that the request
// took, or else from an event.
func (qp *QP) failResponder(opcode wire.Opcode, failure *nak) {
	cause := fmt.Errorf("could not execute a %v from %v: %w", opcode, qp.route.Addr, failure.cause)
	qp.nic.explain(fmt.Errorf("QP %#x %w", qp.number, cause))
	qp.nic.notify(func(o Observer) { o.RequestRefused(qp, cause) })
	switch {
	case failure.status != verbs.Success && qp.resp.receive.taken:
		qp.completeReceive(Completion{Status: failure.status, Kind: verbs.CompletedReceive}, false)
		qp.raiseIfOffloaded()
	case errors.Is(failure.cause, ErrNotOffloaded):
		qp.raise(verbs.EventUnsupportedNVMfOp)
	case qp.nic.Caps.Behavior.NoResponderEvents:
	case failure.syndrome == wire.NakInvalidRequest:
		qp.raise(verbs.EventInvalidRequest)
	case failure.syndrome == wire.NakAccess:
		qp.raise(verbs.EventAccessError)
	default:
		qp.raise(verbs.EventQPFatal)
	}
	qp.Fail(cause)
}

// reportGap asks for the expected PSN, once for each round of packets that lacks it. A PSN that
// doesn't rise shows a new round.
func (qp *QP) reportGap(psn wire.PSN) {
	r := &qp.resp
	qp.nic.Counters.Inc(stats.OutOfSequence)
	if !r.nakSent || psn.Sub(r.lastGap) <= 0 {
		qp.nic.Counters.Inc(stats.NaksSent)
		qp.sendAcknowledge(r.expected, wire.NakSequence)
		if !r.nakSent && r.msn == 0 && qp.nic.Explain != nil {
			qp.nic.Explain(fmt.Errorf("QP %#x expected PSN %#x first, and got %#x: unless packets were lost, check the PSN that each side was given", qp.number, r.expected, psn))
		}
	}
	r.nakSent = true
	r.lastGap = psn
}

// answerDuplicate answers a request that has been executed. Only the PSN and opcode identify it,
// since rxe's req_retry resends FLUSH and ATOMIC WRITE with another address.
func (qp *QP) answerDuplicate(p *link.Packet) {
	qp.nic.Counters.Inc(stats.Duplicates)
	bth, r := p.Data.BTH(), &qp.resp
	if r.read.active && bth.PSN().Sub(r.read.psn) > 0 {
		qp.deferRequest(p) // Responses leave in order.
		return
	}
	switch bth.Opcode().Operation() {
	case wire.ReadRequest:
		qp.repeatRead(p)
	case wire.CompareSwap, wire.FetchAdd:
		if found, saved := r.saved.find(bth.Opcode(), bth.PSN()); saved {
			qp.sendAtomicResult(bth.PSN(), found)
		}
	case wire.Flush, wire.AtomicWrite:
		if _, saved := r.saved.find(bth.Opcode(), bth.PSN()); saved {
			qp.sendEmptyResponse(bth.PSN())
		}
	default:
		// A duplicate SEND or WRITE is only acknowledged again (IBA C9-105).
		qp.scheduleAck()
	}
}

// receiveUnreliable is the responder of a UC QP: a message with anything wrong is dropped whole,
// and the receive that it took serves the next.
func (qp *QP) receiveUnreliable(p *link.Packet) {
	n, r, bth := qp.nic, &qp.resp, p.Data.BTH()
	if bth.Opcode().Traits()&wire.Starts != 0 {
		r.message = message{}
		r.expected = bth.PSN()
	} else if bth.PSN() != r.expected || r.message.traits == 0 {
		n.Counters.Inc(stats.OutOfSequence)
		r.message = message{}
		return
	}
	failure := qp.execute(p)
	if failure == nil {
		return
	}
	r.message = message{}
	switch {
	case failure == notReady:
		n.drop(stats.DroppedNoReceive, p, "QP %#x has no receive posted: post receives before the peer sends", qp.number)
	case failure.status != verbs.Success && r.receive.taken:
		qp.failResponder(bth.Opcode(), failure)
	default:
		n.drop(stats.DroppedForeign, p, "QP %#x could not execute a %v: %v", qp.number, bth.Opcode(), failure.cause)
	}
}
