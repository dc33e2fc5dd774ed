package transport

import (
	"slices"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
)

// A long READ is cut into several requests, so that its responses keep to the congestion window. A cut
// stays where it is until it has been answered, since a responder matches a resent request to the first.

// chunkEnd returns the first PSN after the request packet that covers psn, which has been sent before.
func (qp *QP) chunkEnd(entry *sendEntry, psn extendedPSN) extendedPSN {
	for _, cut := range qp.req.readCuts {
		if cut > psn {
			return min(cut, entry.end)
		}
	}
	return entry.end
}

// chunkStart returns the first unanswered PSN of the request packet that covers psn.
func (qp *QP) chunkStart(entry *sendEntry, psn extendedPSN) extendedPSN {
	start := max(entry.first, qp.req.unacked)
	for _, cut := range qp.req.readCuts {
		if cut <= psn {
			start = max(start, cut)
		}
	}
	return start
}

// cutRead decides where the request packet that starts at req.next ends, unless that is known.
func (qp *QP) cutRead(t *turn, entry *sendEntry) {
	r := &qp.req
	isCut := len(r.readCuts) > 0 && r.readCuts[len(r.readCuts)-1] > r.next
	if entry.Op != verbs.OpRead || r.next < r.highest || isCut {
		return
	}
	packets := segmentTurn / qp.mtu
	if t.usesCwnd || !t.lossless {
		// The requests that the QP may have outstanding must be able to fill the window.
		cost := max(qp.stride(t), qp.path.cwnd.size/int64(max(qp.attributes.InitiatorDepth, 1)))
		// Requests for single packets would hide that the peer has a larger path MTU.
		packets = max(cost/(qp.mtu+link.PacketOverhead), 2)
	}
	if cut := r.next.add(packets); cut < entry.end {
		r.readCuts = append(r.readCuts, cut)
	}
}

// forgetReadCuts drops the cuts that have been answered.
func (r *requester) forgetReadCuts() {
	if len(r.readCuts) > 0 && r.readCuts[0] <= r.unacked {
		r.readCuts = slices.Delete(r.readCuts, 0, 1)
	}
}
