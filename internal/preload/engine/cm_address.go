package main

// #include "boundary.h"
import "C"

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

func readSockaddr(c *C.struct_sockaddr) (netip.AddrPort, error) {
	if c == nil {
		return netip.AddrPort{}, errNull
	}
	v4, v6 := as[unix.RawSockaddrInet4](c), as[unix.RawSockaddrInet6](c)
	port := binary.BigEndian.Uint16(as[[2]byte](&v4.Port)[:])
	switch c.sa_family {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), port), nil
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16(v6.Addr), port), nil
	}
	return netip.AddrPort{}, errs.New(syscall.EAFNOSUPPORT, "address family %d is neither IPv4 nor IPv6", c.sa_family)
}

func writeSockaddr(c *C.struct_sockaddr_storage, from netip.AddrPort) {
	*c = C.struct_sockaddr_storage{}
	v4, v6 := as[unix.RawSockaddrInet4](c), as[unix.RawSockaddrInet6](c)
	binary.BigEndian.PutUint16(as[[2]byte](&v4.Port)[:], from.Port())
	if from.Addr().Is4() {
		v4.Family = unix.AF_INET
		v4.Addr = from.Addr().As4()
	} else {
		v6.Family = unix.AF_INET6
		v6.Addr = from.Addr().As16()
	}
}

// useDevice shows the program that the ID is on the device.
func (e *cmID) useDevice() error {
	context, err := adoptContext(e.dev.c.cm_context)
	if err == nil && (e.dev.cmDomain == nil || objects[e.dev.cmDomain.memory] != e.dev.cmDomain) {
		e.dev.cmDomain, err = newOwnDomain(context)
	}
	if err != nil {
		return err
	}
	id := &e.c.id
	id.verbs = context.c
	id.port_num = 1
	id.pd = e.dev.cmDomain.c()
	id.route.addr.addr.sgid = e.dev.addr().As16()
	id.route.addr.addr.pkey = wire.DefaultPKey
	return nil
}

func (e *cmID) showLocal(addr netip.Addr) {
	e.local = addr
	writeSockaddr(&e.c.id.route.addr.src_storage, netip.AddrPortFrom(addr, e.id.Local().Port()))
}

func (e *cmID) bind(sockaddr *C.struct_sockaddr) error {
	addr, err := readSockaddr(sockaddr)
	if err != nil {
		return err
	}
	if err := warnOnce(hostaddr.CheckLocal(e.dev.addr(), addr.Addr())); err != nil {
		return err
	}
	if err := e.id.Bind(addr.Port()); err != nil {
		return err
	}
	e.showLocal(addr.Addr())
	if addr.Addr().IsUnspecified() {
		return nil
	}
	return e.useDevice()
}

//export sv_rdma_bind_addr
func sv_rdma_bind_addr(c *C.struct_rdma_cm_id, sockaddr *C.struct_sockaddr) C.int {
	return with(c, func(e *cmID) error { return e.bind(sockaddr) })
}

//export sv_rdma_listen
func sv_rdma_listen(c *C.struct_rdma_cm_id, _ C.int) C.int {
	return with(c, func(e *cmID) error {
		// Linux holds back requests beyond the backlog for the peer to repeat, where the manager
		// would reject them. Its own limit is the nearer match.
		if err := e.id.Listen(cm.MaxHalfOpen); err != nil {
			return err
		}
		if !e.local.IsValid() {
			e.showLocal(netip.IPv4Unspecified())
		}
		return nil
	})
}

//export sv_resolve_addr
func sv_resolve_addr(c *C.struct_rdma_cm_id, source, sockaddr *C.struct_sockaddr) C.int {
	return with(c, func(e *cmID) error {
		dest, err := readSockaddr(sockaddr)
		if err != nil || e.dest.IsValid() {
			return errs.Invalid("resolving needs an IP address, and an ID that has no destination yet")
		}
		if source != nil && source.sa_family != unix.AF_UNSPEC && !e.local.IsValid() {
			if err := e.bind(source); err != nil {
				return err
			}
		}
		route, err := hostaddr.RouteTo(e.dev.addr(), dest.Addr())
		if warnOnce(err) != nil {
			e.report(&cmEvent{kind: C.RDMA_CM_EVENT_ADDR_ERROR, status: -C.int(errs.Errno(err))})
			return nil
		}
		if err := e.id.Resolve(netip.AddrPortFrom(route.To, dest.Port())); err != nil {
			return err
		}
		if err := e.useDevice(); err != nil {
			return err
		}
		e.dest = e.id.Remote()
		e.fallback = route.Fallback
		e.showLocal(route.ShownSource)
		writeSockaddr(&c.route.addr.dst_storage, netip.AddrPortFrom(route.ShownDest, dest.Port()))
		c.route.addr.addr.dgid = route.To.As16()
		e.report(&cmEvent{kind: C.RDMA_CM_EVENT_ADDR_RESOLVED})
		return nil
	})
}

func (e *cmID) showRoute(mtu int) {
	const exactly, rate100Gbps, lifetime = 2, 16, 16
	route := &e.c.id.route
	route.addr.addr.dgid = e.dest.Addr().As16()
	e.c.path = C.struct_ibv_sa_path_rec{
		dgid: route.addr.addr.dgid, sgid: e.dev.addr().As16(), hop_limit: cm.DefaultHopLimit, traffic_class: C.uint8_t(e.trafficClass),
		reversible: 1, numb_path: 1, pkey: wire.DefaultPKey, mtu_selector: exactly, mtu: C.uint8_t(mtuCode(mtu)),
		rate_selector: exactly, rate: rate100Gbps, packet_life_time_selector: exactly, packet_life_time: lifetime,
	}
	route.path_rec = &e.c.path
	route.num_paths = 1
}

//export sv_resolve_route
func sv_resolve_route(c *C.struct_rdma_cm_id) C.int {
	return with(c, func(e *cmID) error {
		if !e.dest.IsValid() || c.route.num_paths > 0 {
			return errs.Invalid("a route is resolved once, after the address")
		}
		e.showRoute(e.dev.nic.MTU())
		e.report(&cmEvent{kind: C.RDMA_CM_EVENT_ROUTE_RESOLVED})
		return nil
	})
}
