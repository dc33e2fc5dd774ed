// Package udp is the link that speaks RoCEv2 over ordinary UDP sockets. It owns batching (GSO and
// GRO), the IPv4 ID that the ICRC covers, multicast, and the routing of connection management
// among the devices that share an address. It knows nothing of queue pair state.
package udp

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/kernel"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

const (
	// DefaultSocketBuffer is what a link asks for, in each direction.
	DefaultSocketBuffer = 4 << 20
	maxWindow           = 1 << 20
	// mtuOverhead is what Linux allows for headers on either family, XRC's four bytes included.
	// Allowing the same gives both ends of a wire the same MTU.
	mtuOverhead = wire.IPv6HeaderSize + wire.UDPHeaderSize + wire.MaxHeaderSize + wire.ICRCSize
)

// Config says where a link is.
type Config struct {
	link.Addresses
	// Port is the UDP port, here and at every peer; 0 means 4791.
	Port uint16
	// Group holds the other users with whom the link shares its addresses.
	Group unixsock.Group
	// Counters may be nil.
	Counters *stats.Counters
	// SocketBuffer, if not 0, makes the link behave as if net.core.rmem_max and wmem_max were this.
	SocketBuffer int
	// NoOffload turns GSO and GRO off.
	NoOffload bool
}

// Link is a link.Link on some addresses of this host.
//
// The shard's lock guards it. The routers and the mailboxes are served without that lock, and use only addresses,
// pending, the outlets and what never changes after Open.
type Link struct {
	port         uint16
	group        unixsock.Group
	counters     *stats.Counters
	socketBuffer int
	offload      bool
	window       int
	slot         uint8
	directory    *reuseport.Directory
	addresses    atomic.Pointer[link.Addresses]
	// endpoints has one for each bound address. Receive reads the first without asking the poller.
	endpoints []*endpoint
	// poller is an epoll set of all that Receive reads.
	poller    int
	bindings  []link.Binding
	outlets   outlets
	located   map[slotAt]location
	inquiries inquiries

	out outbox
	in  *inbox
	// flow is that of the last arrival, and bulk says that it was a long GRO batch.
	flow wire.Flow
	bulk bool
	// drained says that the last read found nothing, so the next will hardly find two.
	drained bool
	// packet is what Deliver is given.
	packet              link.Packet
	pending             pendingQueue
	groups              map[netip.Addr]int
	unparked, hopLimits bool
	closed              bool
}

var (
	_ link.Link      = (*Link)(nil)
	_ link.Addressed = (*Link)(nil)
)

// Open joins the devices at each address, or is the first there.
func Open(config Config) (*Link, error) {
	if config.SocketBuffer < 0 {
		return nil, errs.Invalid("the socket buffer's size, %d, is negative", config.SocketBuffer)
	}
	l := &Link{
		port: cmp.Or(config.Port, wire.UDPPort), group: config.Group, counters: cmp.Or(config.Counters, new(stats.Counters)),
		socketBuffer: min(cmp.Or(config.SocketBuffer, DefaultSocketBuffer), 1<<30), offload: !config.NoOffload,
		poller: -1, pending: pendingQueue{eventFD: -1}, in: newInbox(receiveBatch, maxDatagram),
		groups: map[netip.Addr]int{}, located: map[slotAt]location{}, inquiries: inquiries{peers: map[slotAt]*inquiry{}},
	}
	l.addresses.Store(&config.Addresses)
	if err := l.start(config.Bound); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Link) start(bound []netip.Addr) (err error) {
	if err := l.prepare(); err != nil {
		return fmt.Errorf("setting up UDP: %w", err)
	}
	var members []*reuseport.Member
	for _, addr := range bound {
		e, err := l.join(addr)
		if err != nil {
			return err
		}
		l.endpoints = append(l.endpoints, e)
		members = append(members, e.member)
	}
	l.directory, l.slot, err = reuseport.PickSlot(l.port, members)
	if err != nil {
		return err
	}
	for _, e := range l.endpoints {
		if err := e.start(); err != nil {
			return err
		}
	}
	return nil
}

// prepare does what needs no address. A scratch socket shows what the kernel grants.
func (l *Link) prepare() error {
	socket, err := reuseport.Endpoint{AddrPort: netip.AddrPortFrom(link.Loopback, 0)}.Socket()
	if err != nil {
		return err
	}
	defer fds.Close(socket)
	if err := configure(socket, setting{unix.SOL_SOCKET, unix.SO_RCVBUF, l.socketBuffer}); err != nil {
		return err
	}
	granted, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return err
	}
	l.window = windowFor(granted)
	// A kernel without GSO would ignore the request on each message, and send one long datagram.
	l.out.init(l.offload && kernel.HasGSO())

	l.poller, err = fds.Epoll()
	if err != nil {
		return err
	}
	if err := l.pending.open(); err != nil {
		return err
	}
	return l.poll(l.pending.eventFD)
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

// unpoll comes before closing a socket, since another process's copy would keep it in the set.
func (l *Link) unpoll(fd int) error { return unix.EpollCtl(l.poller, unix.EPOLL_CTL_DEL, fd, nil) }

// MTUWithin returns the largest RoCE MTU whose packets fit a network's MTU, or else the smallest.
func MTUWithin(networkMTU int) int {
	mtu := wire.MaxMTU
	for mtu > wire.MinMTU && mtu+mtuOverhead > networkMTU {
		mtu /= 2
	}
	return mtu
}

// Info describes the link.
func (l *Link) Info() link.Info {
	addresses := l.addresses.Load()
	info := link.Info{Port: l.port, Interface: addresses.Interface, MTU: MTUWithin(addresses.MTU), Slot: l.slot, Window: l.window, FD: l.poller}
	if len(l.endpoints) > 0 {
		info.Addr = l.endpoints[0].Addr()
	}
	return info
}

// Segment returns 0: the MTU is the limit.
func (l *Link) Segment(*link.Route) int { return 0 }

// Park reports whether the progress thread may sleep. Info().FD is then readable whenever a packet waits.
func (l *Link) Park() bool {
	if l.unparked {
		l.unparked = l.poll(l.endpoints[0].member.Socket) != nil
	}
	return !l.unparked && !l.pending.waiting.Load() && len(l.inquiries.unanswered) == 0
}

// Unpark spares each packet's sender the wake-up of an epoll set.
func (l *Link) Unpark(forLong bool) {
	if forLong && !l.unparked && len(l.endpoints) > 0 {
		l.unparked = l.unpoll(l.endpoints[0].member.Socket) == nil
	}
}

// Close sends what is batched and frees the slot.
func (l *Link) Close() error {
	if l.closed {
		return nil
	}
	l.Flush()
	l.closed = true
	for group := range l.groups {
		l.Leave(group)
	}
	for _, e := range l.endpoints {
		e.close()
	}
	l.endpoints = nil
	l.unparked = false
	l.outlets.close()
	if l.directory != nil {
		l.directory.Close()
	}
	fds.Close(l.poller, l.pending.eventFD)
	return nil
}
