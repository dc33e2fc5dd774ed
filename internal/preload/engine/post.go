package main

// #include "boundary.h"
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

//export sv_post_send
func sv_post_send(c *C.struct_sv_qp, wr *C.struct_ibv_send_wr, bad **C.struct_ibv_send_wr) (result C.int) {
	q := (*queuePair)(c.handle.self)
	q.shard.Lock()
	for ; wr != nil; wr = wr.next {
		// An ibv_send_wr has no fields for the later opcodes.
		if err := q.post(wr, C.IBV_WR_SEND_WITH_INV, true); err != nil {
			*bad = wr
			result = errno(q.postSendError(err))
			break
		}
	}
	q.shard.UnlockAfterPost()
	return result
}

// postSendError gives ibv_post_send the provider's errno for a QP that can't send yet.
func (q *queuePair) postSendError(err error) error {
	if q.qp.State() < verbs.ReadyToSend && q.dev().caps.Behavior.EarlySendIsENOMEM {
		return errs.New(syscall.ENOMEM, "%v", err)
	}
	return err
}

// sv_post_built posts all that the ibv_wr calls have built from the first on, or none of it.
//
//export sv_post_built
func sv_post_built(c *C.struct_sv_qp, first C.uint32_t) (result C.int) {
	q, requests := (*queuePair)(c.handle.self), unsafe.Slice(c.builder.requests, c.builder.count)[first:]
	q.shard.Lock()
	for i := range requests {
		if err := q.post(&requests[i], C.IBV_WR_ATOMIC_WRITE, len(requests) == 1); err != nil {
			q.qp.Unpost(i)
			result = errno(err)
			break
		}
	}
	q.shard.UnlockAfterPost()
	return result
}

var errScatterList = errs.Invalid("the scatter list is null, or its length negative")

func scatterList(list *C.struct_ibv_sge, count C.int) ([]transport.SGE, error) {
	if count < 0 || count > 0 && list == nil {
		return nil, errScatterList
	}
	return unsafe.Slice(as[transport.SGE](list), count), nil
}

func (q *queuePair) post(wr *C.struct_ibv_send_wr, lastOpcode C.uint32_t, final bool) error {
	const knownFlags = verbs.Fence | verbs.Signaled | verbs.Solicited | verbs.Inline
	sges, err := scatterList(wr.sg_list, wr.num_sge)
	if err != nil {
		return err
	}
	if wr.opcode > lastOpcode {
		return errs.Invalid("ibv_post_send has no opcode %d", wr.opcode)
	}
	r := transport.WorkRequest{ID: uint64(wr.wr_id), Op: verbs.Op(wr.opcode), Flags: verbs.Flags(wr.send_flags) & knownFlags}
	if q.qp.Kind() == verbs.XRCSend {
		r.SRQ = wire.SRQN(wr.qp_type)
	}
	switch r.Op {
	case verbs.OpWrite, verbs.OpWriteImmediate, verbs.OpRead:
		to := as[C.struct_sv_wr_rdma](&wr.wr)
		r.Address = uint64(to.remote_addr)
		r.Key = wire.Key(to.rkey)
		r.Immediate = swap32(uint32(wr.imm_data))
	case verbs.OpSend, verbs.OpSendImmediate:
		r.Immediate = swap32(uint32(wr.imm_data))
		if q.qp.Kind() == verbs.UD {
			to := as[C.struct_sv_wr_ud](&wr.wr)
			if to.ah == nil {
				return errs.Invalid("a datagram needs an address handle")
			}
			if checker != nil {
				if err := errIfDestroyed(unsafe.Pointer(to.ah)); err != nil {
					return err
				}
			}
			r.Dest = routeAddress(&as[C.struct_sv_ah](to.ah).route)
			r.DestQP = wire.QPN(to.remote_qpn)
			r.QKey = uint32(to.remote_qkey)
		}
	case verbs.OpCompareSwap, verbs.OpFetchAdd:
		if caps := q.dev().caps; caps.Behavior.NoAtomicPosts {
			return caps.Missing(syscall.EINVAL, "posting atomics")
		}
		to := as[C.struct_sv_wr_atomic](&wr.wr)
		r.Address = uint64(to.remote_addr)
		r.Key = wire.Key(to.rkey)
		r.Operand = uint64(to.compare_add)
		if r.Op == verbs.OpCompareSwap {
			r.Compare = r.Operand
			r.Operand = uint64(to.swap)
		}
	case verbs.OpFlush:
		to := as[C.struct_sv_wr_flush](&wr.wr)
		r.Address = uint64(to.remote_addr)
		r.Key = wire.Key(to.rkey)
		r.Length = uint64(to.length)
		r.Placement = wire.Placement(to.placement)
		r.Selectivity = wire.Selectivity(to.selectivity)
	case verbs.OpAtomicWrite:
		to := as[C.struct_sv_wr_atomic_write](&wr.wr)
		r.Address = uint64(to.remote_addr)
		r.Key = wire.Key(to.rkey)
		r.Operand = uint64(to.value)
	case verbs.OpConfigure:
		return q.postKeyRequest(wr, r.Flags)
	case verbs.OpBind:
		bind := &wr.bind_mw
		if bind.mw == nil || bind.mw._type != C.IBV_MW_TYPE_2 {
			return errs.Invalid("a work request binds a type 2 window: use ibv_bind_mw for type 1")
		}
		describeBind(&r, retag(bind.mw.rkey, bind.rkey), &bind.bind_info)
	default:
		r.Immediate = uint32(wr.imm_data) // the key to invalidate
	}
	if final {
		return q.qp.PostFinal(&r, sges)
	}
	return q.qp.Post(&r, sges)
}
