package main

// #include "boundary.h"
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net/netip"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/fault"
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
		addr := netip.AddrFrom16(v6.Addr)
		if addr.IsLinkLocalUnicast() && !addr.Is4In6() {
			if v6.Scope_id == 0 { // Linux's cma_check_linklocal
				return netip.AddrPort{}, errs.Invalid("the link-local address %v needs its interface in sin6_scope_id", addr)
			}
			addr = addr.WithZone(strconv.Itoa(int(v6.Scope_id)))
		}
		return netip.AddrPortFrom(addr, port), nil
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

// advise prints an error that --addr would cure, and passes any error on. Only a destination earns that:
// libraries bind to each of the host's addresses just to see which have a device.
func advise(err error) error {
	if errors.Is(err, device.ErrNeedsAddr) {
		return warnOnce(err)
	}
	return err
}

// showAddresses shows the program the ID's addresses, and its device if it has one.
func (id *cmID) showAddresses() error {
	c, local, remote := &id.c.id, id.inner.Local(), id.inner.Remote()
	writeSockaddr(&c.route.addr.src_storage, local)
	if remote.IsValid() {
		writeSockaddr(&c.route.addr.dst_storage, remote)
	}
	dev := id.device()
	if dev == nil {
		return nil
	}
	pd, err := dev.defaultDomain()
	if err != nil {
		return err
	}
	c.verbs = pd.context.c
	c.port_num = 1
	c.pd = cmp.Or(c.pd, pd.c())
	c.route.addr.addr.pkey = wire.DefaultPKey
	id.showGIDs()
	for _, end := range []*C.struct_sockaddr_storage{&c.route.addr.src_storage, &c.route.addr.dst_storage} {
		v6 := as[unix.RawSockaddrInet6](end)
		if owner := dev.port.Interface(id.sourceGID()); owner != nil && v6.Family == unix.AF_INET6 && netip.AddrFrom16(v6.Addr).IsLinkLocalUnicast() {
			v6.Scope_id = uint32(owner.Index)
		}
	}
	return nil
}

// defaultDomain returns the protection domain of the IDs that are given none.
func (dev *openDevice) defaultDomain() (*domain, error) {
	context, err := adoptContext(dev.c.cm_context)
	if err != nil {
		return nil, err
	}
	// The program may have freed it.
	if dev.cmDomain == nil || objects[dev.cmDomain.memory] != dev.cmDomain {
		dev.cmDomain, err = newOwnDomain(context)
	}
	return dev.cmDomain, err
}

// sourceGID returns the address that an ID on a device sends from.
func (id *cmID) sourceGID() netip.Addr {
	port, bound := id.inner.Shard().Port, id.inner.Local().Addr()
	if source := id.inner.Path().Source; source.IsValid() {
		return source
	}
	if port.Index(bound) >= 0 {
		return bound.Unmap().WithZone("")
	}
	return port.Addr()
}

func (id *cmID) showGIDs() {
	gids := &id.c.id.route.addr.addr
	gids.sgid = id.sourceGID().As16()
	gids.dgid = id.inner.Path().Dest.As16()
}

func (id *cmID) bind(sockaddr *C.struct_sockaddr) error {
	addr, err := readSockaddr(sockaddr)
	if err != nil {
		return err
	}
	if err := id.inner.Bind(addr); err != nil {
		return err
	}
	return id.showAddresses()
}

//export sv_rdma_bind_addr
func sv_rdma_bind_addr(c *C.struct_rdma_cm_id, sockaddr *C.struct_sockaddr) C.int {
	return with(c, func(id *cmID) error { return id.bind(sockaddr) })
}

// sv_rdma_listen ignores the backlog. Linux holds back requests beyond it for the peer to repeat, where
// the connection manager would reject them, so that one's own limit is the nearer match.
//
//export sv_rdma_listen
func sv_rdma_listen(c *C.struct_rdma_cm_id, _ C.int) C.int {
	return with(c, func(id *cmID) error {
		if err := id.inner.Listen(); err != nil {
			return err
		}
		return id.showAddresses()
	})
}

//export sv_resolve_addr
func sv_resolve_addr(c *C.struct_rdma_cm_id, source, sockaddr *C.struct_sockaddr) C.int {
	return with(c, func(id *cmID) error {
		dest, err := readSockaddr(sockaddr)
		if err != nil {
			return errs.Invalid("can't resolve the destination: %v", err)
		}
		if source != nil && source.sa_family != unix.AF_UNSPEC && !id.inner.Local().IsValid() {
			if err := id.bind(source); err != nil {
				return err
			}
		}
		if takeInjectedEvent(fault.EventAddrError) {
			id.report(&cmEvent{kind: C.RDMA_CM_EVENT_ADDR_ERROR, status: -C.int(unix.ETIMEDOUT)})
			return nil
		}
		err = id.inner.Resolve(netip.Addr{}, dest)
		if errors.As(err, new(cma.RouteError)) {
			id.report(&cmEvent{kind: C.RDMA_CM_EVENT_ADDR_ERROR, status: -errno(advise(err))})
			return nil
		}
		if err == nil {
			err = id.showAddresses()
		}
		if err == nil {
			id.report(&cmEvent{kind: C.RDMA_CM_EVENT_ADDR_RESOLVED})
		}
		return err
	})
}

func (id *cmID) showRoute(mtu int) {
	const exactly, rate100Gbps, lifetime = 2, 16, 16
	id.showGIDs()
	route := &id.c.id.route
	id.c.path = C.struct_ibv_sa_path_rec{
		dgid: route.addr.addr.dgid, sgid: route.addr.addr.sgid, hop_limit: cm.DefaultHopLimit, traffic_class: C.uint8_t(id.trafficClass),
		reversible: 1, numb_path: 1, pkey: wire.DefaultPKey, mtu_selector: exactly, mtu: C.uint8_t(mtuCode(mtu)),
		rate_selector: exactly, rate: rate100Gbps, packet_life_time_selector: exactly, packet_life_time: lifetime,
	}
	route.path_rec = &id.c.path
	route.num_paths = 1
}

//export sv_resolve_route
func sv_resolve_route(c *C.struct_rdma_cm_id) C.int {
	return with(c, func(id *cmID) error {
		if !id.inner.Remote().IsValid() || c.route.num_paths > 0 {
			return errs.Invalid("a route is resolved once, after the address")
		}
		if takeInjectedEvent(fault.EventRouteError) {
			id.report(&cmEvent{kind: C.RDMA_CM_EVENT_ROUTE_ERROR, status: -C.int(unix.ETIMEDOUT)})
			return nil
		}
		id.showRoute(id.inner.Shard().NIC.MTU())
		id.report(&cmEvent{kind: C.RDMA_CM_EVENT_ROUTE_RESOLVED})
		return nil
	})
}
