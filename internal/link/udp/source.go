package udp

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/netdev"
)

// maxSources bounds the descriptors spent on source ports.
const maxSources = 16

// source is a socket to send from. It is unconnected and forbids fragments, because then Linux
// numbers the IPv4 packets of each message from 0, and their ICRCs can be computed.
type source struct {
	fd   int
	addr netip.AddrPort
	// interfaceIndex is what a link-local destination needs.
	interfaceIndex int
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
func (e *endpoint) sourceFor(addr netip.Addr, slot uint8) *source {
	s, keeps := &e.sources, e.link.addresses.Load().KeepsToInterface
	if addr == e.Addr() || addr.IsLoopback() || slot > reuseport.Slots || keeps && e.link.isLocal(addr) {
		return s.open[0] // There is no card and no steering.
	}
	if s.bySlot[slot] != nil {
		return s.bySlot[slot]
	}
	// The first socket can't be tied to the interface, since it must reach this host's other addresses.
	reserved := flag(keeps)
	if reserved+s.assigned == len(s.open) && len(s.open) < maxSources && e.openSource() == nil && keeps {
		// Before Linux 5.7 this takes root, and the routing table decides.
		_ = configure(s.open[len(s.open)-1].fd, setting{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, e.Interface})
	}
	shared := s.open[reserved:]
	if len(shared) == 0 {
		return s.open[0]
	}
	s.bySlot[slot] = shared[s.assigned%len(shared)]
	s.assigned++
	return s.bySlot[slot]
}

func (e *endpoint) openSource() error {
	anyPort := reuseport.Endpoint{AddrPort: netip.AddrPortFrom(e.Addr(), 0), Interface: e.Interface}
	fd, err := anyPort.Socket()
	if err != nil {
		return err
	}
	s := &source{fd: fd, interfaceIndex: e.Interface}
	if err = e.prepareToSend(fd); err == nil {
		err = unix.Bind(fd, anyPort.Sockaddr())
	}
	if err == nil {
		s.addr, err = netdev.LocalAddr(fd)
	}
	if err != nil {
		fds.Close(fd)
		return err
	}
	e.sources.open = append(e.sources.open, s)
	return nil
}

func (e *endpoint) prepareToSend(fd int) error {
	err := configure(fd, setting{unix.SOL_SOCKET, unix.SO_SNDBUF, e.link.socketBuffer}, setting{unix.SOL_SOCKET, unix.SO_RCVBUF, 0})
	if err != nil {
		return err
	}
	if e.Addr().Is6() {
		request(fd, setting{unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO},
			setting{unix.SOL_IPV6, unix.IPV6_DONTFRAG, 1}, setting{unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, e.Interface})
		return nil
	}
	request(fd, setting{unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO})
	// Without this, the routing table picks a multicast group's interface.
	_ = unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(e.Interface)})
	return nil
}
