package transport

import (
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ReceiveQueue is a ring of posted receives, a QP's own or an SRQ's.
type ReceiveQueue struct {
	pd          *mr.PD
	shared      *SRQ // nil for a QP's own
	entries     []receiveEntry
	sges        []SGE
	maxSGEs     int
	head, count int
	// unpolled counts the receives that have completed but still take a slot.
	unpolled *atomic.Uint32
}

type receiveEntry struct {
	id   uint64
	sges int
}

// receive is a posted receive that a message has taken.
type receive struct {
	taken  bool
	id     uint64
	sges   []SGE
	length uint64
}

func newReceiveQueue(pd *mr.PD, depth, maxSGEs int) *ReceiveQueue {
	return &ReceiveQueue{pd: pd, entries: make([]receiveEntry, depth), sges: make([]SGE, depth*maxSGEs), maxSGEs: maxSGEs, unpolled: new(atomic.Uint32)}
}

// PD returns the protection domain of the queue's buffers.
func (q *ReceiveQueue) PD() *mr.PD { return q.pd }

// ReceiveQueue returns the queue that the QP takes its receives from.
func (qp *QP) ReceiveQueue() *ReceiveQueue { return qp.rq }

func (n *NIC) postReceive(q *ReceiveQueue, id uint64, sges []SGE) error {
	if err := q.checkRoom(len(sges)); err != nil {
		n.notify(func(o Observer) { o.ReceiveRefused(q, err) })
		return err
	}
	kept := q.push(id, sges)
	n.notify(func(o Observer) { o.ReceivePosted(q, id, kept) })
	return nil
}

func (q *ReceiveQueue) checkRoom(sges int) error {
	if sges > q.maxSGEs {
		return errs.Invalid("the receive has %d scatter entries, but its queue was made for %d", sges, q.maxSGEs)
	}
	if unpolled := int(q.unpolled.Load()); q.count+unpolled >= len(q.entries) {
		return errs.New(syscall.ENOMEM, "the receive queue is full with %d receives, and %d more whose completions have not been polled", q.count, unpolled)
	}
	return nil
}

// push queues a receive that is known to fit, and returns the queue's copy of its scatter list.
func (q *ReceiveQueue) push(id uint64, sges []SGE) []SGE {
	tail := q.head + q.count
	if tail >= len(q.entries) {
		tail -= len(q.entries)
	}
	kept := q.sges[tail*q.maxSGEs:][:len(sges)]
	copy(kept, sges)
	q.entries[tail] = receiveEntry{id, len(sges)}
	q.count++
	return kept
}

func (q *ReceiveQueue) oldestSGEs() []SGE { return q.sges[q.head*q.maxSGEs:][:q.entries[q.head].sges] }

func (q *ReceiveQueue) take(into *receive) bool {
	if q.count == 0 {
		return false
	}
	into.taken = true
	into.id = q.entries[q.head].id
	sges, length := into.sges[:0], uint64(0)
	for _, sge := range q.oldestSGEs() {
		sges = append(sges, sge)
		length += uint64(sge.Length)
	}
	into.sges = sges
	into.length = length
	q.head++
	if q.head == len(q.entries) {
		q.head = 0
	}
	q.count--
	return true
}

// TotalLength returns how many bytes a scatter list covers.
func TotalLength(sges []SGE) (length uint64) {
	for _, sge := range sges {
		length += uint64(sge.Length)
	}
	return length
}

// PostReceive queues buffers for one incoming message.
func (qp *QP) PostReceive(id uint64, sges []SGE) error {
	if err := qp.checkTakesReceives(); err != nil {
		qp.nic.notify(func(o Observer) { o.ReceiveRefused(qp.rq, err) })
		return err
	}
	err := qp.nic.postReceive(qp.rq, id, sges)
	if qp.state == verbs.Error {
		qp.FlushReceives()
	}
	return err
}

func (qp *QP) checkTakesReceives() error {
	switch {
	case qp.srq != nil:
		return errs.Invalid("the QP takes its receives from an SRQ: post them there")
	case qp.kind == verbs.XRCSend || qp.kind == verbs.XRCReceive:
		return errs.Invalid("an XRC QP has no receive queue: post receives on an SRQ of the domain")
	case qp.state == verbs.Reset:
		return qp.stateError("take receives")
	}
	return nil
}

// fetchReceive asks the caller for a receive if none is posted.
func (qp *QP) fetchReceive() {
	if qp.rq.count == 0 && qp.NextReceive != nil {
		if id, sges, ok := qp.NextReceive(); ok {
			qp.rq.push(id, sges) // The caller keeps to the queue's sizes.
		}
	}
}

// nextReceiveLength returns the length of the receive that takeReceive would take.
func (qp *QP) nextReceiveLength() (length uint64, posted bool) {
	qp.fetchReceive()
	if qp.rq.count == 0 {
		return 0, false
	}
	return TotalLength(qp.rq.oldestSGEs()), true
}

// takeReceive makes sure that the responder holds a receive.
func (qp *QP) takeReceive() bool {
	if qp.resp.receive.taken {
		return true
	}
	qp.fetchReceive()
	if !qp.rq.take(&qp.resp.receive) {
		return false
	}
	qp.nic.notify(func(o Observer) { o.ReceiveTaken(qp) })
	if qp.rq.shared != nil {
		qp.rq.shared.checkLimit()
	}
	return true
}

// completeReceive ends the receive that the responder holds.
func (qp *QP) completeReceive(c Completion, solicited bool) {
	c.ID = qp.resp.receive.id
	qp.resp.receive.taken = false
	// A program may end in any way once it has seen the completion, so the ACK must be safe first.
	qp.nic.ackUrgent = qp.nic.ackUrgent || qp.ackScheduled
	c.solicited = solicited
	c.slots = qp.rq.holdSlot(qp.nic.Caps)
	qp.complete(qp.receiveCQ, c, qp.rq.unpolled)
}

// FlushReceives completes the receives of a QP in the Error state, those from NextReceive too.
func (qp *QP) FlushReceives() {
	for qp.resp.receive.taken || qp.rq.shared == nil && qp.takeReceive() {
		qp.completeReceive(Completion{Status: verbs.Flushed, Kind: verbs.CompletedReceive}, false)
	}
}
