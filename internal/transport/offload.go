package transport

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Offload is a part of the device that takes a QP's messages and posts on its send queue, unseen by
// the application. Its methods may not call back into the NIC.
type Offload interface {
	// Begin is offered the first OffloadHeadSize bytes of a SEND, or all of a shorter one, and told
	// whether more follow. It takes the message by returning nil and the room for those. Otherwise
	// it returns ErrOffloadBusy, or an error that matches ErrNotOffloaded. A message may begin again.
	Begin(head []byte, more bool) (room []byte, err error)
	// End says that the message has arrived, with this many bytes in its room.
	End(placed int)
	// Lent returns the whole payload of a request from PostLent, as each of its packets is built. An
	// error fails the request.
	Lent(request *WorkRequest) ([]byte, error)
	// Completed reports the success of a signaled request of the Offload's.
	Completed(id uint64)
	// Stopped says that the QP has failed or been reset, and has dropped the Offload's requests.
	Stopped()
}

// OffloadHeadSize is how much of a message an Offload decides by. Any MTU holds it.
const OffloadHeadSize = 64

// offloadInline is the most inline data in an Offload's request.
const offloadInline = 16

// An Offload's reasons not to take a message.
var (
	ErrOffloadBusy  = errors.New("the device has no room for the message now")
	ErrNotOffloaded = errors.New("the device serves only offloaded commands on this QP")
)

// offloadState is what a QP keeps of its Offload.
type offloadState struct {
	Offload
	// exclusive says that the application has one SEND left, and gets no messages.
	exclusive bool
	// lastTurn is where the send queue's tail stands until the application has used that SEND.
	lastTurn uint32
	head     [OffloadHeadSize]byte
	room     []byte
}

// SetOffload gives a connected RC QP an Offload, until the QP is reset.
func (qp *QP) SetOffload(offload Offload, exclusive bool) error {
	switch {
	case qp.kind != verbs.RC:
		return errs.Invalid("only an RC QP can be offloaded, not a %v one", qp.kind)
	case qp.offload != nil:
		return errs.Invalid("the QP is offloaded already")
	case qp.state != verbs.ReadyToSend:
		return qp.stateError("be offloaded")
	case qp.resp.msn == 0:
		return errs.Invalid("the QP has received nothing: offload it after its CONNECT has arrived")
	}
	qp.touch()
	qp.offload = &offloadState{Offload: offload, exclusive: exclusive, lastTurn: qp.sq.tail}
	return nil
}

// SRQ returns the QP's shared receive queue, or nil.
func (qp *QP) SRQ() *SRQ { return qp.srq }

// PD returns the QP's protection domain.
func (qp *QP) PD() *mr.PD { return qp.pd }

// Messages returns how many messages the responder has executed.
func (qp *QP) Messages() uint32 { return qp.resp.msn }

// PostForOffload queues a request with one buffer, or with inline data. It takes no room from the
// application, so the Offload must bound what it has outstanding. Call it from no callback.
func (qp *QP) PostForOffload(request *WorkRequest, buffer SGE, inline []byte) {
	q := &qp.sq
	entry := qp.appendForOffload(request)
	entry.sges = 1
	if inline != nil {
		entry.Flags |= verbs.Inline
		entry.length = int64(len(inline))
		copy(q.inlineAt(q.tail-1), inline)
	} else {
		entry.length = int64(buffer.Length)
		q.sgesAt(q.tail - 1)[0] = buffer
	}
}

// PostLent is PostForOffload for a SEND or a WRITE whose payload Offload.Lent gives, with no key.
func (qp *QP) PostLent(request *WorkRequest, length int) {
	entry := qp.appendForOffload(request)
	entry.length = int64(length)
	entry.lent = true
}

func (qp *QP) appendForOffload(request *WorkRequest) *sendEntry {
	q := &qp.sq
	if q.sizes.Inline < offloadInline || q.offloadEntries+qp.sizes.SendDepth >= len(q.entries) {
		q.grow()
	}
	entry := q.at(q.tail)
	*entry = sendEntry{WorkRequest: *request, fromOffload: true}
	q.tail++
	q.offloadEntries++
	qp.offload.lastTurn++
	qp.wake()
	return entry
}

