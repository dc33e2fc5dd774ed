package main

// #include "boundary.h"
import "C"

import (
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

func routeAddress(route *C.struct_ibv_global_route) transport.Address {
	return transport.Address{GID: route.dgid, TrafficClass: uint8(route.traffic_class), HopLimit: uint8(route.hop_limit), SourceIndex: uint8(route.sgid_index)}
}

func addressAttributes(a transport.Address) C.struct_ibv_ah_attr {
	return C.struct_ibv_ah_attr{
		is_global: 1, port_num: 1,
		grh: C.struct_ibv_global_route{dgid: a.GID, sgid_index: C.uint8_t(a.SourceIndex), traffic_class: C.uint8_t(a.TrafficClass), hop_limit: C.uint8_t(a.HopLimit)},
	}
}

func (dev *openDevice) destination(attr *C.struct_ibv_ah_attr) (to transport.Address, err error) {
	if attr == nil || attr.is_global == 0 {
		return to, errs.Invalid("RoCE needs the peer's GID, with is_global set: give the program a GID index, such as 0")
	}
	if err := checkPort(uint32(attr.port_num)); err != nil {
		return to, err
	}
	if attr.grh.sgid_index >= device.GIDTableSize {
		return to, errs.Invalid("GID index %d lies outside the table of %d", attr.grh.sgid_index, device.GIDTableSize)
	}
	to = routeAddress(&attr.grh)
	// As in Linux's ib_resolve_unicast_gid_dmac, the route's hop limit replaces the program's.
	if !to.IP().IsMulticast() {
		to.HopLimit = 0
	}
	return to, nil
}

type addressHandle struct{ object }

func (h *addressHandle) release() error {
	h.dev().nic.ReleaseAddress(h.pd.keys)
	return nil
}

//export sv_ibv_create_ah
func sv_ibv_create_ah(result **C.struct_ibv_ah, pd *C.struct_ibv_pd, attr *C.struct_ibv_ah_attr) C.int {
	return with(pd, func(d *domain) error {
		to, err := d.dev().destination(attr)
		if err != nil {
			return err
		}
		if err := d.dev().nic.HoldAddress(d.keys, to); err != nil {
			return err
		}
		c := register[C.struct_sv_ah](&addressHandle{d.child()})
		c.ah = C.struct_ibv_ah{context: pd.context, pd: pd, handle: newHandle()}
		c.route = addressAttributes(to).grh
		*result = &c.ah
		return nil
	})
}

//export sv_ibv_destroy_ah
func sv_ibv_destroy_ah(c *C.struct_ibv_ah) C.int { return destroyEntry[*addressHandle](c) }

//export sv_ibv_init_ah_from_wc
func sv_ibv_init_ah_from_wc(c *C.struct_ibv_context, port C.uint8_t, wc *C.struct_ibv_wc, grh unsafe.Pointer, attr *C.struct_ibv_ah_attr) C.int {
	return withDevice(c, func(dev *openDevice) error {
		if wc == nil || attr == nil || grh == nil || wc.wc_flags&C.IBV_WC_GRH == 0 {
			return errs.Invalid("the sender's address needs a datagram's completion and its GRH")
		}
		sender, own, trafficClass := wire.ParseGRH((*[wire.GRHSize]byte)(grh))
		index := dev.port.Index(own)
		if own.IsMulticast() {
			index = dev.port.Index(dev.port.OfFamily(own))
		}
		if index < 0 {
			return errs.New(syscall.ENOENT, "the GRH is of a datagram to %v, which is not in the device's GID table", own)
		}
		*attr = addressAttributes(transport.Address{GID: sender.As16(), SourceIndex: uint8(index), TrafficClass: trafficClass, HopLimit: 255})
		return checkPort(uint32(port))
	})
}

func (q *queuePair) attach(group netip.Addr) error {
	if err := q.qp.Attach(group); err != nil {
		return err
	}
	q.groups[group] = true
	return nil
}

func (q *queuePair) detach(group netip.Addr) error {
	delete(q.groups, group)
	return q.qp.Detach(group)
}

func (q *queuePair) leaveGroups() {
	for group := range q.groups {
		_ = q.detach(group) // it is attached
	}
}

func withGroup(c *C.struct_ibv_qp, gid *C.union_ibv_gid, change func(*queuePair, netip.Addr) error) C.int {
	return with(c, func(q *queuePair) error {
		if gid == nil {
			return errNull
		}
		return change(q, netip.AddrFrom16(*gid).Unmap())
	})
}

//export sv_ibv_attach_mcast
func sv_ibv_attach_mcast(c *C.struct_ibv_qp, gid *C.union_ibv_gid, _ C.uint16_t) C.int {
	return withGroup(c, gid, (*queuePair).attach)
}

//export sv_ibv_detach_mcast
func sv_ibv_detach_mcast(c *C.struct_ibv_qp, gid *C.union_ibv_gid, _ C.uint16_t) C.int {
	return withGroup(c, gid, (*queuePair).detach)
}
