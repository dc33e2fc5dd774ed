package udp

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
)

// maxSources bounds the descriptors spent on source ports.
const maxSources = 16

// source is a socket to send from. It is unconnected and forbids fragments, because then Linux
// numbers the IPv4 packets of each message from 0, and their ICRCs can be computed.
type source struct {
	fd   int
	addr netip.AddrPort
}

// sources gives each remote slot a source port. A receiving card's GRO joins packets that have
// the same ports, and the batch is steered by its first. Beyond maxSources, slots share ports,
// and the receiver forwards what strays.
type sources struct {
	open     []*source
	bySlot   [256]*source
	assigned int
}

// sourceFor returns the socket for a destination, always the same one.
func (l *Link) sourceFor(addr netip.Addr, slot uint8) *source {
	s := &l.sources
	if addr == l.local.Addr() || addr.IsLoopback() || slot > reuseport.Slots {
		return s.open[0] // no card and no steering
	}
	if s.bySlot[slot] == nil {
		if s.assigned == len(s.open) && s.assigned < maxSources {
			_, _ = l.openSource() // or else share one
		}
		s.bySlot[slot] = s.open[s.assigned%len(s.open)]
		s.assigned++
	}
	return s.bySlot[slot]
}

func (l *Link) openSource() (*source, error) {
	endpoint := l.endpoint(netip.AddrPortFrom(l.local.Addr(), 0))
	fd, err := endpoint.Socket()
	if err != nil {
		return nil, err
	}
	s := &source{fd: fd}
	if err = l.prepareToSend(fd); err == nil {
		err = unix.Bind(fd, endpoint.Sockaddr())
	}
	if err == nil {
		s.addr, err = reuseport.LocalAddr(fd)
	}
	if err != nil {
		fds.Close(fd)
		return nil, err
	}
	l.sources.open = append(l.sources.open, s)
	return s, nil
}

func (l *Link) prepareToSend(fd int) error {
	err := configure(fd, setting{unix.SOL_SOCKET, unix.SO_SNDBUF, l.socketBuffer}, setting{unix.SOL_SOCKET, unix.SO_RCVBUF, 0})
	if err != nil {
		return err
	}
	if l.local.Addr().Is6() {
		return configure(fd, setting{unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO},
			setting{unix.SOL_IPV6, unix.IPV6_DONTFRAG, 1}, setting{unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, l.device.index})
	}
	if err := configure(fd, setting{unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}); err != nil {
		return err
	}
	return unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(l.device.index)})
}