// grow doubles the ring, and keeps its requests.
func (q *sendQueue) grow() {
	sizes := q.sizes
	sizes.SendDepth = 2 * len(q.entries)
	sizes.Inline = max(sizes.Inline, offloadInline)
	old, fresh := *q, newSendQueue(sizes)
	q.entries = fresh.entries
	q.sges = fresh.sges
	q.inline = fresh.inline
	q.sizes = sizes
	for i := q.head; i != q.tail; i++ {
		*q.at(i) = *old.at(i)
		if q.at(i).Flags&verbs.Inline != 0 {
			copy(q.inlineAt(i), old.inlineAt(i))
		} else {
			copy(q.sgesAt(i), old.sgesAt(i))
		}
	}
}

// offloadEntryDone is called as one of the Offload's requests leaves the send queue.
func (qp *QP) offloadEntryDone(entry *sendEntry, status verbs.Status) {
	qp.sq.offloadEntries--
	if status == verbs.Success && entry.Flags&verbs.Signaled != 0 {
		qp.offload.Completed(entry.ID)
	}
}

// checkPost refuses what the application may not post beside the Offload.
func (o *offloadState) checkPost(op verbs.Op, tail uint32) error {
	isSend := op == verbs.OpSend || op == verbs.OpSendInvalidate
	if o != nil && o.exclusive && (!isSend || tail != o.lastTurn) {
		return errs.New(syscall.EINVAL, "the device lacks nvme_non_offload, so an offloaded QP takes one SEND, the CONNECT response, and nothing else")
	}
	return nil
}

// placeOnOffloadedQP places a packet of a SEND or a WRITE on a QP that has an Offload.
func (qp *QP) placeOnOffloadedQP(p *link.Packet, m *message, data []byte, traits wire.Traits) *nak {
	o := qp.offload
	if traits&wire.IsWrite != 0 {
		if o.exclusive && traits&wire.HasImmediate != 0 {
			return &nak{syndrome: wire.NakInvalidRequest, cause: ErrNotOffloaded}
		}
		return qp.placeWrite(p, m, data, traits)
	}
	skip := 0
	if traits&wire.Starts != 0 {
		skip = copy(o.head[:], data)
		var err error
		switch o.room, err = o.Begin(o.head[:skip], len(data) > skip); {
		case errors.Is(err, ErrOffloadBusy):
			return notReady
		case err != nil && o.exclusive:
			return &nak{syndrome: wire.NakInvalidRequest, cause: fmt.Errorf("%w, and the message starts % x", err, o.head[:min(skip, 8)])}
		}
		m.offloaded = err == nil
	}
	if !m.offloaded {
		return qp.placeSend(p, m, data, traits)
	}
	return o.place(int(m.placed)+skip-OffloadHeadSize, data, skip, traits)
}

// place copies a payload, but for its first skip bytes, to an offset in the Offload's room.
func (o *offloadState) place(offset int, data []byte, skip int, traits wire.Traits) *nak {
	end := offset + len(data) - skip
	switch {
	case traits&(wire.HasImmediate|wire.HasInvalidate) != 0:
		return invalidRequest("an offloaded command comes in a plain SEND")
	case end > len(o.room):
		return invalidRequest("the capsule has at least %d bytes, but the SRQ takes %d", OffloadHeadSize+end, OffloadHeadSize+len(o.room))
	case end > offset:
		if failure := memoryNak(dma.Copy(o.room[offset:end], data[skip:])); failure != nil {
			return failure
		}
	}
	if traits&wire.Ends != 0 {
		o.End(end)
	}
	return nil
}

// raiseIfOffloaded reports a failure that only a completion would show, since the application may
// be polling for none.
func (qp *QP) raiseIfOffloaded() {
	if qp.offload != nil {
		qp.raise(verbs.EventQPFatal)
	}
}

// Offload returns the QP's Offload, or nil.
func (qp *QP) Offload() Offload {
	if qp.offload == nil {
		return nil
	}
	return qp.offload.Offload
}
