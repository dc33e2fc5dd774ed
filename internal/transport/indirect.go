package transport

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// PostConfiguration queues a request that configures an indirect key, and keeps change.
func (qp *QP) PostConfiguration(id uint64, flags verbs.Flags, change *mr.Configuration) error {
	if err := qp.pd.CheckConfiguration(change); err != nil {
		return err
	}
	q := &qp.sq
	slot := q.slot(q.tail)
	if err := qp.Post(&WorkRequest{ID: id, Op: verbs.OpConfigure, Flags: flags}, nil); err != nil {
		return err
	}
	if q.configurations == nil {
		q.configurations = make([]*mr.Configuration, len(q.entries))
	}
	q.configurations[slot] = change
	return nil
}

// mustHoldBack says whether the next request has to wait for the sake of an indirect key.
func (qp *QP) mustHoldBack(entry *sendEntry) bool {
	q := &qp.sq
	if qp.pipelined && entry.Flags&verbs.Fence != 0 {
		for index := q.head; index != q.started; index++ {
			qp.stopAtBadSignature(index)
		}
		if qp.state == verbs.Draining {
			return true
		}
	}
	if entry.Op != verbs.OpConfigure || qp.req.unacked == qp.req.assigned {
		return false
	}
	// An earlier request that has to be resent may need the key as it is now.
	key, err := qp.pd.Find(q.configurations[q.slot(q.next)].Key)
	return err == nil && key.Valid()
}

// EnablePipelining makes a bad signature in a request's local memory drain the send queue, at the next
// fenced request or sooner (mlx5dv_qp_cancel_posted_send_wrs(3)). The device needs no SQD state for that.
func (qp *QP) EnablePipelining() { qp.pipelined = true }

// stopAtBadSignature starts to drain the send queue if a request that has started has met a bad block.
func (qp *QP) stopAtBadSignature(index uint32) {
	if qp.sq.at(index).Flags&verbs.Inline != 0 {
		return
	}
	for _, sge := range qp.sq.sgesAt(index) {
		if qp.pd.TakeSignatureStop(sge.Key) && qp.state == verbs.ReadyToSend {
			qp.nic.explain(fmt.Errorf("QP %#x stops in SQD: key %#x met a bad signature", qp.number, sge.Key))
			qp.state = verbs.Draining
			qp.attributes.NotifyDrained = true
		}
	}
}

// CancelPosted empties the requests with this ID that wait in a drained send queue, and counts them.
// They complete in their turn, as they would have, but do nothing.
func (qp *QP) CancelPosted(id uint64) (count int, err error) {
	q := &qp.sq
	if qp.state != verbs.Draining {
		return 0, qp.stateError("cancel requests")
	}
	if q.head != q.started {
		return 0, errs.Invalid("the send queue is still draining: wait for its event")
	}
	for index := q.started; index != q.tail; index++ {
		if entry := q.at(index); entry.ID == id {
			entry.canceled = true
			entry.length = 0
			entry.sges = 0
			count++
		}
	}
	return count, nil
}
