// Package tcp is the link between softverbs devices over TCP streams, with large packets and no ICRC. Only
// the side that connects first need be able to reach the other, so it works through a NAT. It sits on the
// UDP link, which holds the device's slot and ports, and carries multicast.
//
// A stream that breaks is dialed again, and the transport resends what was lost. The package knows nothing
// of queue pair state.
package tcp

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/allow"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/wire"
)

const (
	maxStreams = 2048
	maxPeers   = 2 * maxStreams
	// A peer without a stream is remembered for peerLifetime idle timeouts.
	peerLifetime = 10
	maxNotices   = 64
	// window is how much may be on its way to a device of this host.
	window = 4 * maxSegment
	// lingerTime is how long Close waits for peers to take what is unsent.
	lingerTime = 200 * time.Millisecond
)

var errTooManyPeers = fmt.Errorf("the device has %d TCP peers, which is the limit", maxPeers)

// Config describes a link.
type Config struct {
	link.Addresses
	// Group holds the other users with whom the link shares its addresses.
	Group    unixsock.Group
	Allow    allow.List
	Counters *stats.Counters
}

// Link is a link.Link that uses TCP for all but multicast. The shard's lock guards all of it except
// accepted, which has its own.
type Link struct {
	// Link is base behind the allow list.
	link.Link
	base      *udp.Link
	own       link.Info
	addresses link.Addresses
	group     unixsock.Group
	allow     allow.List
	counters  *stats.Counters
	// secret is what the tokens of hellos are made from.
	secret [tokenSize]byte
	// handshakeTimeout bounds a handshake, and idleTimeout a silence or one frame.
	handshakeTimeout, idleTimeout time.Duration

	poller, ticker int
	isTicking      bool
	handlers       map[int32]handler
	events         [64]unix.EpollEvent
	// pending holds the events that have yet to be served.
	pending []unix.EpollEvent

	listeners map[netip.Addr]*listener
	// listenErr is why an address has no listener.
	listenErr error
	accepted  acceptQueue
	greetings []*greeting

	peers    map[path]*peer
	last     *peer
	sessions map[session]*peer
	streams  int
	lookups  map[lookupKey]*lookup
	refusals map[netip.Addr]refusal
	// forwarded holds this host's addresses whose TCP port leads elsewhere.
	forwarded map[netip.Addr]bool

	unflushed []*stream
	// spare holds backlogs that are not in use, so that an idle stream has none.
	spare   [][]byte
	parts   [][]byte
	vectors []unix.Iovec
	scratch *[scratchSize]byte

	// receiver and delivered belong to the Receive under way.
	receiver    link.Receiver
	delivered   int
	notices     []notice
	baseHasWork bool
	closed      bool
}

// notice is what the next Receive gives to Receiver.Dropped.
type notice struct {
	addr  netip.Addr
	cause error
}

var _ link.Base = (*Link)(nil)

// Over returns a link on top of base, which it closes when it is closed, or if it fails.
//
// Another program may have the TCP port, as Docker's proxy does on a host that publishes it. The link can
// then dial but not listen, and Claim says why.
func Over(base *udp.Link, config Config) (*Link, error) {
	l := &Link{
		Link: config.Allow.Filter(base, config.Counters), base: base, own: base.Info(), addresses: config.Addresses,
		group: config.Group, allow: config.Allow, counters: config.Counters,
		handshakeTimeout: 5 * time.Second, idleTimeout: 30 * time.Second,
		poller: -1, ticker: -1, accepted: acceptQueue{eventFD: -1}, handlers: map[int32]handler{},
		listeners: map[netip.Addr]*listener{}, peers: map[path]*peer{}, sessions: map[session]*peer{},
		lookups: map[lookupKey]*lookup{}, refusals: map[netip.Addr]refusal{}, forwarded: map[netip.Addr]bool{},
		scratch: new([scratchSize]byte),
	}
	_, _ = rand.Read(l.secret[:]) // It never fails.
	err := l.openPoller()
	if err == nil {
		l.openListeners()
		if !errors.Is(l.listenErr, unix.EADDRINUSE) {
			err = l.listenErr
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("setting up TCP: %w", err), l.Close())
	}
	return l, nil
}

func (l *Link) openPoller() (err error) {
	l.poller, err = fds.Epoll()
	if err == nil {
		l.ticker, err = fds.Open(func() (int, error) {
			return unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
		})
	}
	if err == nil {
		l.accepted.eventFD, err = fds.Eventfd()
	}
	if err != nil {
		return err
	}
	return errors.Join(
		l.add(l.ticker, unix.EPOLLIN, onReady(l.tick)),
		l.add(l.own.FD, unix.EPOLLIN, onReady(func() { l.baseHasWork = true })),
		l.add(l.accepted.eventFD, unix.EPOLLIN, onReady(func() {
			for _, socket := range l.accepted.take() {
				l.greet(socket, false)
			}
		})))
}

