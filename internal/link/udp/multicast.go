package udp

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// maxGroups bounds the descriptors spent on multicast. Each group has a socket, since one bound
// to every address would take the port from other users.
const maxGroups = 256

// Join starts the delivery of a group's packets, this link's own among them. Joins aren't counted:
// one Leave undoes any number.
func (l *Link) Join(group netip.Addr) error {
	group = group.Unmap().WithZone("")
	if _, joined := l.groups[group]; joined {
		return nil
	}
	e := l.endpointLike(group)
	if !group.IsMulticast() || e == nil {
		return errs.Invalid("%v is not a multicast address of an IP version that the device has sockets for", group)
	}
	if len(l.groups) == maxGroups {
		return errs.New(unix.ENOMEM, "the device has joined %d multicast groups, which is the limit", maxGroups)
	}
	fd, err := e.Socket()
	if err == nil {
		err = e.subscribe(fd, group)
	}
	if err != nil {
		fds.Close(fd)
		return fmt.Errorf("joining %v on %s: %w", group, l.addresses.Load().Interface, err)
	}
	l.groups[group] = fd
	return nil
}

func (e *endpoint) subscribe(fd int, group netip.Addr) error {
	if err := errors.Join(configure(fd, setting{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}), e.prepareToReceive(fd, true)); err != nil {
		return err
	}
	if err := unix.Bind(fd, reuseport.Endpoint{AddrPort: netip.AddrPortFrom(group, e.Port()), Interface: e.Interface}.Sockaddr()); err != nil {
		return err
	}
	// MULTICAST_ALL would add what others have joined on other interfaces; old kernels lack it.
	var err error
	if group.Is4() {
		_ = configure(fd, setting{unix.SOL_IP, unix.IP_MULTICAST_ALL, 0})
		err = unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(e.Interface)})
	} else {
		_ = configure(fd, setting{unix.SOL_IPV6, unix.IPV6_MULTICAST_ALL, 0})
		err = unix.SetsockoptIPv6Mreq(fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(e.Interface)})
	}
	if err != nil {
		return err
	}
	return e.link.poll(fd)
}

// Leave undoes Join.
func (l *Link) Leave(group netip.Addr) {
	group = group.Unmap().WithZone("")
	if fd, joined := l.groups[group]; joined {
		_ = l.unpoll(fd) // It is in the set.
		fds.Close(fd)
		delete(l.groups, group)
	}
}
