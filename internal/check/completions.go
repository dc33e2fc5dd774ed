package check

import (
	"slices"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// completionQueue is what the checker knows of a CQ.
type completionQueue struct {
	// waiting lies beside the CQ's own entries.
	waiting []completion
	// capacity is how many requests each QP can have that complete here, and total their sum.
	capacity map[*queuePair]int
	total    int
	events   eventState
}

type completion struct {
	qp *queuePair
	// request is nil if the checker never saw it posted.
	request *request
	failed  bool
	// after is, for a receive, the newest of the QP's sends that the peer had acknowledged when it came.
	after *request
}

func (c *Checker) completionQueue(cq *transport.CQ) *completionQueue {
	if c.cqs[cq] == nil {
		c.cqs[cq] = &completionQueue{capacity: map[*queuePair]int{}}
	}
	return c.cqs[cq]
}

func (c *Checker) addQueue(cq *transport.CQ, q *queuePair, depth int) {
	if cq == nil {
		return
	}
	queue := c.completionQueue(cq)
	queue.capacity[q] += depth
	queue.total += depth
	c.needCQ(cq.Depth())
}

// checkCQSizes is called as a QP gets connected. Libraries make others only to learn the device's limits.
func (c *Checker) checkCQSizes(qp *transport.QP) {
	q := c.queuePair(qp)
	for _, cq := range qp.CompletionQueues() {
		if total := c.completionQueue(cq).total; total > cq.Depth() {
			c.report(Mistake{
				Kind: report.SmallCQ, Warning: true, Places: [3]Place{{"The QP was made", q.created}},
				Text: Textf("with QP %#x, queues that hold %d requests complete on a CQ of %d entries", q.number, total, cq.Depth()),
			})
		}
	}
}

func (c *Checker) removeQueues(qp *transport.QP, q *queuePair) {
	for _, cq := range qp.CompletionQueues() {
		queue := c.completionQueue(cq)
		queue.total -= queue.capacity[q]
		delete(queue.capacity, q)
	}
}

// Completed follows a completion into its CQ, or with lost reports that it found no room.
func (c *Checker) Completed(qp *transport.QP, cq *transport.CQ, done *transport.Completion, lost bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	entry := completion{qp: q, failed: done.Status != verbs.Success}
	if q.done > 0 {
		entry.request = q.sends[q.done-1]
	}
	if done.Kind >= verbs.CompletedReceive {
		entry.after = entry.request
		entry.request = q.receiving
		q.receiving = nil
	}
	if !lost {
		queue := c.completionQueue(cq)
		queue.waiting = append(queue.waiting, entry)
		c.suspectUnarmed(queue)
		return
	}
	m := Mistake{Kind: report.CQOverrun, Text: Textf("a completion of QP %#x found its CQ full with %d entries", q.number, cq.Depth())}
	m.Places[0] = Place{"The QP was made", q.created}
	// Nothing is lost if a QP that the program has stopped overflows the CQ with its flushes.
	m.Warning = done.Status == verbs.Flushed && qp.Cause() == nil
	c.report(m)
	c.retire(entry.request)
}

// Polled retires the request of a CQ's oldest completion, and for a send the earlier ones of its queue.
func (c *Checker) Polled(cq *transport.CQ, _ *transport.Completion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.completionQueue(cq)
	if len(queue.waiting) == 0 {
		return
	}
	entry := queue.waiting[0]
	queue.waiting[0] = completion{}
	queue.waiting = queue.waiting[1:]
	c.notePoll(queue)
	entry.qp.overdue = min(entry.qp.overdue, 0)
	switch r := entry.request; {
	case r == nil:
	case r.isReceive:
		c.markAnswered(entry)
		c.retire(r)
	case !r.retired:
		c.retireThrough(r, entry.failed)
	}
}

func (c *Checker) retireThrough(last *request, failed bool) {
	q := last.qp
	var verified *snapshot
	for !last.retired {
		r := q.sends[0]
		// A program may reuse its buffers once it knows that the connection is over.
		for i := 0; i < len(r.buffers) && !failed; i++ {
			if s := r.buffers[i].snapshot; s != verified {
				c.verify(s, "The completion was polled")
				verified = s
			}
		}
		c.retire(r)
		q.sends[0] = nil
		q.sends = q.sends[1:]
		q.done--
		q.answered = max(q.answered-1, 0)
	}
	for len(q.unfenced) > 0 && q.unfenced[0].retired {
		q.unfenced = q.unfenced[1:]
	}
}

// markAnswered notes what a program can learn from a message: that its peer had these sends by then.
// Reusing their buffers now breaks the rule, but a card could only resend bytes that the peer ignores.
func (c *Checker) markAnswered(message completion) {
	q := message.qp
	// A protocol over an unreliable QP has its own ways to tell, and survives a datagram that is spoiled.
	if q.unreliable && q.done > 0 {
		message.after = q.sends[q.done-1]
	}
	if message.failed || message.after == nil || message.after.retired {
		return
	}
	var verified *snapshot
	for !message.after.answered {
		r := q.sends[q.answered]
		for _, b := range r.buffers {
			if b.snapshot != verified {
				c.verify(b.snapshot, "A receive was polled")
				verified = b.snapshot
			}
		}
		r.answered = true
		q.answered++
	}
}

// CompletionsDropped forgets the completions of a QP that has been reset or destroyed.
func (c *Checker) CompletionsDropped(qp *transport.QP, cq *transport.CQ) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.completionQueue(cq)
	queue.waiting = slices.DeleteFunc(queue.waiting, func(entry completion) bool {
		if entry.qp.number != qp.Number() {
			return false
		}
		c.retire(entry.request)
		return true
	})
	if len(queue.waiting) == 0 {
		c.abandon(strandedEntry{queue})
		c.abandon(unarmedQueue{queue})
	}
}

// CQDestroyed forgets a CQ.
func (c *Checker) CQDestroyed(cq *transport.CQ) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.completionQueue(cq)
	for _, entry := range queue.waiting {
		c.retire(entry.request)
	}
	c.abandon(strandedEntry{queue})
	c.abandon(unarmedQueue{queue})
	delete(c.cqs, cq)
}
