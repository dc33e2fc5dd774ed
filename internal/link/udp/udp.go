// Package udp is the link that speaks RoCEv2 over ordinary UDP sockets. It owns batching (GSO and
// GRO), the IPv4 ID that the ICRC covers, multicast, and the routing of connection management
// among the devices that share an address. It knows nothing of queue pair state.
package udp

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

const (
	defaultSocketBuffer = 4 << 20
	maxWindow           = 1 << 20
)

// Config says where a link is.
type Config struct {
	// Addr is a unicast address of this host.
	Addr netip.Addr
	// Port is the UDP port, here and at every peer; 0 means 4791.
	Port uint16
	// Counters may be nil.
	Counters *stats.Counters
	// SocketBuffer, if not 0, makes the link behave as if net.core.rmem_max and wmem_max were this.
	SocketBuffer int
	// NoOffload turns GSO and GRO off.
	NoOffload bool
}

// Link is a link.Link on one address.
type Link struct {
	local        netip.AddrPort
	counters     *stats.Counters
	socketBuffer int
	window       int
	device       networkInterface
	member       *reuseport.Member
	poller       int // an epoll set of all that Receive reads

	out                 outbox
	sources             sources
	in                  *inbox
	flow                wire.Flow   // of the last arrival
	bulk                bool        // the last arrival was a long GRO batch
	drained             bool        // the last read found nothing, so the next will hardly find two
	packet              link.Packet // what Deliver is given
	pending             pendingQueue
	router              router
	groups              map[netip.Addr]int
	unparked, hopLimits bool
	closed              bool
}

var _ link.Link = (*Link)(nil)

// Open joins the devices at an address, or is the first there.
func Open(config Config) (*Link, error) {
	addr := config.Addr.Unmap()
	if !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() {
		return nil, errs.New(unix.EADDRNOTAVAIL, "a device needs a unicast address, not %v", addr)
	}
	if config.SocketBuffer < 0 {
		return nil, errs.Invalid("the socket buffer's size, %d, is negative", config.SocketBuffer)
	}
	if config.Port == 0 {
		config.Port = wire.UDPPort
	}
	if config.Counters == nil {
		config.Counters = new(stats.Counters)
	}
	if config.SocketBuffer == 0 {
		config.SocketBuffer = defaultSocketBuffer
	}
	device, err := findInterface(addr)
	if err != nil {
		return nil, err
	}
	l := &Link{
		local: netip.AddrPortFrom(addr.WithZone(""), config.Port), counters: config.Counters,
		socketBuffer: min(config.SocketBuffer, 1<<30), device: device, poller: -1, pending: pendingQueue{eventFD: -1},
		in: newInbox(receiveBatch, maxDatagram), groups: map[netip.Addr]int{},
	}
	if l.member, err = reuseport.Join(l.endpoint(l.local)); err != nil {
		return nil, err
	}
	if err := l.start(!config.NoOffload); err != nil {
		return nil, errors.Join(fmt.Errorf("setting up UDP on %v: %w", l.local, err), l.Close())
	}
	return l, nil
}

func (l *Link) endpoint(at netip.AddrPort) reuseport.Endpoint {
	return reuseport.Endpoint{AddrPort: at, Interface: l.device.index}
}

func (l *Link) start(offload bool) (err error) {
	socket := l.member.Socket
	l.in.discard(socket)
	if err := l.prepareToReceive(socket); err != nil {
		return err
	}
	gro := 0
	if offload {
		gro = 1
	}
	_ = unix.SetsockoptInt(socket, unix.SOL_UDP, unix.UDP_GRO, gro) // without it, packets come singly
	granted, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return err
	}
	l.window = windowFor(granted)

	first, err := l.openSource()
	if err != nil {
		return err
	}
	// A kernel without GSO would ignore the request on each message, and send one long datagram.
	l.out.init(offload && unix.SetsockoptInt(first.fd, unix.SOL_UDP, unix.UDP_SEGMENT, 0) == nil)

	if l.poller, err = fds.Track(unix.EpollCreate1(unix.EPOLL_CLOEXEC)); err != nil {
		return err
	}
	if err := l.pending.open(); err != nil {
		return err
	}
	if err := errors.Join(l.poll(socket), l.poll(l.pending.eventFD)); err != nil {
		return err
	}
	return l.startRouter(first.fd)
}

// windowFor returns what a receive buffer surely holds. The kernel charges a packet that comes
// alone up to twice its payload and link.PacketOverhead, and one in a GRO batch less; the sender
// decides which. It also lets a quarter of the buffer stay charged after being read.
func windowFor(buffer int) int {
	return min(max(buffer/8*3, wire.MaxMTU+link.PacketOverhead), maxWindow)
}

func (l *Link) poll(fd int) error {
	return unix.EpollCtl(l.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

// Info describes the link. The MTU is at most a second old.
func (l *Link) Info() link.Info {
	return link.Info{
		Addr: l.local.Addr(), Port: l.local.Port(), Interface: l.device.name,
		MTU: l.device.roceMTU(l.member.Socket), Slot: l.member.Slot, Window: l.window, FD: l.poller,
	}
}

// Segment returns 0: the MTU is the limit.
func (l *Link) Segment(*link.Route) int { return 0 }

// Park reports whether the progress thread may sleep. Info().FD is then readable whenever a packet waits.
func (l *Link) Park() bool {
	if l.unparked {
		l.unparked = l.poll(l.member.Socket) != nil
	}
	return !l.unparked && !l.pending.waiting.Load()
}

// Unpark spares each packet's sender the wake-up of an epoll set.
func (l *Link) Unpark(forLong bool) {
	l.unparked = l.unparked || forLong && unix.EpollCtl(l.poller, unix.EPOLL_CTL_DEL, l.member.Socket, nil) == nil
}

// Claim reserves a service ID among the devices at this address.
func (l *Link) Claim(service uint64) error { return l.member.Claim(service) }

// Release undoes Claim.
func (l *Link) Release(service uint64) { l.member.Release(service) }

// Presence knows of this network namespace alone. An address here at which nothing has the port
// counts as Gone, since that is what its last device leaves behind.
func (l *Link) Presence(addr netip.Addr, qpn wire.QPN) link.Presence {
	addr = addr.Unmap().WithZone("")
	slot := qpn.Slot()
	switch {
	case slot == 0 || slot > reuseport.Slots || !addr.IsValid():
		return link.Unknown
	case l.member.Holds(addr, slot):
		return link.Present
	case l.member.Serves(addr) || l.member.Vacant(addr):
		return link.Gone
	}
	return link.Unknown
}

// Close sends what is batched and frees the slot.
func (l *Link) Close() error {
	if l.closed {
		return nil
	}
	l.Flush()
	l.closed = true
	if l.router.watcher != nil {
		l.router.watcher.Close()
	}
	for group := range l.groups {
		l.Leave(group)
	}
	for _, source := range l.sources.open {
		fds.Close(source.fd)
	}
	fds.Close(l.poller, l.pending.eventFD)
	l.member.Leave()
	return nil
}
