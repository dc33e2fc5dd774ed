package main

// #include "boundary.h"
import "C"
import (
	"cmp"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/engine"
	"github.com/softverbs/softverbs/internal/errs"
)

type completionChannel struct {
	object
	events eventQueue[*completionQueue]
	// armedOn is the shard of the queue that was armed last.
	armedOn atomic.Pointer[engine.Device]
	// blocks says that the program waits in ibv_get_cq_event, and not on the descriptor.
	blocks bool
}

func (ch *completionChannel) c() *C.struct_ibv_comp_channel {
	return (*C.struct_ibv_comp_channel)(ch.memory)
}

func (ch *completionChannel) release() error {
	if users := ch.c().refcnt; users > 0 {
		return errs.New(syscall.EBUSY, "the channel is still used by completion queues (%d open)", users)
	}
	ch.events.Close()
	return nil
}

//export sv_ibv_create_comp_channel
func sv_ibv_create_comp_channel(result **C.struct_ibv_comp_channel, c *C.struct_ibv_context) C.int {
	return withContext(c, func(*verbsContext) error {
		ch := new(completionChannel)
		if err := ch.events.Open(); err != nil {
			return err
		}
		*result = register[C.struct_ibv_comp_channel](ch)
		**result = C.struct_ibv_comp_channel{context: c, fd: C.int(ch.events.FD())}
		return nil
	})
}

//export sv_ibv_destroy_comp_channel
func sv_ibv_destroy_comp_channel(c *C.struct_ibv_comp_channel) C.int {
	return with(c, destroy[*completionChannel])
}

//export sv_arm_cq
func sv_arm_cq(c *C.struct_sv_cq, solicitedOnly C.int) C.int {
	q := (*completionQueue)(c.link.self)
	shard := shards.LockHome(&q.home)
	defer shard.Unlock()
	if q.channel != nil {
		q.channel.armedOn.Store(shard)
	}
	if q.channel != nil && q.channel.blocks {
		q.cq.Arm(solicitedOnly != 0) // its wait will make the progress, or else hand over
	} else {
		shard.Arm(q.cq, solicitedOnly != 0)
	}
	return 0
}

// sv_take_cq_event makes progress for a moment before its caller sleeps. An event that comes by
// then needs no thread woken, where it would need two.
//
//export sv_take_cq_event
func sv_take_cq_event(c *C.struct_ibv_comp_channel, result **C.struct_ibv_cq) C.int {
	var awaited *completionChannel
	take := func(ch *completionChannel) error {
		q, err := ch.events.pop()
		if err == nil {
			q.notified++
			*result = q.c()
		} else if ch.blocks = ch.events.Blocks(); ch.blocks {
			awaited = ch
		}
		return err
	}
	outcome := withChannel(c, take)
	if awaited == nil {
		return outcome
	}
	cmp.Or(awaited.armedOn.Load(), device).Expect(awaited.events.hasEvents)
	return withChannel(c, take)
}
