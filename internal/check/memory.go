package check

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/spans"
)

// region is what the checker knows of a registration.
type region struct {
	spans.Span
	registered Stack
	locked     uint64
}

// release is the call by which the program gave up some memory.
type release struct {
	// verb completes the sentence "The memory was …".
	verb  string
	stack Stack
}

func (r release) place() Place { return Place{"The memory was " + r.verb, r.stack} }

// Registered counts the memory that a card would pin for a key.
func (c *Checker) Registered(key *mr.MKey, memory spans.Span) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.needRegion(key)
	r := region{Span: memory, registered: stack}
	if page := uint64(os.Getpagesize()); memory.Len() > 0 {
		r.locked = (memory.End+page-1)/page*page - memory.Start/page*page
	}
	c.regions[key] = r
	c.lockedBytes += r.locked
	c.forgetFreed(memory)
	var limit unix.Rlimit
	if r.locked > 0 && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && c.lockedBytes > limit.Cur && !c.warnedOfLocking {
		c.warnedOfLocking = true
		c.report(Mistake{
			Kind: report.LockedMemory, Warning: true, Places: [3]Place{{"The memory was registered", stack}},
			Text: Textf("%d KiB are registered, but 'ulimit -l' is %d KiB", c.lockedBytes>>10, limit.Cur>>10),
		})
	}
}

// Deregistering reports the requests that still need a key.
func (c *Checker) Deregistering(key *mr.MKey) {
	gone := release{"deregistered", c.config.Stack()}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseBuffers(gone, func(b *buffer) bool { return b.key == key })
	r := c.regions[key]
	c.lockedBytes -= r.locked
	c.forgetFreed(r.Span)
	delete(c.regions, key)
}

// releaseBuffers reports the outstanding requests that lose memory, and stops following it.
func (c *Checker) releaseBuffers(gone release, lost func(*buffer) bool) {
	// One call gets one report, for the request that it harms most.
	var worst *Mistake
	visit := func(r *request, live bool) {
		if r == nil || r.retired {
			return
		}
		for i := range r.buffers {
			if b := &r.buffers[i]; b.Len() > 0 && lost(b) {
				if live && (worst == nil || worst.Warning && !r.outlivesRelease()) {
					worst = new(releaseMistake(r, b, gone))
				}
				c.releaseBuffer(r, b)
			}
		}
	}
	for _, q := range c.qps {
		for _, r := range q.sends {
			visit(r, !q.stopped)
		}
		visit(q.receiving, !q.stopped)
	}
	for _, queue := range c.receiveQueues {
		for _, r := range queue.posted {
			visit(r, queue.qp == nil || !queue.qp.stopped)
		}
	}
	for _, cq := range c.cqs {
		for _, entry := range cq.waiting {
			if entry.request != nil && entry.request.isReceive {
				visit(entry.request, !entry.qp.stopped)
			}
		}
	}
	if worst != nil {
		c.report(*worst)
	}
}

// outlivesRelease says that losing its memory does the request no harm as things stand. A receive is
// harmed only if a message comes, and that is then reported as an error.
func (r *request) outlivesRelease() bool { return r.isReceive || r.answered }

func releaseMistake(r *request, b *buffer, gone release) Mistake {
	return Mistake{
		Kind: report.BufferReleased, Warning: r.outlivesRelease(), Places: [3]Place{gone.place(), r.place()},
		Text: Textf("the %d bytes at %#x were %s, but the completion of %v has not been polled", b.Len(), b.Start, gone.verb, r),
	}
}

func (c *Checker) releaseBuffer(r *request, b *buffer) {
	c.placeOverlapping(b.Span)
	c.unpoison(r)
	c.dropSnapshot(r, b)
	b.Span = spans.Span{}
}

func (c *Checker) releaseSpan(span spans.Span, gone release) {
	c.releaseBuffers(gone, func(b *buffer) bool { return b.Overlaps(span) })
}

// Freeing is called before the program gives memory that a key may cover back to its allocator.
func (c *Checker) Freeing(span spans.Span) {
	gone := release{"freed", c.config.Stack()}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseSpan(span, gone)
	c.forgetFreed(span)
	if c.freed.Len() < maxFreed {
		c.freed.Add(span, gone)
	}
}

const maxFreed = 1 << 16

// Allocated says that the program has the memory again. Its pages haven't changed, so a key that
// covers them still works on a card, and registration caches rely on that.
func (c *Checker) Allocated(span spans.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetFreed(span)
}

func (c *Checker) forgetFreed(span spans.Span) {
	for _, entry := range slices.Collect(c.freed.Overlapping(span)) {
		c.freed.Remove(entry)
		if entry.Start < span.Start {
			c.freed.Add(spans.Span{Start: entry.Start, End: span.Start}, entry.Value)
		}
		if entry.End > span.End {
			c.freed.Add(spans.Span{Start: span.End, End: entry.End}, entry.Value)
		}
	}
}

// checkNotFreed is called for a request's post, or without one for the device's access.
func (c *Checker) checkNotFreed(span spans.Span, r *request) {
	entry := c.freed.First(span)
	if entry == nil {
		return
	}
	at := entry.Intersect(span).Start
	m := Mistake{Kind: report.FreedMemory, Places: [3]Place{{}, entry.Value.place()}}
	m.Text = Textf("the device reached the memory at %#x for a peer or an earlier request, after the program had freed it", at)
	if r != nil {
		m.Places[0] = r.place()
		m.Text = Textf("%v uses the memory at %#x, which the program has freed", r, at)
	}
	c.report(m)
	c.freed.Remove(entry)
}

// recentUnmaps remembers the calls that took memory from under keys, by their mr.AddressSpace events.
type recentUnmaps struct {
	byEvent map[uint64]release
	order   []uint64
}

const maxRecentUnmaps = 1 << 16

// Unmapping is called as memory goes from under a key. That is no mistake: only a later use of the key is.
func (c *Checker) Unmapping(span spans.Span, event uint64, verb string) {
	gone := release{verb, c.config.Stack()}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseSpan(span, gone)
	c.forgetFreed(span)
	u := &c.unmapped
	if u.byEvent == nil {
		u.byEvent = map[uint64]release{}
	}
	if len(u.order) == maxRecentUnmaps {
		delete(u.byEvent, u.order[0])
		u.order = u.order[1:]
	}
	u.byEvent[event] = gone
	u.order = append(u.order, event)
}

func (c *Checker) reportStale(stale *mr.UnmappedError, r *request) {
	gone, known := c.unmapped.byEvent[stale.Event]
	if !known {
		gone.verb = "unmapped"
	}
	m := Mistake{Kind: report.StaleRegistration, Places: [3]Place{{}, gone.place(), {"The memory was registered", c.regions[stale.Key].registered}}}
	user := "a peer's request"
	if r != nil {
		m.Places[0] = r.place()
		user = r.String()
	}
	m.Text = func() string {
		return fmt.Sprintf("%s uses key %#x, whose memory at %#x was %s after it was registered", user, stale.Key.Value(), stale.Unmapped.Start, gone.verb)
	}
	c.report(m)
}
