package check

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// request is a work request or a receive, from its post until its memory is the program's again.
type request struct {
	id uint64
	op verbs.Op
	// qp is nil for a receive until a message takes it.
	qp        *queuePair
	isReceive bool
	posted    Stack
	buffers   []buffer
	// firstBuffer spares the usual request an allocation.
	firstBuffer [1]buffer

	remoteKey wire.Key
	remote    spans.Span

	done, retired bool
	// answered says that the program has polled a message that its peer sent after it had this one.
	answered bool
	held     []*spans.Entry[*heldData]
	poisoned []*spans.Entry[*request]
	// isShared says that another request receives into the same memory.
	isShared bool
}

// buffer is one run of a request's memory.
type buffer struct {
	spans.Span
	key *mr.MKey
	// snapshot is nil unless the device reads the buffer.
	snapshot *snapshot
	poisoned bool
}

func (r *request) String() string {
	switch {
	case r.isReceive && r.qp == nil:
		return fmt.Sprintf("receive %#x", r.id)
	case r.isReceive:
		return fmt.Sprintf("receive %#x of QP %#x", r.id, r.qp.number)
	}
	return fmt.Sprintf("%v %#x of QP %#x", r.op, r.id, r.qp.number)
}

func (r *request) place() Place { return Place{"The request was posted", r.posted} }

func (r *request) returnsData() bool {
	return !r.isReceive && (r.op == verbs.OpRead || r.op == verbs.OpCompareSwap || r.op == verbs.OpFetchAdd)
}

// queuePair is what the checker knows of a QP.
type queuePair struct {
	number     wire.QPN
	created    Stack
	unreliable bool
	// sends holds the requests that have not been retired, oldest first. The first `done` of them have
	// left the send queue, and the first `answered` are answered.
	sends          []*request
	done, answered int
	// unfenced holds the READs and atomics among them that no fence follows.
	unfenced []*request
	// receiving is the receive that the responder holds.
	receiving *request
	// stopped says that the QP is in error, and so touches no more memory.
	stopped bool
	// overdue counts the times in a row that data was held back until its time ran out.
	overdue int
	// gatherings counts the batches of READs that the responder has waited for.
	gatherings int
}

// receiveQueue holds the receives that no message has taken.
type receiveQueue struct {
	posted []*request
	// qp is nil for an SRQ.
	qp *queuePair
}

// The keys of suspicions.
type (
	fullQueue     struct{ queue any }
	peerNotReady  struct{ qp *queuePair }
	dryQueue      struct{ queue *receiveQueue }
	strandedEntry struct{ cq *completionQueue }
	unarmedQueue  struct{ cq *completionQueue }
)

func (c *Checker) queuePair(qp *transport.QP) *queuePair {
	if c.qps[qp] == nil {
		c.qps[qp] = &queuePair{number: qp.Number()}
	}
	return c.qps[qp]
}

func (c *Checker) receiveQueue(queue *transport.ReceiveQueue) *receiveQueue {
	if c.receiveQueues[queue] == nil {
		c.receiveQueues[queue] = new(receiveQueue)
	}
	return c.receiveQueues[queue]
}

// resolve finds a request's memory. A bad key is left to fail the request.
func (c *Checker) resolve(r *request, pd *mr.PD, sges []transport.SGE) {
	r.buffers = r.firstBuffer[:0]
	for _, sge := range sges {
		view, err := pd.Local(sge.Key, sge.Address, uint64(sge.Length), 0)
		if stale, ok := errors.AsType[*mr.UnmappedError](err); ok {
			c.reportStale(stale, r)
		}
		// Any other key may get other memory from a request that is ahead in the queue.
		if err == nil && sge.Length > 0 && view.Key().Kind() == mr.Region {
			memory := spanOf(view.Bytes())
			r.buffers = append(r.buffers, buffer{Span: memory, key: view.Key()})
			c.checkNotFreed(memory, r)
		}
	}
}

