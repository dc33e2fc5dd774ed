package main

// #include "boundary.h"
import "C"

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device/monitor"
)

// listObjects is the device's ListObjects. A resource's number is its handle.
func (dev *openDevice) listObjects(all []monitor.Resource) []monitor.Resource {
	contexts := map[*verbsContext]uint32{}
	for _, context := range dev.contexts {
		contexts[context] = uint32(context.c.async_fd) // It has no handle, and this too is its alone.
		all = append(all, monitor.Resource{Kind: monitor.KindContext, Number: contexts[context]})
	}
	users, domainOfQP := dev.countUsers()
	for i, r := range all {
		if r.Kind == monitor.KindQP {
			all[i].PD = domainOfQP[r.Number]
		}
	}
	for _, r := range objects {
		o := r.base()
		if o.context == nil || o.dev() != dev {
			continue
		}
		switch r := r.(type) {
		case *domain:
			if r.pd == nil {
				all = append(all, monitor.Resource{Kind: monitor.KindPD, Number: r.number(), Context: contexts[o.context], Users: users[o.memory]})
			}
		case *completionQueue:
			all = append(all, monitor.Resource{
				Kind: monitor.KindCQ, Number: uint32(r.c().handle), Context: contexts[o.context], Size: uint64(r.cq.Depth()), Users: users[o.memory],
			})
		case *region:
			handle := (*C.struct_ibv_mr)(o.memory).handle
			all = append(all, monitor.Resource{Kind: monitor.KindMR, Number: uint32(handle), PD: o.pd.number(), Size: r.key.Spec().Length})
		case *sharedQueue:
			handle := (*C.struct_ibv_srq)(o.memory).handle
			// Type 0 is a plain SRQ and type 1 an XRC one.
			all = append(all, monitor.Resource{Kind: monitor.KindSRQ, Number: uint32(handle), PD: o.pd.number(), Type: uint8(bit(r.srq.Number() != 0))})
		}
	}
	slices.SortStableFunc(all, func(a, b monitor.Resource) int { return cmp.Compare(a.Number, b.Number) })
	return all
}

// number is the same for a parent domain and the domain that it stands for.
func (d *domain) number() uint32 { return uint32(d.c().handle) }

// countUsers returns how many objects use each domain and CQ, by its C half, and each QP's domain.
func (dev *openDevice) countUsers() (users map[unsafe.Pointer]uint64, domainOfQP map[uint32]uint32) {
	users = map[unsafe.Pointer]uint64{}
	domainOfQP = map[uint32]uint32{}
	for _, r := range objects {
		pd := r.base().pd
		if pd == nil || pd.dev() != dev {
			continue
		}
		users[pd.memory]++
		if q, isQP := r.(*queuePair); isQP {
			domainOfQP[uint32(q.qp.Number())] = pd.number()
			users[unsafe.Pointer(q.c.ex.qp_base.send_cq)]++
			users[unsafe.Pointer(q.c.ex.qp_base.recv_cq)]++
		}
	}
	return users, domainOfQP
}
