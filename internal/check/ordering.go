package check

import (
	"time"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// checkFence finds a missing fence from the ranges alone, since timing would seldom show it.
func (c *Checker) checkFence(r *request, work *transport.WorkRequest, sges []transport.SGE) {
	q := r.qp
	inline := work.Flags&verbs.Inline != 0
	fenced := work.Flags&verbs.Fence != 0
	// READs and atomics are executed in order among themselves, but for an atomic after a READ.
	if r.op != verbs.OpRead && (!fenced || inline) {
		for _, earlier := range q.unfenced {
			if why := dependence(r, work, sges, earlier); why != "" && !earlier.retired {
				c.report(Mistake{
					Kind: report.MissingFence, Places: [3]Place{r.place(), {"The earlier request was posted", earlier.posted}},
					Text: Textf("%v %s %v, whose completion has not been polled", r, why, earlier),
				})
				break
			}
		}
	}
	if fenced {
		q.unfenced = nil
	}
}

// dependence says how a request depends on an earlier READ or atomic, or returns "".
func dependence(r *request, work *transport.WorkRequest, sges []transport.SGE, earlier *request) string {
	if r.returnsData() && earlier.op != verbs.OpRead {
		return ""
	}
	for _, result := range earlier.buffers {
		for _, sge := range sges {
			// Inline data is copied during the post, so not even a fence helps.
			if work.Flags&verbs.Inline != 0 && result.Overlaps(spans.Span{Start: sge.Address, End: sge.Address + uint64(sge.Length)}) {
				return "copies inline the result of"
			}
		}
		for _, b := range r.buffers {
			if !r.returnsData() && b.Overlaps(result.Span) {
				return "sends the result of"
			}
		}
		if r.op == verbs.OpInvalidate && result.key.Value() == wire.Key(work.Immediate) {
			return "invalidates the local key of"
		}
	}
	if work.Flags&verbs.Fence != 0 || earlier.op != verbs.OpRead {
		return ""
	}
	switch r.op {
	case verbs.OpWrite, verbs.OpWriteImmediate, verbs.OpCompareSwap, verbs.OpFetchAdd:
		if r.remoteKey == earlier.remoteKey && r.remote.Overlaps(earlier.remote) {
			return "changes remote memory that is still to be read by"
		}
	case verbs.OpSendInvalidate:
		if wire.Key(work.Immediate) == earlier.remoteKey {
			return "invalidates the remote key of"
		}
	}
	return ""
}

// GatherTime says how long a responder waits for more READs before it answers one, so that too many at
// once do meet. It waits long for a QP's first few, and then seldom.
func (c *Checker) GatherTime(qp *transport.QP) time.Duration {
	const (
		eagerGatherings, eagerTime = 4, 20 * time.Millisecond
		laterEvery, laterTime      = 64, 100 * time.Microsecond
	)
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	q.gatherings++
	switch {
	case q.gatherings <= eagerGatherings:
		return eagerTime
	case q.gatherings%laterEvery == 0:
		return laterTime
	}
	return 0
}

// Unflushed takes what the check of persistent memory has found. At a disconnect, the program may
// not have meant the bytes to last.
func (c *Checker) Unflushed(cause error, atCommit bool) {
	c.Report(Mistake{Kind: report.MissingFlush, Warning: !atCommit, Text: cause.Error})
}
