package check

import (
	"math"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/transport"
)

// The data of a receive, a READ or an atomic is the program's only once it has polled the completion.
// So it is held back until then, and a program that reads early sees the old bytes. It is placed
// sooner if the device itself reads or writes those bytes, since the device must see its own order.

// heldData is data that has arrived and has not been placed. No two overlap.
type heldData struct {
	request *request
	data    []byte
	since   time.Duration
}

const (
	// Past maxHeldBytes, data is placed as it arrives.
	maxHeldBytes = 128 << 20
	// holdTime frees a program that spins on its memory, and never polls.
	holdTime = 2 * time.Second
	// After maxOverdue such waits in a row, a QP's data is no longer held back.
	maxOverdue = 3
	neverHold  = math.MinInt
)

// Hold takes data that has arrived for a QP's receive, or else for its oldest request, and says whether it will place it.
func (c *Checker) Hold(qp *transport.QP, forReceive bool, memory, data []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	q, span := c.queuePair(qp), spanOf(memory[:len(data)])
	r := q.receiving
	if !forReceive {
		r = q.oldestOutstanding()
	}
	if r == nil || q.overdue == neverHold || c.heldBytes > maxHeldBytes || c.freed.First(span) != nil {
		return false
	}
	c.placeOverlapping(span)
	held := &heldData{request: r, data: c.spare.get(len(data)), since: c.config.Now()}
	copy(held.data, data)
	c.heldBytes += len(data)
	r.held = append(r.held, c.held.Add(span, held))
	return true
}

func (q *queuePair) oldestOutstanding() *request {
	if q.done == len(q.sends) {
		return nil
	}
	return q.sends[q.done]
}

func (c *Checker) place(entry *spans.Entry[*heldData]) {
	held := entry.Value
	c.copyIntoSnapshots(entry.Span, held.data)
	_ = dma.Place(bytesOf(entry.Span), held.data) // The program has protected the page since, and can't see it either way.
	if r := held.request; r.held[0] == entry {
		r.held = r.held[1:]
	} else {
		r.held = slices.DeleteFunc(r.held, func(other *spans.Entry[*heldData]) bool { return other == entry })
	}
	c.held.Remove(entry)
	c.heldBytes -= len(held.data)
	c.spare.put(held.data)
}

func (c *Checker) placeOverlapping(span spans.Span) {
	for entry := c.held.First(span); entry != nil; entry = c.held.First(span) {
		c.place(entry)
	}
}

func (c *Checker) placeOverdue(now time.Duration) {
	late := map[*queuePair]*request{}
	for _, entry := range slices.Collect(c.held.Overlapping(spans.Span{End: math.MaxUint64})) {
		if r := entry.Value.request; now-entry.Value.since >= holdTime {
			late[r.qp] = r
			c.unpoison(r)
			c.place(entry)
		}
	}
	for q, r := range late {
		if q.overdue == neverHold || q.stopped {
			continue
		}
		q.overdue++
		if q.overdue == maxOverdue {
			q.overdue = neverHold
			c.report(Mistake{
				Kind: report.UnpolledData, Warning: true, Places: [3]Place{r.place()},
				Text: Textf("the data of %v, like that of earlier requests, waited %v for a poll; this QP's data is now placed as it arrives", r, holdTime),
			})
		}
	}
}

// Reading is called before the device reads the program's memory.
func (c *Checker) Reading(memory []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkNotFreed(spanOf(memory), nil)
	c.placeOverlapping(spanOf(memory))
}

// Writing is called before the device writes the program's memory. data is nil if it isn't known.
func (c *Checker) Writing(memory, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkNotFreed(spanOf(memory), nil)
	c.placeOverlapping(spanOf(memory))
	c.copyIntoSnapshots(spanOf(memory), data)
}

// poison has a sanitizer report the program's accesses to memory that the device may write. A buffer
// that several requests share is left alone, since the program may read it after any one of them.
func (c *Checker) poison(r *request) {
	if c.config.Poison == nil {
		return
	}
	for _, b := range r.buffers {
		other := c.poisoned.First(b.Span)
		if other != nil {
			c.setPoison(other.Value, false)
		}
		r.poisoned = append(r.poisoned, c.poisoned.Add(b.Span, r))
		r.isShared = r.isShared || other != nil
	}
	c.setPoison(r, !r.isShared)
}

func (c *Checker) setPoison(r *request, poisoned bool) {
	for i := range r.buffers {
		if b := &r.buffers[i]; b.poisoned != poisoned {
			b.poisoned = c.config.Poison(b.Span, poisoned) && poisoned
		}
	}
}

func (c *Checker) unpoison(r *request) {
	if len(r.poisoned) == 0 {
		return
	}
	c.setPoison(r, false)
	for _, entry := range r.poisoned {
		c.poisoned.Remove(entry)
	}
	r.poisoned = nil
}
