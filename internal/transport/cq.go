package transport

import (
	"fmt"
	"structs"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// CQ is a completion queue.
type CQ struct {
	_          structs.HostLayout
	ring       []Completion
	head       int
	sinceEvent int // how many completions have come since OnNotify was last due
	count      atomic.Int32
	armed      bool
	overflowed bool
	// Draining is the caller's. It says that the program has armed the queue, and is emptying it before it waits.
	Draining bool

	// Owner is the caller's.
	Owner any
	// OnCompletion, if not nil, is called for each completion, and when the queue overflows.
	OnCompletion func()
	// OnNotify, if not nil, is called once for each Arm, at the completion that it asked for.
	OnNotify func()

	nic *NIC
	qps int
	// unpolledCounts lies beside ring if polling frees slots.
	unpolledCounts []*atomic.Uint32
	solicitedOnly  bool
	destroyed      bool
}

// CreateCQ makes a completion queue that holds at least depth completions.
func (n *NIC) CreateCQ(depth int) (*CQ, error) {
	if err := n.checkCQDepth(depth); err != nil {
		return nil, err
	}
	if n.open.cqs >= n.Caps.MaxCQs {
		return nil, n.Caps.Exhausted("completion queues", n.Caps.MaxCQs)
	}
	n.open.cqs++
	cq := &CQ{nic: n}
	cq.allocate(depth)
	return cq, nil
}

func (cq *CQ) allocate(depth int) {
	cq.ring = make([]Completion, cq.nic.Caps.RoundCQ(depth))
	cq.head = 0
	if cq.nic.Caps.Behavior.FreeSlotsAtPoll {
		cq.unpolledCounts = make([]*atomic.Uint32, len(cq.ring))
	}
}

// index returns the place in the ring of the completion that has this many before it.
func (cq *CQ) index(older int) int { return (cq.head + older) % len(cq.ring) }

func (n *NIC) checkCQDepth(depth int) error {
	if depth < 1 {
		return errs.Invalid("a completion queue's depth must be at least 1, not %d", depth)
	}
	return n.Caps.CheckSize("the completion queue's depth", depth, n.Caps.MaxCQDepth)
}

// Depth returns how many completions fit.
func (cq *CQ) Depth() int { return len(cq.ring) }

// Len returns how many completions wait. Unlike other methods, any goroutine may call it at any time.
func (cq *CQ) Len() int { return int(cq.count.Load()) }

// Pop takes the oldest completion. It is valid until the next call on the NIC.
func (cq *CQ) Pop() *Completion {
	if cq.Len() == 0 {
		return nil
	}
	oldest := &cq.ring[cq.head]
	cq.freeSlots(cq.head)
	cq.head++
	if cq.head == len(cq.ring) {
		cq.head = 0
	}
	cq.count.Add(-1)
	cq.nic.notify(func(o Observer) { o.Polled(cq, oldest) })
	return oldest
}

// Err says why the queue will get no more completions, or is nil.
func (cq *CQ) Err() error {
	switch {
	case cq.destroyed:
		return errs.Invalid("the completion queue is closed")
	case cq.overflowed:
		return errs.New(syscall.EOVERFLOW, "the completion queue overflowed its %d entries: poll it more often, or make it deeper", len(cq.ring))
	}
	return nil
}

// Arm asks for OnNotify at the next completion, or at the next that is solicited or an error. With
// Behavior.EventOnArm, one that waits already counts too, if it came after the last event.
func (cq *CQ) Arm(solicitedOnly bool) {
	cq.solicitedOnly = solicitedOnly && (!cq.armed || cq.solicitedOnly)
	cq.armed = true
	if !cq.nic.Caps.Behavior.EventOnArm {
		return
	}
	for i := max(cq.Len()-cq.sinceEvent, 0); cq.armed && i < cq.Len(); i++ {
		cq.notifyIfArmed(&cq.ring[cq.index(i)])
	}
}

// Armed says whether an Arm has yet to be answered.
func (cq *CQ) Armed() bool { return cq.armed }

func (cq *CQ) notifyIfArmed(c *Completion) {
	if cq.armed && (!cq.solicitedOnly || c.solicited || c.Status != verbs.Success) {
		cq.armed = false
		cq.sinceEvent = 0
		if cq.OnNotify != nil {
			cq.OnNotify()
		}
	}
}

// Resize changes the depth, and keeps the waiting completions.
func (cq *CQ) Resize(depth int) error {
	if !cq.nic.Caps.ResizeCQ {
		return cq.nic.Caps.Missing(syscall.EOPNOTSUPP, "resizing completion queues")
	}
	if err := cq.nic.checkCQDepth(depth); err != nil {
		return err
	}
	if depth < cq.Len() {
		return errs.Invalid("%d completions are waiting, which is more than a depth of %d", cq.Len(), depth)
	}
	ring, counts, head := cq.ring, cq.unpolledCounts, cq.head
	cq.allocate(depth)
	for i := range cq.Len() {
		from := (head + i) % len(ring)
		cq.ring[i] = ring[from]
		if counts != nil {
			cq.unpolledCounts[i] = counts[from]
		}
	}
	return nil
}

// DropCompletions takes the QP's waiting completions out of its queues, as a ConnectX does when a
// QP is reset or destroyed (__mlx5_cq_clean in rdma-core).
func (qp *QP) DropCompletions() {
	for _, cq := range qp.CompletionQueues() {
		kept := 0
		for i := range cq.Len() {
			from, to := cq.index(i), cq.index(kept)
			if cq.ring[from].QP == qp.number {
				cq.freeSlots(from)
				continue
			}
			cq.ring[to] = cq.ring[from]
			if cq.unpolledCounts != nil {
				cq.unpolledCounts[to] = cq.unpolledCounts[from]
			}
			kept++
		}
		cq.count.Store(int32(kept))
		qp.nic.notify(func(o Observer) { o.CompletionsDropped(qp, cq) })
	}
}

// Destroy frees the queue, unless a QP uses it.
func (cq *CQ) Destroy() error {
	if cq.qps > 0 {
		return errs.New(syscall.EBUSY, "the completion queue is still used by QPs (%d work queues open)", cq.qps)
	}
	if !cq.destroyed {
		cq.destroyed = true
		cq.nic.open.cqs--
		cq.nic.notify(func(o Observer) { o.CQDestroyed(cq) })
	}
	return nil
}

// push adds a completion, and reports whether there was room. unpolled is its work queue's count.
func (cq *CQ) push(c *Completion, unpolled *atomic.Uint32) bool {
	n := cq.nic
	if cq.OnCompletion != nil {
		cq.OnCompletion()
	}
	if cq.overflowed {
		return false
	}
	tail := cq.head + cq.Len()
	if tail-cq.head == len(cq.ring) {
		cq.overflowed = true
		n.explain(cq.Err())
		n.Host.Event(Event{Type: verbs.EventCQError, CQ: cq})
		return false
	}
	if tail >= len(cq.ring) {
		tail -= len(cq.ring)
	}
	c.Time = n.now
	cq.ring[tail] = *c
	if c.slots > 0 {
		cq.unpolledCounts[tail] = unpolled
	}
	cq.count.Add(1)
	switch c.Status {
	case verbs.Success:
	case verbs.Flushed: // every disconnect flushes the receives that were posted
		n.Counters.Inc(stats.FlushedCompletions)
	default:
		n.Counters.Inc(stats.ErrorCompletions)
	}
	cq.sinceEvent++
	cq.notifyIfArmed(c)
	return true
}

// complete adds a completion for the QP. If it is lost the QP fails.
func (qp *QP) complete(cq *CQ, c Completion, unpolled *atomic.Uint32) {
	c.QP = qp.number
	kept := cq.push(&c, unpolled)
	if qp.nic.isObserved() {
		observed := c // Only this copy escapes to the heap.
		qp.nic.notify(func(o Observer) { o.Completed(qp, cq, &observed, !kept) })
	}
	if !kept && !qp.nic.Caps.Behavior.OverrunSparesQP {
		qp.abortLater(fmt.Errorf("a completion was lost: %w", cq.Err()))
	}
}
