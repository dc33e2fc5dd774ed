package main

// #include "boundary.h"
import "C"

import (
	"cmp"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

type completionChannel struct {
	object
	events eventQueue[*completionQueue]
	queues []*completionQueue
	// armedOn is the shard of the queue that was armed last, and scattered says that it has changed.
	// Arming sets them under that shard's lock alone.
	armedOn   atomic.Pointer[device.Shard]
	scattered atomic.Bool
	// blockingScore is positive if the program recently blocked in ibv_get_cq_event. That call polls
	// the link itself, so arming need not wake the progress thread. A program may also wait on the
	// descriptor, so each event that was there already lowers the score.
	blockingScore int
}

const maxBlockingScore = 4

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
	return withContext(c, func(context *verbsContext) error {
		ch := &completionChannel{object: object{context: context}}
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
	return destroyEntry[*completionChannel](c)
}

//export sv_arm_cq
func sv_arm_cq(c *C.struct_sv_cq, solicitedOnly C.int) C.int {
	q := (*completionQueue)(c.handle.self)
	if caps := q.dev().caps; solicitedOnly != 0 && caps.Behavior.NoSolicitedArm {
		return errno(caps.Missing(syscall.EOPNOTSUPP, "arming for solicited events only"))
	}
	if checker != nil {
		q.widenArmGap()
	}
	shard := q.dev().LockQueue(&q.home)
	defer shard.UnlockQuietly()
	if checker != nil {
		q.checkArm(solicitedOnly != 0)
	}
	ch := q.channel
	if ch != nil {
		noteArmed(shard)
		if last := ch.armedOn.Swap(shard); last != nil && last != shard {
			ch.scattered.Store(true)
		}
	}
	if ch != nil && ch.blockingScore > 0 && !ch.scattered.Load() {
		q.cq.Arm(solicitedOnly != 0) // its wait will make the progress, or else hand over
	} else {
		shard.Arm(q.cq, solicitedOnly != 0)
	}
	return 0
}

// attended is the shard whose CQs the program arms. It is nil once there have been several, since a
// thread can attend to only one.
var (
	attended   atomic.Pointer[device.Shard]
	firstArmed atomic.Pointer[device.Shard]
)

func noteArmed(shard *device.Shard) {
	switch {
	case firstArmed.Load() == shard:
	case firstArmed.CompareAndSwap(nil, shard):
		attended.Store(shard)
	default:
		attended.Store(nil)
	}
}

//export sv_attend
func sv_attend(c *C.struct_sv_attendance) C.int {
	if shard := attended.Load(); shard != nil {
		shard.Attend(as[device.Attendance](c))
	} else {
		c.next = C.SV_LEAVE
	}
	return 0
}

// sv_take_cq_event makes progress for a moment before its caller sleeps. An event that comes by
// then needs no thread woken, where it would need two.
//
//export sv_take_cq_event
func sv_take_cq_event(c *C.struct_ibv_comp_channel, result **C.struct_ibv_cq) C.int {
	var awaited *completionChannel
	outcome := lockedQuietly(onChannel(c, func(ch *completionChannel) error {
		ch.blockingScore = max(ch.blockingScore-1, 0)
		err := ch.take(result)
		if err != nil && ch.events.Blocks() {
			awaited = ch
		}
		return err
	}))
	if awaited == nil && outcome == C.int(syscall.EAGAIN) {
		return C.SV_NO_EVENT
	}
	if awaited == nil {
		return outcome
	}
	shard := cmp.Or(awaited.armedOn.Load(), awaited.dev().First())
	shard.Expect(awaited.events.hasEvents)
	return locked(onChannel(c, func(ch *completionChannel) error {
		err := ch.take(result)
		ch.blockingScore = maxBlockingScore
		if err != nil {
			ch.blockingScore = 0
			shard.HandOver()
			if checker != nil {
				ch.checkWait()
			}
		}
		return err
	}))
}

func (ch *completionChannel) take(result **C.struct_ibv_cq) error {
	q, err := ch.events.pop()
	if err != nil {
		return err
	}
	q.notified++
	q.countEvents(-1)
	q.noteEventTaken()
	if checker != nil {
		checker.EventTaken(q.cq)
	}
	*result = q.c()
	return nil
}
