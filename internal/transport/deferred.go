package transport

import (
	"slices"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// heldRequests wait behind a request that takes time. Those that don't fit are asked for again.
type heldRequests struct {
	packets []link.Packet
	bytes   int
	// overflowed says that some were dropped, the last with PSN droppedPSN.
	overflowed bool
	droppedPSN wire.PSN
	releasing  bool
}

const (
	maxHeldPerQP  = 1 << 20
	maxHeldPerNIC = 64 << 20
)

func (r *responder) suspended() bool { return r.read.active || r.flush != nil }

func heldCost(p *link.Packet) int { return len(p.Data) + len(p.Detached) + link.PacketOverhead }

func (qp *QP) hold(p *link.Packet) {
	n, r, h, psn := qp.nic, &qp.resp, &qp.resp.held, p.Data.BTH().PSN()
	if r.flush != nil && psn == r.expected {
		// The requester is asking after its FLUSH. Acknowledging only what came before shows that
		// this side is alive.
		n.Counters.Inc(stats.Duplicates)
		qp.oweAck()
		return
	}
	if last := len(h.packets) - 1; last >= 0 && psn.Sub(h.packets[last].Data.BTH().PSN()) <= 0 {
		n.Counters.Inc(stats.Duplicates)
		return
	}
	cost := heldCost(p)
	if h.overflowed || h.bytes+cost > maxHeldPerQP || n.heldBytes+cost > maxHeldPerNIC {
		n.Counters.Inc(stats.DroppedOverflow)
		h.overflowed, h.droppedPSN = true, psn
		return
	}
	held := *p
	held.Data, held.Detached = slices.Clone(p.Data), slices.Clone(p.Detached)
	h.packets = append(h.packets, held)
	h.bytes += cost
	n.heldBytes += cost
}

// resumeResponder carries on after a wait for the pacer, the link or late writes.
func (qp *QP) resumeResponder() {
	qp.settleWrites()
	if qp.resp.read.active {
		qp.sendReadResponses()
	}
	qp.releaseHeld()
}

// releaseHeld runs the held requests, until one suspends the responder again.
func (qp *QP) releaseHeld() {
	r, h := &qp.resp, &qp.resp.held
	if h.releasing {
		return
	}
	h.releasing = true
	for len(h.packets) > 0 && !r.suspended() {
		p := &h.packets[0]
		cost := heldCost(p)
		h.packets, h.bytes, qp.nic.heldBytes = h.packets[1:], h.bytes-cost, qp.nic.heldBytes-cost
		qp.receiveRequest(p)
	}
	h.releasing = false
	if r.suspended() {
		return
	}
	if h.overflowed && h.droppedPSN.Sub(r.expected) >= 0 {
		qp.reportGap(h.droppedPSN)
	}
	*h = heldRequests{}
	if r.ackDue {
		qp.oweAck()
	}
}

func (qp *QP) stopResponder() {
	r := &qp.resp
	qp.nic.heldBytes -= r.held.bytes
	r.held, r.read, r.flush, r.deadline, r.ackDue, r.blocked = heldRequests{}, readResponse{}, nil, 0, false, false
}
