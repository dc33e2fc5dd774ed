package transport

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// scheduleAck notes that an ACK should leave at the next SendAcks.
func (qp *QP) scheduleAck() {
	qp.resp.ackDue = true
	if !qp.ackScheduled {
		qp.ackScheduled = true
		qp.nic.scheduledAcks = append(qp.nic.scheduledAcks, qp)
	}
}

// sendAck acknowledges everything executed, if an ACK is due.
func (qp *QP) sendAck() {
	if qp.mayAck() {
		qp.sendAcknowledge(qp.resp.expected.Add(-1), wire.Ack)
	}
}

func (qp *QP) mayAck() bool {
	r := &qp.resp
	// An ACK that overtook a READ's responses would tell the requester that they were lost.
	return r.ackDue && !r.read.active && len(r.delayed) == 0
}

func (qp *QP) responseHeader(opcode wire.Opcode, psn wire.PSN, syndrome wire.Syndrome) []byte {
	return qp.appendResponseHeaders(wire.BTHFields{Opcode: opcode, DestQP: qp.route.QPN, PSN: psn}, syndrome)
}

func (qp *QP) appendResponseHeaders(bth wire.BTHFields, syndrome wire.Syndrome) []byte {
	bth.Opcode |= services[qp.kind]
	header := bth.Append(qp.nic.header[:0])
	if bth.Opcode.Traits()&wire.HasAETH != 0 {
		header = wire.AppendAETH(header, syndrome, qp.resp.msn)
	}
	return header
}

func (qp *QP) sendAcknowledge(psn wire.PSN, syndrome wire.Syndrome) {
	qp.resp.ackDue = false
	qp.placeDelayedWrites()
	if !qp.resp.delayedWriteLost {
		qp.sendResponse(qp.responseHeader(wire.Acknowledge, psn, syndrome))
	}
}

func (qp *QP) sendEmptyResponse(psn wire.PSN) {
	qp.sendResponse(qp.responseHeader(wire.ReadResponseOnly, psn, wire.Ack))
}

func (qp *QP) sendAtomicResult(psn wire.PSN, found uint64) {
	qp.sendResponse(binary.BigEndian.AppendUint64(qp.responseHeader(wire.AtomicAcknowledge, psn, wire.Ack), found))
}

// sendResponse sends a response without a payload. If the link has no room, an ACK follows when it
// has, from which the requester learns what it must ask for again.
func (qp *QP) sendResponse(header []byte) {
	if err := qp.nic.Network.Send(&qp.route, header, nil); err != nil && errors.Is(err, link.ErrBusy) {
		qp.resp.ackDue = true
		if qp.resp.refusedResult == nil && wire.BTH(header).Opcode().Operation() != wire.Acknowledge {
			qp.resp.refusedResult = slices.Clone(header)
		}
		qp.blockResponder(err)
	}
}

// sendRefusedResult comes before any other response. Those of a resent round could otherwise take the
// link's room in the same order each time, and the requester would never get the one that it waits for.
func (qp *QP) sendRefusedResult() {
	if header := qp.resp.refusedResult; header != nil {
		qp.resp.refusedResult = nil
		qp.sendResponse(header)
	}
}

func (qp *QP) blockResponder(busy error) {
	qp.resp.blocked = true
	qp.nic.block(qp, busy)
}
