package main

// #include "boundary.h"
import "C"

import (
	"slices"
	"syscall"
	"time"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

type completionQueue struct {
	eventSource
	cq       *transport.CQ
	home     device.QueueAffinity
	channel  *completionChannel
	notified uint32
	// timestamped says that the program reads the time of each completion.
	timestamped bool
}

func (q *completionQueue) c() *C.struct_ibv_cq { return (*C.struct_ibv_cq)(q.memory) }

func (q *completionQueue) raiseEvent() {
	q.channel.events.push(q)
	q.countEvents(1)
}

func (q *completionQueue) countEvents(change int) { q.dev().ShardOf(&q.home).EventsWaiting += change }

func (q *completionQueue) release() error {
	if err := q.cq.Destroy(); err != nil {
		return err
	}
	if q.channel != nil {
		untaken := q.channel.events.remove(func(event *completionQueue) bool { return event == q })
		q.countEvents(-len(untaken))
		q.channel.c().refcnt--
		q.channel.queues = slices.DeleteFunc(q.channel.queues, func(other *completionQueue) bool { return other == q })
		q.channel = nil
	}
	err := q.endEvents(&q.c().async_events_completed)
	if int32(q.notified-word(&q.c().comp_events_completed).Load()) > 0 {
		return errUnacknowledged
	}
	return err
}

const timestamps = C.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | C.IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK

func (dev *openDevice) checkCQAttributes(attr *C.struct_ibv_cq_init_attr_ex) error {
	switch {
	case attr.comp_mask&^(C.IBV_CQ_INIT_ATTR_MASK_FLAGS|C.IBV_CQ_INIT_ATTR_MASK_PD) != 0:
		return errs.Invalid("unknown completion queue attributes %#x", attr.comp_mask)
	case attr.comp_vector >= C.SV_COMP_VECTORS:
		return errs.Invalid("there is no completion vector %d", int32(attr.comp_vector))
	case attr.comp_mask&C.IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 && attr.flags&^C.IBV_CREATE_CQ_ATTR_SINGLE_THREADED != 0:
		return unsupported("completion queues that ignore overruns")
	case attr.wc_flags&^(C.IBV_WC_STANDARD_FLAGS|timestamps) != 0:
		return unsupported("VLANs, flow tags or tag matching")
	case attr.wc_flags&timestamps != 0 && !dev.caps.Timestamps:
		return dev.caps.Missing(syscall.EOPNOTSUPP, "timestamps")
	}
	return nil
}

//export sv_create_cq
func sv_create_cq(result **C.struct_sv_cq, c *C.struct_ibv_context, attr *C.struct_ibv_cq_init_attr_ex, extended C.bool) C.int {
	return withContext(c, func(context *verbsContext) (err error) {
		if caps := context.dev.caps; bool(extended) && caps.Behavior.NoExtendedCQs {
			return caps.Missing(syscall.EOPNOTSUPP, "ibv_create_cq_ex")
		}
		if err := context.dev.checkCQAttributes(attr); err != nil {
			return err
		}
		q := &completionQueue{eventSource: eventSource{object: object{context: context}}}
		if q.channel, err = findOptionalOn[*completionChannel](context.dev, attr.channel); err != nil {
			return err
		}
		if attr.comp_mask&C.IBV_CQ_INIT_ATTR_MASK_PD != 0 {
			if q.pd, err = findOn[*domain](context.dev, attr.parent_domain); err != nil || q.pd.pd == nil {
				return errs.Invalid("the completion queue's domain must be a parent domain")
			}
		}
		if q.cq, err = context.dev.nic.CreateCQ(int(attr.cqe)); err != nil {
			return err
		}
		q.cq.Owner = q
		q.timestamped = attr.wc_flags&timestamps != 0
		if q.channel != nil {
			attr.channel.refcnt++
			q.channel.queues = append(q.channel.queues, q)
			q.cq.OnNotify = q.raiseEvent
		}
		cq := register[C.struct_sv_cq](q)
		cq.ex.sv_base = C.struct_ibv_cq{context: c, channel: attr.channel, cq_context: attr.cq_context, handle: newHandle(), cqe: C.int(q.cq.Depth())}
		cq.epoch = C.uint64_t(time.Now().Add(-context.dev.First().Now()).UnixNano())
		q.setHandle(&cq.handle, unsafe.Pointer(q))
		*result = cq
		return nil
	})
}

//export sv_ibv_resize_cq
func sv_ibv_resize_cq(c *C.struct_ibv_cq, depth C.int) C.int {
	return with(c, func(q *completionQueue) error {
		err := q.cq.Resize(int(depth))
		c.cqe = C.int(q.cq.Depth())
		return err
	})
}

//export sv_destroy_cq
func sv_destroy_cq(c *C.struct_ibv_cq) C.int { return destroyEntry[*completionQueue](c) }

// packetType is what a ConnectX puts in a RoCE datagram's service level. UCX reads the GRH by it.
func packetType(done *transport.Completion) C.uint8_t {
	const ipv6, ipv4 = 1, 2
	if done.IPv6 {
		return ipv6
	}
	return ipv4
}

// describeError fills in the fields that the device's provider does for an error completion.
func (dev *openDevice) describeError(wc *C.struct_ibv_wc, done *transport.Completion) {
	switch dev.caps.Behavior.ErrorCompletions {
	case verbs.FieldsWithOpcode:
		*wc = C.struct_ibv_wc{opcode: C.uint32_t(done.Kind)}
	case verbs.FieldsZeroed:
		*wc = C.struct_ibv_wc{}
	case verbs.FieldsJunk:
		// The bit that marks a receive is wrong too, since programs test it alone.
		const junk = 0x5a5a5a5a
		opcode := junk | ^C.uint32_t(done.Kind)&C.uint32_t(verbs.CompletedReceive)
		*wc = C.struct_ibv_wc{opcode: opcode, byte_len: junk, imm_data: junk, src_qp: junk}
	}
	wc.wr_id = C.uint64_t(done.ID)
	wc.status = C.uint32_t(done.Status)
	wc.qp_num = C.uint32_t(done.QP)
	wc.vendor_err = 0
	wc.wc_flags = 0
}

// sv_poll_cq takes up to *count completions, and says how many it took. times may be null.
//
//export sv_poll_cq
func sv_poll_cq(c *C.struct_sv_cq, count *C.int, completions *C.struct_ibv_wc, times *C.uint64_t) (result C.int) {
	q := (*completionQueue)(c.handle.self)
	cq, shard := q.cq, q.dev().BeginPoll(&q.home, q.cq)
	if shard == nil {
		if checker != nil {
			checker.PolledNothing(cq)
		}
		*count = 0
		return 0
	}
	if cq.Len() == 0 {
		result = errno(cq.Err())
	}
	*count = min(*count, C.int(cq.Len()))
	list := unsafe.Slice(completions, *count)
	for i := range list {
		done := cq.Pop()
		if done.Flags&verbs.WithImmediate != 0 {
			done.Immediate = swap32(done.Immediate)
		}
		if done.Status == verbs.Success {
			list[i] = C.struct_ibv_wc{
				wr_id: C.uint64_t(done.ID), opcode: C.uint32_t(done.Kind),
				byte_len: C.uint32_t(done.Length), imm_data: C.uint32_t(done.Immediate),
				qp_num: C.uint32_t(done.QP), src_qp: C.uint32_t(done.SourceQP), wc_flags: C.uint32_t(done.Flags),
			}
		} else {
			q.dev().describeError(&list[i], done)
		}
		if done.Flags&verbs.WithGRH != 0 {
			list[i].sl = packetType(done)
		}
		if times != nil {
			unsafe.Slice(times, len(list))[i] = C.uint64_t(done.Time)
		}
	}
	shard.UnlockQuietly()
	return result
}
