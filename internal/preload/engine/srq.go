package main

// #include "boundary.h"
import "C"

import (
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

type sharedQueue struct {
	eventSource
	srq  *transport.SRQ
	home device.QueueAffinity
}

func (s *sharedQueue) release() error {
	if err := s.srq.Destroy(); err != nil {
		return err
	}
	return s.endEvents(&(*C.struct_ibv_srq)(s.memory).events_completed)
}

func (s *sharedQueue) attributes() C.struct_ibv_srq_attr {
	depth, sges, limit := s.srq.Query()
	return C.struct_ibv_srq_attr{max_wr: C.uint32_t(depth), max_sge: C.uint32_t(sges), srq_limit: C.uint32_t(limit)}
}

//export sv_ibv_create_srq
func sv_ibv_create_srq(result **C.struct_ibv_srq, pd *C.struct_ibv_pd, made *C.struct_ibv_srq_init_attr) C.int {
	return with(pd, func(d *domain) error {
		if made == nil {
			return errNull
		}
		srq, err := d.dev().nic.CreateSRQ(d.keys, int(made.attr.max_wr), int(made.attr.max_sge))
		if err == nil {
			*result = d.adoptSRQ(srq, made)
		}
		return err
	})
}

// adoptSRQ gives a new queue its C half, and tells the program what it was granted.
func (d *domain) adoptSRQ(srq *transport.SRQ, made *C.struct_ibv_srq_init_attr) *C.struct_ibv_srq {
	s := &sharedQueue{eventSource: eventSource{object: d.child()}, srq: srq}
	if srq.Offload != nil || srq.Number() != 0 {
		d.dev().KeepOnFirst(&s.home) // Its offload, or its XRC domain, runs there.
	}
	c := register[C.struct_sv_srq](s)
	c.srq = C.struct_ibv_srq{context: d.c().context, srq_context: made.srq_context, pd: d.c(), handle: newHandle()}
	s.setHandle(&c.handle, unsafe.Pointer(s))
	granted := s.attributes()
	srq.Owner = s
	made.attr.max_wr = granted.max_wr
	made.attr.max_sge = granted.max_sge
	return &c.srq
}

//export sv_ibv_modify_srq
func sv_ibv_modify_srq(c *C.struct_ibv_srq, attr *C.struct_ibv_srq_attr, mask C.int) C.int {
	return with(c, func(s *sharedQueue) error {
		resize, limit := mask&C.IBV_SRQ_MAX_WR != 0, mask&C.IBV_SRQ_LIMIT != 0
		switch {
		case attr == nil || mask&^(C.IBV_SRQ_MAX_WR|C.IBV_SRQ_LIMIT) != 0:
			return errs.Invalid("changing an SRQ needs attributes, with no unknown bit in their mask")
		case resize && limit && attr.srq_limit > attr.max_wr:
			return errs.Invalid("a limit of %d lies outside a depth of %d", attr.srq_limit, attr.max_wr)
		case resize:
			if err := s.srq.Resize(int(attr.max_wr)); err != nil {
				return err
			}
		}
		if limit {
			return s.srq.SetLimit(int(attr.srq_limit))
		}
		return nil
	})
}

//export sv_ibv_query_srq
func sv_ibv_query_srq(c *C.struct_ibv_srq, attr *C.struct_ibv_srq_attr) C.int {
	return with(c, func(s *sharedQueue) error {
		if attr == nil {
			return errNull
		}
		*attr = s.attributes()
		return nil
	})
}

//export sv_ibv_destroy_srq
func sv_ibv_destroy_srq(c *C.struct_ibv_srq) C.int { return destroyEntry[*sharedQueue](c) }

//export sv_post_srq_recv
func sv_post_srq_recv(c *C.struct_sv_srq, wr *C.struct_ibv_recv_wr, bad **C.struct_ibv_recv_wr) (result C.int) {
	s := (*sharedQueue)(c.handle.self)
	shard := s.dev().LockQueue(&s.home)
	result = postReceives(wr, bad, s.srq.Post)
	shard.Unlock()
	return result
}
