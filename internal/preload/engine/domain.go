package main

// #include "boundary.h"
import "C"

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// domain is a protection domain, or a parent domain, whose object.pd is the one that it stands for.
type domain struct {
	object
	keys    *mr.PD
	spread  *device.PDAffinity
	thread  *threadDomain
	parents int
}

func (d *domain) c() *C.struct_ibv_pd { return (*C.struct_ibv_pd)(d.memory) }

// child starts an object in the domain.
func (d *domain) child() object { return object{context: d.context, pd: d} }

func (d *domain) release() error {
	if d.pd == nil {
		if d.parents > 0 {
			return errs.New(syscall.EBUSY, "the protection domain still has parent domains (%d open)", d.parents)
		}
		return d.keys.Free()
	}
	for _, r := range objects {
		if r.base().pd == d {
			return errs.New(syscall.EBUSY, "the parent domain is still in use")
		}
	}
	d.pd.parents--
	if d.thread != nil {
		d.thread.parents--
	}
	return nil
}

func newDomain(context *verbsContext) (*domain, error) {
	keys, err := context.dev.nic.Keys.NewPD()
	if err != nil {
		return nil, err
	}
	d := &domain{object: object{context: context}, keys: keys, spread: new(device.PDAffinity)}
	register[C.struct_sv_pd](d).pd = C.struct_ibv_pd{context: context.c, handle: newHandle()}
	return d, nil
}

//export sv_ibv_alloc_pd
func sv_ibv_alloc_pd(result **C.struct_ibv_pd, c *C.struct_ibv_context) C.int {
	return withContext(c, func(context *verbsContext) error {
		d, err := newDomain(context)
		if err == nil {
			*result = d.c()
		}
		return err
	})
}

//export sv_ibv_dealloc_pd
func sv_ibv_dealloc_pd(c *C.struct_ibv_pd) C.int { return destroyEntry[*domain](c) }

//export sv_alloc_parent_domain
func sv_alloc_parent_domain(result **C.struct_ibv_pd, _ *C.struct_ibv_context, attr *C.struct_ibv_parent_domain_init_attr) C.int {
	// Allowing unprotected memory matters only in a confidential guest, as on mlx5.
	const known = C.IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | C.IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
		C.IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC
	return with(attr.pd, func(inner *domain) error {
		thread, err := findOptional[*threadDomain](attr.td)
		caps := inner.dev().caps
		allocators := attr.comp_mask&C.IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS != 0
		switch {
		case err != nil:
			return err
		case attr.comp_mask&^known != 0:
			return errs.Invalid("unknown parent domain attributes %#x", attr.comp_mask)
		case caps.Behavior.NoParentDomains:
			return caps.Missing(syscall.EOPNOTSUPP, "parent domains")
		case allocators && caps.Behavior.NoAllocators:
			return caps.Missing(syscall.EOPNOTSUPP, "allocators in parent domains")
		case inner.pd != nil:
			return errs.Invalid("a parent domain can't stand for another")
		case allocators && (attr.alloc == nil || attr.free == nil):
			return errNull
		}
		d := &domain{object: inner.child(), keys: inner.keys, spread: inner.spread, thread: thread}
		c := register[C.struct_sv_pd](d)
		c.pd = *inner.c()
		if allocators {
			c.parent.alloc = attr.alloc
			c.parent.free = attr.free
		}
		if attr.comp_mask&C.IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT != 0 {
			c.parent.pd_context = attr.pd_context
		}
		inner.parents++
		if thread != nil {
			thread.parents++
		}
		*result = d.c()
		return nil
	})
}

// threadDomain is the program's promise that one thread uses its objects. Nothing depends on it.
type threadDomain struct {
	object
	parents int
}

func (t *threadDomain) release() error {
	if t.parents > 0 {
		return errs.New(syscall.EBUSY, "the thread domain still has parent domains (%d open)", t.parents)
	}
	return nil
}

//export sv_alloc_td
func sv_alloc_td(result **C.struct_ibv_td, c *C.struct_ibv_context, attr *C.struct_ibv_td_init_attr) C.int {
	return withContext(c, func(context *verbsContext) error {
		if caps := context.dev.caps; caps.Behavior.NoThreadDomains {
			return caps.Missing(syscall.EOPNOTSUPP, "thread domains")
		}
		if attr == nil || attr.comp_mask != 0 {
			return errs.Invalid("a thread domain needs attributes, with a mask of 0")
		}
		*result = register[C.struct_ibv_td](&threadDomain{object: object{context: context}})
		(*result).context = c
		return nil
	})
}

//export sv_dealloc_td
func sv_dealloc_td(c *C.struct_ibv_td) C.int { return destroyEntry[*threadDomain](c) }
