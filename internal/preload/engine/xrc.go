package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/xrcd"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// xrcDomain is an ibv_xrcd. Its SRQs and receive QPs are all on the device's first shard.
type xrcDomain struct {
	object
	handle *xrcd.Handle
	home   device.QueueAffinity
}

func (x *xrcDomain) release() error { return x.handle.Close() }

//export sv_open_xrcd
func sv_open_xrcd(result **C.struct_ibv_xrcd, c *C.struct_ibv_context, attr *C.struct_ibv_xrcd_init_attr) C.int {
	return withContext(c, func(context *verbsContext) error {
		if attr == nil || attr.comp_mask != C.IBV_XRCD_INIT_ATTR_FD|C.IBV_XRCD_INIT_ATTR_OFLAGS {
			return errs.Invalid("an XRC domain needs attributes, with both a descriptor and flags in their mask")
		}
		handle, err := xrcd.Open(context.dev.First(), int(attr.fd), int(attr.oflags))
		if err != nil {
			return err
		}
		x := &xrcDomain{object: object{context: context}, handle: handle}
		context.dev.KeepOnFirst(&x.home)
		*result = register[C.struct_ibv_xrcd](x)
		(*result).context = c
		return nil
	})
}

//export sv_close_xrcd
func sv_close_xrcd(c *C.struct_ibv_xrcd) C.int { return destroyEntry[*xrcDomain](c) }

// sv_create_srq_ex makes an XRC SRQ. libibverbs' header sends most other kinds to ibv_create_srq.
//
//export sv_create_srq_ex
func sv_create_srq_ex(result **C.struct_ibv_srq, _ *C.struct_ibv_context, attr *C.struct_ibv_srq_init_attr_ex) C.int {
	const needed = C.IBV_SRQ_INIT_ATTR_TYPE | C.IBV_SRQ_INIT_ATTR_PD | C.IBV_SRQ_INIT_ATTR_XRCD | C.IBV_SRQ_INIT_ATTR_CQ
	switch {
	case attr.comp_mask&C.IBV_SRQ_INIT_ATTR_PD == 0:
		return errno(errs.Invalid("an SRQ needs a protection domain"))
	case attr.comp_mask&C.IBV_SRQ_INIT_ATTR_TYPE == 0 || attr.srq_type == C.IBV_SRQT_BASIC:
		return sv_ibv_create_srq(result, attr.pd, as[C.struct_ibv_srq_init_attr](attr))
	case attr.srq_type != C.IBV_SRQT_XRC:
		return errno(unsupported("tag matching"))
	case attr.comp_mask != needed:
		return errno(errs.Invalid("an XRC SRQ needs a protection domain, an XRC domain and a CQ, and nothing else"))
	}
	return with(attr.pd, func(d *domain) error {
		x, domainErr := findOn[*xrcDomain](d.dev(), attr.xrcd)
		cq, cqErr := findOn[*completionQueue](d.dev(), attr.cq)
		if err := errors.Join(domainErr, cqErr); err != nil {
			return err
		}
		return d.dev().Place([]*device.PDAffinity{d.spread}, []*device.QueueAffinity{&x.home, &cq.home}, func(*device.Shard) error {
			srq, err := x.handle.NewSRQ(d.keys, cq.cq, int(attr.attr.max_wr), int(attr.attr.max_sge))
			if err == nil {
				*result = d.adoptSRQ(srq, as[C.struct_ibv_srq_init_attr](attr))
			}
			return err
		})
	})
}

//export sv_get_srq_num
func sv_get_srq_num(c *C.struct_ibv_srq, number *C.uint32_t) C.int {
	return with(c, func(s *sharedQueue) error {
		if s.srq.Number() == 0 {
			return unsupported("numbers for SRQs outside XRC")
		}
		if number == nil {
			return errNull
		}
		*number = C.uint32_t(s.srq.Number())
		return nil
	})
}

// xrcTarget is an ibv_qp of type IBV_QPT_XRC_RECV, which this process or another has made. Its C half
// is a struct sv_qp that is never live, so nothing can be posted on it.
type xrcTarget struct {
	eventSource
	target *xrcd.Target
}

func (t *xrcTarget) c() *C.struct_ibv_qp { return (*C.struct_ibv_qp)(t.memory) }