// SendPosted takes a request's memory from the program.
func (c *Checker) SendPosted(qp *transport.QP, work *transport.WorkRequest, sges []transport.SGE) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	c.acquit(fullQueue{q})
	r := &request{id: work.ID, op: work.Op, qp: q, posted: stack, remoteKey: work.Key}
	length := transport.TotalLength(sges)
	r.remote = spans.Span{Start: work.Address, End: work.Address + length}
	c.needRequest(work.Op, length)
	q.stopped = qp.State() >= verbs.SendError
	inline := work.Flags&verbs.Inline != 0
	if !inline && !q.stopped {
		c.resolve(r, qp.PD(), sges)
	}
	if !q.stopped {
		c.checkFence(r, work, sges)
	}
	q.sends = append(q.sends, r)
	if r.returnsData() {
		q.unfenced = append(q.unfenced, r)
		c.poison(r)
		return
	}
	for i := range r.buffers {
		r.buffers[i].snapshot = c.takeSnapshot(r, r.buffers[i].Span)
	}
}

// SendsWithdrawn forgets the newest requests.
func (c *Checker) SendsWithdrawn(qp *transport.QP, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	kept := max(len(q.sends)-count, q.done)
	for _, r := range q.sends[kept:] {
		c.retire(r)
	}
	q.sends = q.sends[:kept]
}

// SendRefused reports a post that failed. A program may well wait out a full queue.
func (c *Checker) SendRefused(qp *transport.QP, cause error) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	if qp.SendRoom() > 0 || qp.State() < verbs.ReadyToSend {
		c.refused(stack, Textf("QP %#x refused a request: %v", q.number, cause))
		return
	}
	text := Textf("the send queue of QP %#x is full with %d requests, of which %d are done but have not been polled", q.number, len(q.sends), q.done)
	c.full(q, stack, text)
}

func (c *Checker) refused(stack Stack, text func() string) {
	c.report(Mistake{Kind: report.BadRequest, Places: [3]Place{{"The request was posted", stack}}, Text: text})
}

func (c *Checker) full(queue any, stack Stack, text func() string) {
	m := Mistake{Kind: report.QueueFull, Places: [3]Place{{"The request was posted", stack}}, Text: text}
	// Only the first time counts: a call that has waited out a full queue may also end in the middle of a wait.
	if !c.reported[m.site(true)] {
		c.suspect(fullQueue{queue}, 0, m)
	}
}

// SendDone notes that the oldest request has left the send queue.
func (c *Checker) SendDone(qp *transport.QP, _ *transport.WorkRequest, _ verbs.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	if q.done < len(q.sends) {
		q.sends[q.done].done = true
		q.done++
	}
	if qp.State() < verbs.SendError {
		c.acquit(peerNotReady{q})
	}
}

// ReceiveRefused reports a post that failed.
func (c *Checker) ReceiveRefused(queue *transport.ReceiveQueue, cause error) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(cause, syscall.ENOMEM) {
		c.full(c.receiveQueue(queue), stack, cause.Error)
		return
	}
	c.refused(stack, Textf("a receive was refused: %v", cause))
}

// ReceivePosted takes a receive's memory from the program.
func (c *Checker) ReceivePosted(queue *transport.ReceiveQueue, id uint64, sges []transport.SGE) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.receiveQueue(queue)
	c.acquit(fullQueue{q})
	c.acquit(dryQueue{q})
	r := &request{id: id, isReceive: true, posted: stack}
	c.resolve(r, queue.PD(), sges)
	c.poison(r)
	q.posted = append(q.posted, r)
}

// ReceiveTaken gives the oldest receive of a queue to a QP.
func (c *Checker) ReceiveTaken(qp *transport.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	from := c.receiveQueue(qp.ReceiveQueue())
	if len(from.posted) == 0 {
		return
	}
	c.retire(q.receiving)
	q.receiving = from.posted[0]
	q.receiving.qp = q
	from.posted[0] = nil
	from.posted = from.posted[1:]
}

// retire gives a request's memory back to the program, with all that has arrived for it.
func (c *Checker) retire(r *request) {
	if r == nil || r.retired {
		return
	}
	r.retired = true
	for len(r.held) > 0 {
		c.place(r.held[0])
	}
	c.unpoison(r)
	for i := range r.buffers {
		c.dropSnapshot(r, &r.buffers[i])
	}
}