// openListeners listens at each address that the base link has sockets at, and at no other.
func (l *Link) openListeners() {
	bound := l.base.Bound()
	for addr, at := range l.listeners {
		if !slices.Contains(bound, addr) {
			l.closeListener(at)
			delete(l.listeners, addr)
		}
	}
	l.listenErr = nil
	for _, addr := range bound {
		if l.listeners[addr] != nil {
			continue
		}
		at, err := l.listen(addr)
		if err != nil {
			l.listenErr = errors.Join(l.listenErr, err)
			l.forwarded[addr] = true
			continue
		}
		l.listeners[addr] = at
	}
}

func (l *Link) endpoint(addr netip.Addr, port uint16) reuseport.Endpoint {
	at := reuseport.Endpoint{AddrPort: netip.AddrPortFrom(addr, port)}
	if owner := l.addresses.Host.Owner(addr); owner != nil {
		at.Interface = owner.Index
	}
	return at
}

// SetAddresses implements link.Addressed.
func (l *Link) SetAddresses(addresses link.Addresses) error {
	err := l.base.SetAddresses(addresses)
	l.addresses = addresses
	l.own = l.base.Info()
	l.openListeners()
	return errors.Join(err, l.listenErr)
}

// Bound implements link.Addressed.
func (l *Link) Bound() []netip.Addr { return l.base.Bound() }

// Locate implements link.Addressed.
func (l *Link) Locate(addr netip.Addr, slot uint8) netip.Addr { return l.base.Locate(addr, slot) }

// Info implements link.Link.
func (l *Link) Info() link.Info {
	info := l.base.Info()
	info.FD = l.poller
	info.Window = window
	info.Buffered = true
	return info
}

// Claim implements link.Link.
func (l *Link) Claim(b link.Binding) error {
	if l.listenErr != nil {
		return l.listenErr
	}
	return l.base.Claim(b)
}

// Segment implements link.Link.
func (l *Link) Segment(to *link.Route) int {
	switch {
	case to.QPN == wire.ManagementQP || to.Addr.IsMulticast():
		return 0
	case l.isLocal(to.Addr):
		return maxSegment
	}
	return networkSegment
}

func (l *Link) pathOf(to *link.Route) path {
	return path{cmp.Or(to.Source, l.own.Addr), device{to.Addr, to.QPN.Slot()}}
}

// Send implements link.Link.
func (l *Link) Send(to *link.Route, header []byte, payload [][]byte) error {
	way := l.pathOf(to)
	switch {
	case l.closed || to.Corrupt != 0: // No CRC would catch the damage here, and a card would drop the packet.
		return nil
	case to.Addr.IsMulticast():
		return l.base.Send(to, header, payload)
	case to.QPN == wire.ManagementQP && wire.BTH(header).Opcode().Service() == wire.UD:
		l.sendManagement(way.own, to, header, payload)
		return nil
	case way.slot == 0:
		l.lose(to.Addr, errNoDevice)
		return nil
	}
	p := l.peerAt(way)
	if p == nil {
		l.lose(to.Addr, errTooManyPeers)
		return nil
	}
	return p.send(to, header, payload)
}

func (l *Link) lose(addr netip.Addr, cause error) {
	l.counters.Inc(stats.SendErrors)
	l.report(addr, cause)
}

func (l *Link) report(addr netip.Addr, cause error) {
	if len(l.notices) < maxNotices {
		l.notices = append(l.notices, notice{addr, cause})
	}
}

func (l *Link) takeSpare() (backlog []byte) {
	if last := len(l.spare) - 1; last >= 0 {
		backlog = l.spare[last]
		l.spare = l.spare[:last]
	}
	return backlog
}

func (l *Link) giveSpare(backlog []byte) {
	const maxSpare = 8
	if len(l.spare) < maxSpare {
		l.spare = append(l.spare, backlog)
	}
}

// Flush implements link.Link.
func (l *Link) Flush() {
	for i, s := range l.unflushed {
		s.unflushed = false
		s.flush()
		l.unflushed[i] = nil
	}
	l.unflushed = l.unflushed[:0]
	l.base.Flush()
}

// Receive implements link.Link.
func (l *Link) Receive(r link.Receiver) int {
	if l.closed {
		return 0
	}
	l.receiver = r
	l.delivered = 0
	l.serveEvents()
	if l.baseHasWork {
		l.delivered += l.Link.Receive(r)
		l.baseHasWork = !l.base.Park()
	}
	for i := 0; i < len(l.notices); i++ {
		r.Dropped(l.notices[i].addr, l.notices[i].cause)
	}
	l.notices = l.notices[:0]
	return l.delivered
}

// Park implements link.Link.
func (l *Link) Park() bool { return !l.baseHasWork && len(l.notices) == 0 }

// Unpark implements link.Link. The base link stays parked, since only its descriptor says when to read it.
func (*Link) Unpark(bool) {}

// Close implements link.Link.
func (l *Link) Close() error {
	if l.closed {
		return nil
	}
	l.closed = true
	for _, at := range l.listeners {
		l.closeListener(at)
	}
	for _, socket := range l.accepted.take() {
		refuse(socket, statusBusy)
	}
	until := time.Now().Add(lingerTime)
	for _, h := range l.handlers {
		if s, ok := h.(*stream); ok {
			s.linger(until)
		}
		if c, ok := h.(connection); ok {
			c.close(nil)
		}
	}
	fds.Close(l.poller, l.ticker, l.accepted.eventFD)
	return l.base.Close()
}
