package netdev

import (
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Source returns the address that the routing table picks for reaching another. It sends nothing.
func (h Host) Source(dest netip.Addr) (netip.Addr, error) {
	socket, err := h.routedSocket(dest)
	if err != nil {
		return netip.Addr{}, err
	}
	defer fds.Close(socket)
	local, err := LocalAddr(socket)
	return local.Addr(), err
}

// RouteMTU returns the MTU that the routing table has for an address. It sends nothing.
func (h Host) RouteMTU(dest netip.Addr) (int, error) {
	socket, err := h.routedSocket(dest)
	if err != nil {
		return 0, err
	}
	defer fds.Close(socket)
	if dest.Is4() {
		return unix.GetsockoptInt(socket, unix.SOL_IP, unix.IP_MTU)
	}
	return unix.GetsockoptInt(socket, unix.SOL_IPV6, unix.IPV6_MTU)
}

// routedSocket returns a UDP socket that is connected to an address.
func (h Host) routedSocket(dest netip.Addr) (int, error) {
	const anyPort = 9
	family, to := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: dest.As16(), Port: anyPort, ZoneId: h.zoneIndex(dest)})
	if dest.Is4() {
		family = unix.AF_INET
		to = &unix.SockaddrInet4{Addr: dest.As4(), Port: anyPort}
	}
	socket, err := fds.Socket(family, unix.SOCK_DGRAM, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Connect(socket, to); err != nil {
		fds.Close(socket)
		return -1, err
	}
	return socket, nil
}

func (h Host) zoneIndex(addr netip.Addr) uint32 {
	if named := h.Named(addr.Zone()); named != nil {
		return uint32(named.Index)
	}
	index, _ := strconv.ParseUint(addr.Zone(), 10, 32) // The kernel refuses 0 where it needs an index.
	return uint32(index)
}

// LocalAddr returns what an IP socket is bound to.
func LocalAddr(socket int) (netip.AddrPort, error) {
	name, err := unix.Getsockname(socket)
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port)), nil
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(name.Addr), uint16(name.Port)), nil
	}
	return netip.AddrPort{}, err
}
