package transport

import (
	"sync/atomic"

	"github.com/softverbs/softverbs/internal/verbs"
)

// With Behavior.FreeSlotsAtPoll, a request that is done still takes a slot of its queue. A provider
// such as mlx5 keeps the queue's tail in the program's memory, and moves it only in ibv_poll_cq. Each
// queue has a count of such slots, each completion says how many it frees, and the CQ keeps a pointer
// to the count beside the completion.

// CountUnpolledReceivesIn has the QP keep its count of receives that have completed, but still take a
// slot, in the caller's variable. A caller that sets NextReceive needs it to know if there is room.
func (qp *QP) CountUnpolledReceivesIn(count *atomic.Uint32) { qp.rq.unpolled = count }

// holdSendSlot is called as one of the application's requests leaves the send queue. It returns how
// many slots polling the request's completion will free, if it gets one.
func (qp *QP) holdSendSlot(getsCompletion bool) (slots uint32) {
	if !qp.nic.Caps.Behavior.FreeSlotsAtPoll {
		return 0
	}
	qp.sq.unpolled.Add(1)
	qp.sq.sinceCompletion++
	if getsCompletion {
		slots = qp.sq.sinceCompletion
		qp.sq.sinceCompletion = 0
	}
	return slots
}

// holdSlot is holdSendSlot for a receive.
func (q *ReceiveQueue) holdSlot(c *verbs.Caps) (slots uint32) {
	if !c.Behavior.FreeSlotsAtPoll {
		return 0
	}
	q.unpolled.Add(1)
	return 1
}

// freeSlots frees what the completion at an index of the ring holds.
func (cq *CQ) freeSlots(index int) {
	if c := &cq.ring[index]; c.slots > 0 {
		cq.unpolledCounts[index].Add(-c.slots)
		cq.unpolledCounts[index] = nil
		c.slots = 0
	}
}

// freeAllSlots empties the count of a QP that is being reset.
func (qp *QP) freeAllSlots() {
	if !qp.nic.Caps.Behavior.FreeSlotsAtPoll {
		return
	}
	for _, cq := range qp.CompletionQueues() {
		for i := range cq.Len() {
			if index := cq.index(i); cq.ring[index].QP == qp.number {
				cq.freeSlots(index)
			}
		}
	}
	qp.sq.unpolled.Store(0)
	qp.sq.sinceCompletion = 0
}
