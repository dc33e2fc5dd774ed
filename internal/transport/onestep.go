package transport

import (
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// A small message spends more time passing through the layers than being moved. So the usual case,
// a SEND or WRITE of one packet that need not wait, takes one step at each end. That leaves
// every other case, and every error, to the general path, which starts afresh. The two paths must
// behave alike, which onestep_test.go checks.

// PostFinal is Post for a request that Unpost will not take back, so that it may leave at once.
func (qp *QP) PostFinal(request *WorkRequest, sges []SGE) error {
	qp.touch()
	if len(sges) == 1 && (request.Op == verbs.OpSend || request.Op == verbs.OpWrite) && qp.isClearToSend() {
		if sent := qp.sendInOneStep(request, sges[0]); sent {
			return nil
		}
	}
	return qp.Post(request, sges)
}

// isClearToSend says that the send queue has room, and that all in it has been sent and needs only an ACK.
func (qp *QP) isClearToSend() bool {
	r, q := &qp.req, &qp.sq
	return qp.state == verbs.ReadyToSend && qp.kind == verbs.RC && !qp.pipelined && !qp.queued && qp.offload == nil && !qp.nic.isObserved() &&
		q.next == q.tail && qp.SendRoom() > 0 &&
		r.outstandingReads == 0 && !r.paused && !r.probing && r.next-r.unacked < maxUnacked
}

// sendInOneStep sends first and updates the send queue afterwards, while the packet travels.
func (qp *QP) sendInOneStep(request *WorkRequest, sge SGE) (sent bool) {
	n, r, q := qp.nic, &qp.req, &qp.sq
	length, lossless := int64(sge.Length), n.Network.Segment(&qp.route) > 0
	usesCwnd := qp.usesCwnd(lossless)
	if length == 0 || length > min(qp.mtu, n.Caps.MaxMessage) || usesCwnd && (qp.path.waiting.length > 0 || qp.path.room() == 0) {
		return false
	}
	var payload []byte
	if request.Flags&verbs.Inline == 0 {
		payload = qp.pd.LookupMR(sge.Key, sge.Address, uint64(length), 0)
	} else if kept := q.inlineRoom(q.tail); length <= int64(len(kept)) && gatherInline(kept, []SGE{sge}) == nil {
		payload = kept[:length]
	}
	if payload == nil {
		return false
	}
	bth := wire.BTHFields{
		Opcode: wire.WriteOnly, AckRequest: !lossless || qp.signals(request),
		Pad: uint8(wire.Padding(int(length))), DestQP: qp.route.QPN, PSN: r.next.onWire(), SegmentMTU: qp.segmentMTU(lossless),
	}
	if request.Op == verbs.OpSend {
		bth.Opcode = wire.SendOnly
		bth.Solicited = request.Flags&verbs.Solicited != 0
	}
	header := bth.Append(n.header[:0])
	if request.Op == verbs.OpWrite {
		header = wire.AppendRETH(header, request.Address, request.Key, sge.Length)
	}
	n.gather.Parts = append(n.gather.Parts[:0], payload)
	if n.Network.Send(&qp.route, header, n.gather.Parts) != nil {
		return false
	}

	entry := q.at(q.tail)
	*entry = sendEntry{WorkRequest: *request, length: length, sges: 1, first: r.next, end: r.next + 1, costBefore: r.assignedCost}
	q.sgesAt(q.tail)[0] = sge
	q.tail++
	q.next = q.tail
	q.started = q.tail
	r.assigned = entry.end
	r.assignedCost = qp.costAt(entry, entry.end)
	qp.sent(&turn{usesCwnd: usesCwnd, lossless: lossless}, entry, 1)
	n.sentInOneStep = true
	if r.deadline == 0 {
		r.lossless = lossless
		qp.startTimer()
	}
	return true
}

// executeInOneStep is receiveRequest for the usual case.
func (qp *QP) executeInOneStep(p *link.Packet, opcode wire.Opcode) (executed bool) {
	r, n, bth := &qp.resp, qp.nic, p.Data.BTH()
	if bth.PSN() != r.expected || r.message.traits != 0 || !r.established || r.suspended() || qp.offload != nil || n.Relax || n.isObserved() {
		return false
	}
	data := p.Payload()
	length := uint64(len(data))
	if length == 0 || int64(length) > qp.mtu || qp.senderMTU(p) != qp.mtu {
		return false
	}
	var memory []byte
	if opcode == wire.SendOnly {
		if qp.takeReceive() && length <= r.receive.length {
			memory = lookupSingleSGE(qp.rq.pd, r.receive.sges, 0, length, verbs.LocalWrite)
		}
	} else if reth := p.Data.RETH(); qp.attributes.Access&verbs.RemoteWrite != 0 && uint64(reth.Length()) == length && int64(length) <= n.Caps.MaxMessage {
		memory = qp.pd.LookupMR(reth.RKey(), reth.Address(), length, verbs.RemoteWrite)
	}
	if memory == nil || dma.Place(memory, data) != nil {
		return false
	}
	r.nakSent = false
	qp.executed(1, true)
	qp.scheduleAck()
	if opcode == wire.SendOnly {
		qp.completeReceive(Completion{Kind: verbs.CompletedReceive, Length: uint32(length), SourceQP: qp.route.QPN}, bth.Solicited())
	}
	return true
}
