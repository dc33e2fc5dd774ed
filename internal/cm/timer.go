package cm

import (
	"container/heap"
	"time"
)

type timer struct {
	when  time.Duration
	place int // its index in the heap plus one, or 0 while stopped
	owner interface{ expire(now time.Duration) }
}

type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place = i + 1
	h[j].place = j + 1
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	t.place = 0
	return t
}

func (h *timerHeap) set(t *timer, when time.Duration) {
	t.when = when
	if t.place == 0 {
		heap.Push(h, t)
	} else {
		heap.Fix(h, t.place-1)
	}
}

func (h *timerHeap) stop(t *timer) {
	if t.place != 0 {
		heap.Remove(h, t.place-1)
	}
}

// Deadline returns when Expire is next due, if ever. Any other call may change it.
func (m *Manager) Deadline() (time.Duration, bool) {
	if len(m.timers) == 0 {
		return 0, false
	}
	return m.timers[0].when, true
}

// Expire does what is due: retransmissions, keepalives, and the end of timewait.
func (m *Manager) Expire(now time.Duration) {
	for len(m.timers) > 0 && m.timers[0].when <= now {
		heap.Pop(&m.timers).(*timer).owner.expire(now)
	}
	m.deliver()
}
