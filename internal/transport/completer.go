package transport

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// receiveResponse handles an ACK, a NAK, or the response to a READ, an atomic or a FLUSH.
func (qp *QP) receiveResponse(p *link.Packet) {
	r, bth := &qp.req, p.Data.BTH()
	psn := r.unacked.add(bth.PSN().Sub(r.unacked.onWire()))
	syndrome := wire.Ack
	if bth.Opcode().Traits()&wire.HasAETH != 0 {
		syndrome = p.Data.AETH().Syndrome()
	}
	isAcknowledge := bth.Opcode().Operation() == wire.Acknowledge
	switch {
	case psn < r.unacked && p.MayRepeat:
		return
	case psn < r.unacked:
		qp.nic.Counters.Inc(stats.Duplicates)
		if isAcknowledge && syndrome.IsAck() && psn == r.unacked-1 {
			qp.responderIsWorking()
		}
		return
	case psn >= r.highest || !isAcknowledge && !syndrome.IsAck():
		qp.nic.drop(stats.DroppedForeign, p, "QP %#x sent no request that PSN %#x could answer", qp.number, bth.PSN())
		return
	}
	// Any response acknowledges all that came before it.
	through := psn
	if isAcknowledge && syndrome.IsAck() {
		through++
	}
	switch {
	case !qp.acknowledge(through):
		qp.responseMissing(psn)
	case !isAcknowledge:
		qp.placeResponse(p)
	case syndrome.IsRNR():
		qp.nic.notify(func(o Observer) { o.PeerNotReady(qp) })
		qp.receiverNotReady(syndrome)
	case !syndrome.IsAck():
		qp.receiveNak(syndrome)
	}
}

// acknowledge completes what lies before a PSN. It stops, and returns false, at a request whose
// response carries data that has not arrived, or if the QP fails.
func (qp *QP) acknowledge(through extendedPSN) bool {
	for qp.state != verbs.Error && qp.req.unacked < through {
		entry := qp.sq.at(qp.sq.head)
		if ops[entry.Op].class == returnsData {
			return false
		}
		qp.advance(entry, min(through, entry.end))
	}
	return qp.state != verbs.Error
}

// advance moves unacked to a PSN within the oldest request.
func (qp *QP) advance(entry *sendEntry, psn extendedPSN) {
	r := &qp.req
	if ops[entry.Op].class != carriesData && psn <= r.next && psn == qp.chunkEnd(entry, psn-1) {
		r.outstandingReads--
	}
	if r.lentBytes > 0 {
		qp.reclaimWindow()
	}
	cost := qp.costAt(entry, psn)
	freed := min(cost-r.ackedCost, r.bytesInFlight)
	r.bytesInFlight -= freed
	qp.path.acknowledged(freed)
	r.unacked = psn
	r.forgetReadCuts()
	r.ackedCost = cost
	r.next = max(r.next, psn)
	qp.retire()
	if qp.state != verbs.Error {
		qp.progressed()
		qp.wake()
	}
}

// retire completes the oldest requests, as far as they are done.
func (qp *QP) retire() {
	q := &qp.sq
	for q.head != q.started {
		entry := q.at(q.head)
		if entry.status != verbs.Success {
			qp.failUnsent(entry)
			return
		}
		if entry.end > qp.req.unacked {
			return
		}
		if qp.pipelined {
			qp.stopAtBadSignature(q.head)
		}
		qp.completeSend(entry, verbs.Success)
		if q.next == q.head {
			q.next++
		}
		q.head++
	}
	qp.checkDrained()
}

func (qp *QP) signals(request *WorkRequest) bool {
	return qp.signalAll || request.Flags&verbs.Signaled != 0
}

// completeSend reports a request that is leaving the send queue. One that failed is reported even if
// it is unsignalled (IBA 10.7.3.1).
func (qp *QP) completeSend(entry *sendEntry, status verbs.Status) {
	if entry.fromOffload {
		qp.offloadEntryDone(entry, status)
		return
	}
	qp.nic.notify(func(o Observer) { o.SendDone(qp, &entry.WorkRequest, status) })
	getsCompletion := status != verbs.Success || qp.signals(&entry.WorkRequest)
	slots := qp.holdSendSlot(getsCompletion)
	if !getsCompletion {
		return
	}
	c := Completion{ID: entry.ID, Status: status, Kind: ops[entry.Op].completion, slots: slots}
	if status == verbs.Success {
		c.Length = uint32(entry.length)
	}
	qp.complete(qp.sendCQ, c, qp.sq.unpolled)
}