func (t *xrcTarget) release() error {
	t.target.Close()
	return t.endEvents(&t.c().events_completed)
}

func (x *xrcDomain) newTarget() *xrcTarget {
	return &xrcTarget{eventSource: eventSource{object: object{context: x.context}}}
}

// raise keeps back an event that comes before the QP has its C half.
func (t *xrcTarget) raise(event verbs.EventType) {
	if t.memory != nil {
		t.context.events.push(asyncEvent{&t.eventSource, event})
	}
}

func (t *xrcTarget) adopt(target *xrcd.Target, state verbs.State, qpContext unsafe.Pointer) *C.struct_sv_qp {
	t.target = target
	c := register[C.struct_sv_qp](t)
	c.ex.qp_base = C.struct_ibv_qp{
		context: t.context.c, qp_context: qpContext, handle: newHandle(), qp_num: C.uint32_t(target.Number()),
		qp_type: C.IBV_QPT_XRC_RECV, state: C.int(state),
	}
	return c
}

//export sv_create_xrc_target
func sv_create_xrc_target(result **C.struct_sv_qp, attr *C.struct_ibv_qp_init_attr_ex) C.int {
	if attr.comp_mask&C.IBV_QP_INIT_ATTR_XRCD == 0 {
		return errno(errs.Invalid("an XRC receive QP needs an XRC domain"))
	}
	return with(attr.xrcd, func(x *xrcDomain) error {
		t := x.newTarget()
		target, err := x.handle.NewTarget(t.raise)
		if err == nil {
			attr.cap = C.struct_ibv_qp_cap{}
			*result = t.adopt(target, verbs.Reset, attr.qp_context)
		}
		return err
	})
}

// The calls below may wait for the process that made the QP, so they hold no lock meanwhile.

//export sv_open_qp
func sv_open_qp(result **C.struct_ibv_qp, _ *C.struct_ibv_context, attr *C.struct_ibv_qp_open_attr) C.int {
	const needed = C.IBV_QP_OPEN_ATTR_NUM | C.IBV_QP_OPEN_ATTR_XRCD | C.IBV_QP_OPEN_ATTR_TYPE
	if attr == nil || attr.comp_mask&^C.IBV_QP_OPEN_ATTR_CONTEXT != needed || attr.qp_type != C.IBV_QPT_XRC_RECV {
		return errno(errs.Invalid("opening a QP needs its number, its XRC domain and the type IBV_QPT_XRC_RECV"))
	}
	x := lookUp[*xrcDomain](attr.xrcd)
	if x == nil {
		return errno(errUnknown)
	}
	t := x.newTarget()
	target, err := x.handle.OpenTarget(wire.QPN(attr.qp_num), t.raise)
	if err != nil {
		return errno(err)
	}
	a, err := target.Query()
	return locked(func() error {
		if err != nil {
			target.Close()
			return err
		}
		*result = &t.adopt(target, a.State, nil).ex.qp_base
		if attr.comp_mask&C.IBV_QP_OPEN_ATTR_CONTEXT != 0 {
			(*result).qp_context = attr.qp_context
		}
		return nil
	})
}

// lookUp is find for a caller without the lock. It returns nil for an object of another kind.
func lookUp[R resource, T any](c *T) R {
	engineLock.Lock()
	defer engineLock.Unlock()
	r, _ := find[R](c)
	return r
}

func (t *xrcTarget) modify(attr *C.struct_ibv_qp_attr, mask verbs.Mask) error {
	a, err := t.dev().parseAttributes(attr, mask)
	if err != nil {
		return err
	}
	return t.showState(t.target.Modify(a, mask))
}

func (t *xrcTarget) showState(a transport.Attributes, err error) error {
	if err == nil {
		t.c().state = C.int(a.State)
	}
	return err
}

func (t *xrcTarget) query(attr *C.struct_ibv_qp_attr, made *C.struct_ibv_qp_init_attr) error {
	a, err := t.target.Query()
	if err != nil {
		return err
	}
	*attr = t.dev().qpAttributes(a)
	*made = C.struct_ibv_qp_init_attr{qp_context: t.c().qp_context, qp_type: C.IBV_QPT_XRC_RECV}
	return t.showState(a, nil)
}
