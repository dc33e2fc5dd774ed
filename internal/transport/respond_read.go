package transport

import (
	"errors"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// readResponse is what remains to be sent in answer to a READ.
type readResponse struct {
	active  bool
	started bool
	psn     wire.PSN
	key     wire.Key
	address uint64
	left    int64
}

var readResponses = [4]wire.Opcode{wire.ReadResponseFirst, wire.ReadResponseMiddle, wire.ReadResponseLast, wire.ReadResponseOnly}

func (qp *QP) checkRead(p *link.Packet) (readResponse, *nak) {
	reth := p.Data.RETH()
	read := readResponse{active: true, psn: p.Data.BTH().PSN(), key: reth.RKey(), address: reth.Address(), left: int64(reth.Length())}
	if read.left > qp.nic.Caps.MaxMessage {
		return read, invalidRequest("%d bytes are more than a message holds", read.left)
	}
	if failure := qp.checkRight(verbs.RemoteRead); failure != nil || read.left == 0 {
		return read, failure
	}
	if _, err := qp.pd.Remote(read.key, qp.number, read.address, uint64(read.left), verbs.RemoteRead); err != nil {
		return read, accessError(err)
	}
	return read, nil
}

func (qp *QP) executeRead(p *link.Packet) *nak {
	read, failure := qp.checkRead(p)
	if failure != nil {
		return failure
	}
	r := &qp.resp
	r.read = read
	r.ackDue = false
	qp.executed(qp.packets(read.left), true)
	r.pacer.restart()
	qp.sendReadResponses()
	return nil
}

// repeatRead runs a READ again, perhaps from its middle, in place of any that is being answered:
// its requester has gone back, and will ask for the later ones again.
func (qp *QP) repeatRead(p *link.Packet) {
	r := &qp.resp
	read, failure := qp.checkRead(p)
	// The copy may be a stray from the network that arrives after its key has rightly gone, so it
	// must not end the connection.
	if failure != nil || qp.packets(read.left) > -read.psn.Sub(r.expected) {
		return
	}
	if r.read.active {
		r.pacer.slowDown()
	} else {
		r.pacer.restart()
	}
	r.read = read
	qp.sendReadResponses()
	qp.runDeferred()
}

// sendReadResponses sends as much as the pacer and the link allow.
func (qp *QP) sendReadResponses() {
	n, r, read := qp.nic, &qp.resp, &qp.resp.read
	t := qp.newTurn()
	if !t.lossless {
		t.budget = r.pacer.take(n.now, n.cwnd.limit/2)
	}
	for read.active {
		switch {
		case t.budget > 0:
		case t.lossless:
			qp.setDeadline(&r.deadline, n.now+1) // after the other QPs have had a turn
			return
		default:
			qp.setDeadline(&r.deadline, r.pacer.refill)
			return
		}
		length := min(read.left, t.segment)
		failure, busy := qp.sendReadResponse(length, t.lossless)
		if busy {
			qp.blockResponder()
			return
		}
		if failure != nil {
			qp.sendNak(wire.ReadRequest, read.psn, failure)
			return
		}
		t.budget -= length + link.PacketOverhead
		if !t.lossless {
			r.pacer.left = t.budget
		}
		n.packetsOut++
		read.psn = read.psn.Add(qp.packets(length))
		read.address += uint64(length)
		read.left -= length
		read.started = true
		read.active = read.left > 0
	}
}

func (qp *QP) sendReadResponse(length int64, lossless bool) (failure *nak, busy bool) {
	n, read := qp.nic, &qp.resp.read
	n.gather.Reset()
	if length > 0 {
		view, err := qp.pd.Remote(read.key, qp.number, read.address, uint64(length), verbs.RemoteRead)
		if err != nil {
			return accessError(err), false
		}
		if err := n.gather.Add(view); err != nil {
			return memoryNak(err), false
		}
	}
	bth := wire.BTHFields{
		Opcode: readResponses[position(!read.started, length == read.left)],
		Pad:    uint8(wire.Padding(int(length))), DestQP: qp.route.QPN, PSN: read.psn, SegmentMTU: qp.segmentMTU(lossless),
	}
	err := n.Network.Send(&qp.route, qp.appendResponseHeaders(bth, wire.Ack), n.gather.Parts)
	if errors.Is(err, link.ErrBusy) {
		return nil, true
	}
	return memoryNak(err), false
}
