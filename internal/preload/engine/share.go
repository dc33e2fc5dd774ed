package main

// #include "boundary.h"
import "C"

import (
	"sync/atomic"
	"unsafe"

	"github.com/softverbs/softverbs/internal/verbs"
)

// share opens a new QP and its CQs to the shim's fast path, which reads no clock for completions.
//
// C then holds addresses in Go's heap. Go never moves what is there, and each stays alive for as
// long as the object whose C half has it.
func (q *queuePair) share(send, receive *completionQueue) {
	if q.qp.Kind() != verbs.RC || send.timestamped || receive.timestamped {
		return
	}
	shard := q.shard.Share()
	if shard == nil {
		return
	}
	var receives unsafe.Pointer
	if q.qp.NextReceive != nil {
		receives = unsafe.Pointer(&q.c.receives)
	}
	q.qp.Share(receives)
	setAddress(unsafe.Pointer(&q.c.shard), shard)
	for _, queue := range []*completionQueue{send, receive} {
		c := (*C.struct_sv_cq)(queue.memory)
		setAddress(unsafe.Pointer(&c.queue), unsafe.Pointer(queue.cq))
		setAddress(unsafe.Pointer(&c.shard), shard)
	}
}

// setAddress stores a pointer that another thread may be reading in C.
func setAddress(field, address unsafe.Pointer) {
	atomic.StoreUintptr((*uintptr)(field), uintptr(address))
}
