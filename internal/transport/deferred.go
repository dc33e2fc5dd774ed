package transport

import (
	"slices"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// deferredRequests wait behind a request that takes time. Those that don't fit are asked for again.
type deferredRequests struct {
	packets []link.Packet
	bytes   int
	// overflowed says that some were dropped, the last with PSN droppedPSN.
	overflowed bool
	droppedPSN wire.PSN
	running    bool
}

const (
	maxDeferredPerQP  = 1 << 20
	maxDeferredPerNIC = 64 << 20
)

func (r *responder) suspended() bool {
	return r.read.active || r.flush != nil || r.forwarding || r.depth.gathering
}

func deferredCost(p *link.Packet) int { return len(p.Data) + len(p.Detached) + link.PacketOverhead }

// deferRequest keeps a copy of a request until the responder is no longer suspended.
func (qp *QP) deferRequest(p *link.Packet) {
	n, r, d, psn := qp.nic, &qp.resp, &qp.resp.deferred, p.Data.BTH().PSN()
	if (r.flush != nil || r.forwarding) && psn == r.expected {
		// The requester has resent the request that is running. Acknowledging only what came before shows that
		// this side is alive.
		n.Counters.Inc(stats.Duplicates)
		qp.scheduleAck()
		return
	}
	if last := len(d.packets) - 1; last >= 0 && psn.Sub(d.packets[last].Data.BTH().PSN()) <= 0 {
		n.Counters.Inc(stats.Duplicates)
		return
	}
	cost := deferredCost(p)
	if d.overflowed || d.bytes+cost > maxDeferredPerQP || n.deferredBytes+cost > maxDeferredPerNIC {
		n.Counters.Inc(stats.DroppedOverflow)
		d.overflowed = true
		d.droppedPSN = psn
		return
	}
	qp.takeResource(p)
	clone := *p
	clone.Data = slices.Clone(p.Data)
	clone.Detached = slices.Clone(p.Detached)
	d.packets = append(d.packets, clone)
	d.bytes += cost
	n.deferredBytes += cost
}

// resumeResponder carries on after a wait for the pacer, the link or delayed writes.
func (qp *QP) resumeResponder() {
	qp.placeDelayedWrites()
	qp.resp.depth.gathering = false
	if qp.resp.read.active {
		qp.sendReadResponses()
	}
	qp.runDeferred()
}

// runDeferred runs the deferred requests, until one suspends the responder again.
func (qp *QP) runDeferred() {
	r, d := &qp.resp, &qp.resp.deferred
	if d.running {
		return
	}
	d.running = true
	for len(d.packets) > 0 && !r.suspended() {
		p := &d.packets[0]
		cost := deferredCost(p)
		d.packets = d.packets[1:]
		d.bytes -= cost
		qp.nic.deferredBytes -= cost
		qp.returnResource(p)
		qp.receiveRequest(p)
	}
	d.running = false
	if r.suspended() {
		return
	}
	if d.overflowed && d.droppedPSN.Sub(r.expected) >= 0 {
		qp.reportGap(d.droppedPSN)
	}
	*d = deferredRequests{}
	r.depth = readDepth{}
	if r.ackDue {
		qp.scheduleAck()
	}
}

func (qp *QP) stopResponder() {
	r := &qp.resp
	qp.nic.deferredBytes -= r.deferred.bytes
	r.deferred = deferredRequests{}
	r.read = readResponse{}
	r.flush = nil
	r.depth = readDepth{}
	r.deadline = 0
	r.ackDue = false
	r.blocked = false
	r.refusedResult = nil
}
