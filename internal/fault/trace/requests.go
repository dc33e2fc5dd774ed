package trace

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// observer follows one shard's requests from post to completion to poll. It is called under the shard's lock.
type observer struct {
	transport.NopObserver
	tracer *Tracer
	// posted holds each QP's outstanding requests, and unpolled each CQ's completions, oldest first.
	posted   map[*transport.QP][]span
	unpolled map[*transport.CQ][]span
	// failure is why the request that is about to be done has failed.
	failure error
}

// span is one that has begun.
type span struct {
	id             uint64
	name, category string
	qp             *transport.QP
}

// spans numbers those of all of the process's devices.
var spans atomic.Uint64

func newObserver(t *Tracer) *observer {
	return &observer{tracer: t, posted: map[*transport.QP][]span{}, unpolled: map[*transport.CQ][]span{}}
}

func track(qp *transport.QP) int { return int(qp.Number()) }

func (o *observer) begin(qp *transport.QP, category, name string, args map[string]any) span {
	s := span{spans.Add(1), name, category, qp}
	args["qp"] = fmt.Sprintf("%#x", qp.Number())
	o.tracer.add(event{name: name, category: category, phase: phaseBegin, tid: track(qp), span: s.id, args: args})
	return s
}

func (s span) ending() event {
	return event{name: s.name, category: s.category, phase: phaseEnd, tid: track(s.qp), span: s.id}
}

func (o *observer) end(args map[string]any, ended ...span) {
	for _, s := range ended {
		e := s.ending()
		e.args = args
		o.tracer.add(e)
	}
}

func (o *observer) note(qp *transport.QP, category, name string, args map[string]any) {
	o.tracer.add(event{name: name, category: category, phase: phaseSlice, tid: track(qp), args: args})
}

func (o *observer) QPCreated(qp *transport.QP, _ *transport.QPConfig) {
	o.tracer.nameTrack(track(qp), fmt.Sprintf("%v QP %#x", qp.Kind(), qp.Number()))
}

func (o *observer) QPModified(qp *transport.QP) { o.note(qp, "state", qp.State().String(), nil) }

func (o *observer) QPReset(qp *transport.QP) {
	o.end(map[string]any{"status": "discarded"}, o.posted[qp]...)
	delete(o.posted, qp)
}

func (o *observer) SendPosted(qp *transport.QP, request *transport.WorkRequest, sges []transport.SGE) {
	var length uint64
	for _, sge := range sges {
		length += uint64(sge.Length)
	}
	args := map[string]any{"wr_id": fmt.Sprintf("%#x", request.ID), "bytes": length}
	o.posted[qp] = append(o.posted[qp], o.begin(qp, "request", request.Op.String(), args))
}

func (o *observer) SendsWithdrawn(qp *transport.QP, count int) {
	kept := max(len(o.posted[qp])-count, 0)
	o.end(map[string]any{"status": "withdrawn"}, o.posted[qp][kept:]...)
	o.posted[qp] = o.posted[qp][:kept]
}

func (o *observer) Resending(qp *transport.QP, timedOut bool) {
	name := "retry after a loss"
	if timedOut {
		name = "retry after a timeout"
	}
	o.note(qp, "retry", name, nil)
}

func (o *observer) Waiting(qp *transport.QP, pause time.Duration) {
	e := o.begin(qp, "rnr", "RNR wait", map[string]any{}).ending()
	e.time = now() + int64(pause)
	o.tracer.add(e)
}

func (o *observer) SendFailed(_ *transport.QP, _ verbs.Status, cause error) { o.failure = cause }

func (o *observer) SendDone(qp *transport.QP, _ *transport.WorkRequest, status verbs.Status) {
	args := map[string]any{"status": status.String()}
	if o.failure != nil {
		args["cause"] = o.failure.Error()
		o.failure = nil
	}
	if waiting := o.posted[qp]; len(waiting) > 0 {
		o.end(args, waiting[0])
		o.posted[qp] = waiting[1:]
	}
}

func (o *observer) RequestRefused(qp *transport.QP, cause error) {
	o.note(qp, "error", "refused the peer's request", map[string]any{"cause": cause.Error()})
}

func (o *observer) Completed(qp *transport.QP, cq *transport.CQ, c *transport.Completion, lost bool) {
	args := map[string]any{"wr_id": fmt.Sprintf("%#x", c.ID), "status": c.Status.String(), "bytes": c.Length}
	if lost {
		o.note(qp, "error", "completion lost to a full CQ", args)
		return
	}
	o.unpolled[cq] = append(o.unpolled[cq], o.begin(qp, "completion", "unpolled "+c.Kind.String(), args))
}

func (o *observer) Polled(cq *transport.CQ, _ *transport.Completion) {
	if waiting := o.unpolled[cq]; len(waiting) > 0 {
		o.end(nil, waiting[0])
		o.unpolled[cq] = waiting[1:]
		o.tracer.flush() // A poll sends nothing, so the link is not flushed.
	}
}

func (o *observer) CompletionsDropped(qp *transport.QP, cq *transport.CQ) {
	o.unpolled[cq] = slices.DeleteFunc(o.unpolled[cq], func(s span) bool {
		if s.qp == qp {
			o.end(map[string]any{"status": "discarded"}, s)
		}
		return s.qp == qp
	})
	if len(o.unpolled[cq]) == 0 {
		delete(o.unpolled, cq)
	}
}

func (o *observer) CQDestroyed(cq *transport.CQ) {
	o.end(map[string]any{"status": "discarded"}, o.unpolled[cq]...)
	delete(o.unpolled, cq)
}
