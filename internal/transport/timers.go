package transport

import (
	"container/heap"
	"time"
)

// timerHeap orders QPs by when they next need attention. A deadline that moves later, as one does
// with every ACK, stays where it is and is looked at again when it comes up.
type timerHeap []*QP

type timerEntry struct {
	at    time.Duration
	place int // the index in the heap plus one, or 0 outside it
}

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].timer.at < h[j].timer.at }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timer.place = i + 1
	h[j].timer.place = j + 1
}

func (h *timerHeap) Push(x any) {
	qp := x.(*QP)
	*h = append(*h, qp)
	qp.timer.place = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	qp := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	qp.timer.place = 0
	return qp
}

// wakeBy makes sure that Expire looks at the QP no later than at.
func (h *timerHeap) wakeBy(qp *QP, at time.Duration) {
	switch {
	case qp.timer.place == 0:
		qp.timer.at = at
		heap.Push(h, qp)
	case at < qp.timer.at:
		qp.timer.at = at
		heap.Fix(h, qp.timer.place-1)
	}
}

func (h *timerHeap) remove(qp *QP) {
	if qp.timer.place != 0 {
		heap.Remove(h, qp.timer.place-1)
	}
}

// Deadline returns when Expire and Transmit should next be called.
func (n *NIC) Deadline() (at time.Duration, any bool) {
	at = n.now + blockedRetry
	any = len(n.blocked) > 0
	if len(n.timers) > 0 && (!any || n.timers[0].timer.at < at) {
		at = n.timers[0].timer.at
		any = true
	}
	if paced, waits := n.nextPacedTurn(); waits && (!any || paced < at) {
		return max(paced, n.now), true
	}
	return at, any
}

// Due says whether Expire has anything to look at.
func (n *NIC) Due() bool { return len(n.timers) > 0 && n.timers[0].timer.at <= n.now }

// Expire runs the timers that are due.
func (n *NIC) Expire() {
	for n.Due() {
		qp := heap.Pop(&n.timers).(*QP)
		qp.touch()
		if qp.due(&qp.req.deadline) {
			qp.requesterExpired()
		}
		if qp.due(&qp.resp.deadline) {
			qp.resumeResponder()
		}
	}
}

// due clears a deadline that has passed, and keeps the QP in the heap for one that hasn't.
func (qp *QP) due(deadline *time.Duration) bool {
	if *deadline > qp.nic.now {
		qp.nic.timers.wakeBy(qp, *deadline)
		return false
	}
	passed := *deadline != 0
	*deadline = 0
	return passed
}

func (qp *QP) setDeadline(deadline *time.Duration, at time.Duration) {
	*deadline = at
	qp.nic.timers.wakeBy(qp, at)
}
