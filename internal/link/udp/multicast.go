package udp

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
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
	if !group.IsMulticast() || group.Is4() != l.local.Addr().Is4() {
		return errs.Invalid("%v is not a multicast address of the same family as %v", group, l.local.Addr())
	}
	if len(l.groups) == maxGroups {
		return errs.New(unix.ENOMEM, "the device has joined %d multicast groups, which is the limit", maxGroups)
	}
	fd, err := l.endpoint(l.local).Socket()
	if err == nil {
		err = l.subscribe(fd, group)
	}
	if err != nil {
		fds.Close(fd)
		return fmt.Errorf("joining %v on %s: %w", group, l.device.name, err)
	}
	l.groups[group] = fd
	return nil
}

func (l *Link) subscribe(fd int, group netip.Addr) error {
	if err := errors.Join(configure(fd, setting{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}), l.prepareToReceive(fd)); err != nil {
		return err
	}
	if err := unix.Bind(fd, l.endpoint(netip.AddrPortFrom(group, l.local.Port())).Sockaddr()); err != nil {
		return err
	}
	// MULTICAST_ALL would add what others have joined on other interfaces; old kernels lack it.
	var err error
	if group.Is4() {
		_ = configure(fd, setting{unix.SOL_IP, unix.IP_MULTICAST_ALL, 0})
		err = unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(l.device.index)})
	} else {
		_ = configure(fd, setting{unix.SOL_IPV6, unix.IPV6_MULTICAST_ALL, 0})
		err = unix.SetsockoptIPv6Mreq(fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(l.device.index)})
	}
	if err != nil {
		return err
	}
	return l.poll(fd)
}

// Leave undoes Join.
func (l *Link) Leave(group netip.Addr) {
	group = group.Unmap().WithZone("")
	if fd, joined := l.groups[group]; joined {
		// A forked child's copy would keep the socket in the set.
		_ = unix.EpollCtl(l.poller, unix.EPOLL_CTL_DEL, fd, nil)
		fds.Close(fd)
		delete(l.groups, group)
	}
}

func (l *Link) receiveGroups(r link.Receiver) (packets int) {
	var events [8]unix.EpollEvent
	ready, _ := unix.EpollWait(l.poller, events[:], 0) // -1 if interrupted
	for i := range ready {
		for group, fd := range l.groups {
			if fd == int(events[i].Fd) {
				packets += l.receiveFrom(fd, netip.AddrPortFrom(group, l.local.Port()), r)
				break
			}
		}
	}
	return packets
}
