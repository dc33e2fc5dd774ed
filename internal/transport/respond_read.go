package transport

import (
	"errors"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// readResponse is what remains to be sent in answer to a READ.
type readResponse struct {
	active    bool
	started   bool
	duplicate bool
	psn       wire.PSN
	readRange
	// foreign says that the memory is behind an XRC SRQ of another device, and fetched holds the next
	// bytes that have come from there.
	foreign bool
	fetched []byte
}

// readRange is the memory that a READ has yet to return.
type readRange struct {
	srq     wire.SRQN // only on XRC
	key     wire.Key
	address uint64
	left    int64
}

var readResponses = [4]wire.Opcode{wire.ReadResponseFirst, wire.ReadResponseMiddle, wire.ReadResponseLast, wire.ReadResponseOnly}

func (qp *QP) checkRead(p *link.Packet) (readResponse, *nak) {
	reth := p.Data.RETH()
	read := readResponse{active: true, psn: p.Data.BTH().PSN()}
	read.readRange = readRange{key: reth.RKey(), address: reth.Address(), left: int64(reth.Length())}
	if qp.xrcd != nil {
		read.srq = p.Data.XRCETH().SRQ()
		read.foreign = read.left > 0 && qp.xrcd.isForeign(read.srq)
	}
	if read.left > qp.nic.Caps.MaxMessage {
		return read, invalidRequest("%d bytes are more than a message holds", read.left)
	}
	if failure := qp.checkRight(verbs.RemoteRead); failure != nil || read.left == 0 || read.foreign {
		return read, failure
	}
	_, failure := qp.viewToRead(read.readRange, read.left)
	return read, failure
}

// viewToRead checks the first bytes of a range of this device's memory.
func (qp *QP) viewToRead(r readRange, length int64) (mr.View, *nak) {
	pd := qp.pd
	if qp.xrcd != nil {
		s, failure := qp.xrcd.findSRQ(r.srq)
		if failure != nil {
			return mr.View{}, failure
		}
		pd = s.queue.pd
	}
	view, err := pd.Remote(r.key, qp.number, r.address, uint64(length), verbs.RemoteRead)
	if err != nil {
		return view, accessError(err)
	}
	return view, nil
}

func (qp *QP) executeRead(p *link.Packet) *nak {
	read, failure := qp.checkRead(p)
	if failure != nil {
		return failure
	}
	dma.Barrier() // A READ of data must see no older memory than the READ of a flag before it.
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
	if r.fetching && !r.read.started && !r.read.duplicate {
		return // Another device is still checking a READ, whose NAK would be lost.
	}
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
	r.read.duplicate = true
	qp.sendReadResponses()
	qp.runDeferred()
}

// sendReadResponses sends as much as the pacer and the link allow.
func (qp *QP) sendReadResponses() {
	n, r, read := qp.nic, &qp.resp, &qp.resp.read
	t := qp.newTurn()
	if !t.lossless {
		t.budget = r.pacer.take(n.now, n.window/2)
		if read.left > qp.mtu {
			qp.useECN()
		}
	}
	for read.active {
		switch {
		case read.foreign && len(read.fetched) == 0:
			qp.fetchRead()
			return
		case t.budget > 0:
		case t.lossless:
			qp.setDeadline(&r.deadline, n.now+1) // after the other QPs have had a turn
			return
		default:
			qp.setDeadline(&r.deadline, r.pacer.refill)
			return
		}
		length := min(read.left, t.segment)
		if read.foreign {
			length = min(length, int64(len(read.fetched)))
		}
		failure, busy := qp.sendReadResponse(length, t.lossless)
		if busy != nil {
			qp.blockResponder(busy)
			return
		}
		if failure != nil {
			qp.sendNak(services[qp.kind]|wire.ReadRequest, read.psn, failure)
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
		if read.foreign {
			read.fetched = read.fetched[length:]
		}
		read.started = true
		read.active = read.left > 0
	}
}

func (qp *QP) sendReadResponse(length int64, lossless bool) (failure *nak, busy error) {
	n, read := qp.nic, &qp.resp.read
	n.gather.Reset()
	if read.foreign {
		n.gather.Parts = append(n.gather.Parts, read.fetched[:length])
	} else if length > 0 {
		view, failure := qp.viewToRead(read.readRange, length)
		if failure != nil {
			return failure, nil
		}
		if err := n.gather.Add(view); err != nil {
			return memoryNak(err), nil
		}
	}
	bth := wire.BTHFields{
		Opcode: readResponses[position(!read.started, length == read.left)],
		Pad:    uint8(wire.Padding(int(length))), DestQP: qp.route.QPN, PSN: read.psn, SegmentMTU: qp.segmentMTU(lossless),
	}
	err := n.Network.Send(&qp.route, qp.appendResponseHeaders(bth, wire.Ack), n.gather.Parts)
	if errors.Is(err, link.ErrBusy) {
		return nil, err
	}
	return memoryNak(err), nil
}
