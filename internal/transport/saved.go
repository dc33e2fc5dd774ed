package transport

import "github.com/softverbs/softverbs/internal/wire"

// savedResponses remembers the latest atomics, FLUSHes and ATOMIC WRITEs, so that a duplicate is answered
// without being executed again.
type savedResponses struct {
	ring []savedResponse
	next int
}

type savedResponse struct {
	opcode wire.Opcode
	psn    wire.PSN
	found  uint64
}

// find looks from the newest back, since PSNs come round again.
func (a *savedResponses) find(opcode wire.Opcode, psn wire.PSN) (found uint64, saved bool) {
	for age := range a.ring {
		if response := a.ring[(a.next+len(a.ring)-1-age)%len(a.ring)]; response.psn == psn {
			return response.found, response.opcode == opcode
		}
	}
	return 0, false
}

// saveResponse moves past a one-packet request whose own response follows, and returns its PSN. It keeps
// as many responses as any requester may have outstanding, whatever this QP agreed to.
func (qp *QP) saveResponse(opcode wire.Opcode, found uint64) (psn wire.PSN) {
	r, a := &qp.resp, &qp.resp.saved
	response := savedResponse{opcode, r.expected, found}
	if len(a.ring) < qp.nic.Caps.MaxReadsAndAtomics {
		a.ring = append(a.ring, response)
	} else {
		a.ring[a.next] = response
		a.next = (a.next + 1) % len(a.ring)
	}
	r.ackDue = false
	qp.executed(1, true)
	return response.psn
}
