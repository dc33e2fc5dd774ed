package transport

import (
	"errors"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// A card has max_dest_rd_atomic responder resources, and sends a NAK for a READ or an atomic that
// finds them all in use. A responder in software answers each request before it looks at the next, so
// it would never see that. With Behavior.EnforceReadDepth it therefore defers such a request for one
// step, in which those that were sent with it arrive. Requests that are deferred together were surely
// outstanding together, so a requester that keeps to the depth never gets the NAK.

// ErrReadDepth begins the cause of that NAK.
var ErrReadDepth = errors.New("the peer has more READs and atomics outstanding")

// readDepth counts the deferred requests that need a responder resource.
type readDepth struct {
	// gathering suspends the responder until its deadline.
	gathering bool
	inUse     int
	// exceeded says that the request with excessPSN was one too many.
	exceeded  bool
	excessPSN wire.PSN
}

// needsResource says whether a request counts against the depth. softverbs may cut a long READ into
// several requests, and only the first of them asks for an ACK.
func (qp *QP) needsResource(p *link.Packet) bool {
	bth := p.Data.BTH()
	return qp.nic.Caps.Behavior.EnforceReadDepth && bth.Opcode().Traits()&(wire.IsSend|wire.IsWrite) == 0 &&
		bth.AckRequest() && bth.PSN().Sub(qp.resp.expected) >= 0
}

func (qp *QP) startGathering(p *link.Packet) {
	qp.resp.depth.gathering = true
	qp.deferRequest(p)
	wait := time.Nanosecond
	if delayer := qp.nic.Delayer; delayer != nil {
		wait += delayer.GatherTime(qp)
	}
	qp.setDeadline(&qp.resp.deadline, qp.nic.now+wait)
}

// takeResource is called for each request that is deferred.
func (qp *QP) takeResource(p *link.Packet) {
	if !qp.needsResource(p) {
		return
	}
	depth := &qp.resp.depth
	depth.inUse++
	if depth.inUse > int(qp.attributes.ResponderResources) && !depth.exceeded {
		depth.exceeded = true
		depth.excessPSN = p.Data.BTH().PSN()
	}
}

// returnResource is called for each deferred request before it runs.
func (qp *QP) returnResource(p *link.Packet) {
	if qp.needsResource(p) {
		qp.resp.depth.inUse--
	}
}