// failOldest completes the oldest request with an error, and flushes the rest.
func (qp *QP) failOldest(status verbs.Status, cause error) {
	entry := qp.sq.at(qp.sq.head)
	qp.sq.head++
	if !entry.fromOffload {
		qp.nic.notify(func(o Observer) { o.SendFailed(qp, status, cause) })
	}
	cause = fmt.Errorf("%v: %w", entry.Op, cause)
	qp.nic.explain(fmt.Errorf("QP %#x: %v: %w", qp.number, status, cause))
	qp.completeSend(entry, status)
	qp.raiseIfOffloaded()
	if qp.kind.Reliable() {
		qp.Fail(cause)
		return
	}
	qp.state = verbs.SendError
	qp.cause = cause
	qp.req.startAt(qp.req.next)
	qp.flushSends()
}

// placeResponse takes the response that the oldest request is waiting for.
func (qp *QP) placeResponse(p *link.Packet) {
	n, q := qp.nic, &qp.sq
	entry, opcode, data := q.at(q.head), p.Data.BTH().Opcode(), p.Payload()
	offset, length := qp.req.unacked.sub(entry.first)*qp.mtu, int64(len(data))
	last := offset+length == entry.length

	var fits bool
	switch entry.Op {
	case verbs.OpCompareSwap, verbs.OpFetchAdd:
		fits = opcode.Operation() == wire.AtomicAcknowledge
		if fits {
			data = binary.NativeEndian.AppendUint64(n.word[:0], p.Data.AtomicAck())
		}
	case verbs.OpRead, verbs.OpFlush, verbs.OpAtomicWrite:
		fits = qp.fitsRead(p, length)
	}
	if !fits {
		qp.failOldest(verbs.BadResponse, fmt.Errorf("the peer answered with a %v of %d bytes: check that both sides use a path MTU of %d", opcode, length, qp.mtu))
		return
	}
	if err := qp.scatter(q.sgesAt(q.head), false, uint64(offset), data, last); err != nil {
		qp.failOldest(verbs.LocalProtectionError, err)
		return
	}
	qp.advance(entry, qp.req.unacked.add(qp.packets(length)))
}

// fitsRead checks a response of this length against the oldest request. A resent READ's responses may
// start anywhere, so the length decides and not the opcode.
func (qp *QP) fitsRead(p *link.Packet, length int64) bool {
	entry, psn := qp.sq.at(qp.sq.head), qp.req.unacked
	offset := psn.sub(entry.first) * qp.mtu
	return p.Data.BTH().Opcode().Operation() != wire.AtomicAcknowledge && offset+length <= entry.length &&
		qp.fitsMTU(p, length, offset == 0, offset+length == entry.length) && psn.add(qp.packets(length)) <= qp.chunkEnd(entry, psn)
}

func (qp *QP) receiveNak(syndrome wire.Syndrome) {
	qp.nic.Counters.Inc(stats.NaksReceived)
	entry := qp.sq.at(qp.sq.head)
	switch syndrome {
	case wire.NakSequence:
		qp.recoverLoss()
	case wire.NakInvalidRequest:
		qp.failOldest(verbs.RemoteInvalidRequest, errors.New(qp.invalidRequestHint(entry)))
	case wire.NakAccess:
		qp.failOldest(verbs.RemoteAccessError, fmt.Errorf("%v sent a NAK for rkey %#x at %#x: the key is unknown there, lacks the right, or does not cover the range",
			qp.route.Addr, entry.Key, entry.Address))
	case wire.NakOperation:
		qp.failOldest(verbs.RemoteOperationError, fmt.Errorf("%v could not execute it: its storage failed, or its memory or receive buffer is bad", qp.route.Addr))
	default:
		qp.failOldest(verbs.BadResponse, fmt.Errorf("the peer answered with the unknown syndrome %#x", uint8(syndrome)))
	}
}

// invalidRequestHint names the likely causes, since the NAK carries none.
func (qp *QP) invalidRequestHint(entry *sendEntry) string {
	if qp.kind == verbs.XRCSend {
		return fmt.Sprintf("the peer's XRC domain has no SRQ %#x, or %s", entry.SRQ, operationHint(entry))
	}
	return operationHint(entry)
}

func operationHint(entry *sendEntry) string {
	switch entry.Op {
	case verbs.OpSend, verbs.OpSendImmediate, verbs.OpSendInvalidate:
		return fmt.Sprintf("the peer's receive buffer is shorter than %d bytes, or its path MTU differs", entry.length)
	case verbs.OpWrite, verbs.OpWriteImmediate:
		return "the peer's QP does not allow remote writes, or its path MTU differs"
	case verbs.OpCompareSwap, verbs.OpFetchAdd, verbs.OpAtomicWrite:
		if entry.Address%8 != 0 {
			return fmt.Sprintf("address %#x is not a multiple of 8", entry.Address)
		}
	}
	return "the peer's device lacks this operation, or its QP does not allow it or has too few responder resources"
}
