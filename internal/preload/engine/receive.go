package main

// #include "boundary.h"
import "C"

import (
	"unsafe"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// nextReceive takes the oldest receive from the ring that ibv_post_recv fills without calling Go.
func (q *queuePair) nextReceive() (id uint64, sges []transport.SGE, ok bool) {
	ring := &q.c.receives
	head := uint32(ring.head)
	if head == word(&ring.tail).Load() {
		return 0, nil, false
	}
	slot := unsafe.Add(unsafe.Pointer(ring.slots), uintptr(head&uint32(ring.mask))*uintptr(ring.stride))
	posted := (*C.struct_sv_receive)(slot)
	id = uint64(posted.wr_id)
	q.receive = append(q.receive[:0], unsafe.Slice((*transport.SGE)(unsafe.Add(slot, C.sizeof_struct_sv_receive)), posted.num_sge)...)
	word(&ring.head).Store(head + 1)
	return id, q.receive, true
}

func (q *queuePair) waitingReceives() int {
	ring := &q.c.receives
	return int(word(&ring.tail).Load() - word(&ring.head).Load())
}

// updateReceiveMode tells ibv_post_recv what the QP's state means for it.
func (q *queuePair) updateReceiveMode() {
	ring := &q.c.receives
	switch state := q.qp.State(); {
	case state == verbs.Reset || q.qp.NextReceive == nil:
		word(&ring.mode).Store(C.SV_RECEIVES_REFUSED)
		word(&ring.head).Store(word(&ring.tail).Load())
	case state == verbs.Error:
		word(&ring.mode).Store(C.SV_RECEIVES_FLUSHED)
	default:
		word(&ring.mode).Store(C.SV_RECEIVES_QUEUED)
	}
}

// failed flushes once more after changing the mode, for a receive that was posted in between.
func (q *queuePair) failed() {
	q.updateReceiveMode()
	q.shard.Defer(q.flushReceives)
}

func (q *queuePair) flushReceives() {
	if q.qp.State() == verbs.Error {
		q.qp.FlushReceives()
	}
}

//export sv_flush_receives
func sv_flush_receives(c *C.struct_sv_qp) C.int {
	return locked(func() error {
		(*queuePair)(c.handle.self).flushReceives()
		return nil
	})
}

// sv_post_recv takes the ring's place under the checker.
//
//export sv_post_recv
func sv_post_recv(c *C.struct_sv_qp, wr *C.struct_ibv_recv_wr, bad **C.struct_ibv_recv_wr) C.int {
	q := (*queuePair)(c.handle.self)
	q.shard.Lock()
	defer q.shard.Unlock()
	return postReceives(wr, bad, q.qp.PostReceive)
}

func postReceives(wr *C.struct_ibv_recv_wr, bad **C.struct_ibv_recv_wr, post func(id uint64, sges []transport.SGE) error) C.int {
	for ; wr != nil; wr = wr.next {
		sges, err := scatterList(wr.sg_list, wr.num_sge)
		if err == nil {
			err = post(uint64(wr.wr_id), sges)
		}
		if err != nil {
			*bad = wr
			return errno(err)
		}
	}
	return 0
}
