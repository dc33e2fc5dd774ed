package tcp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/allow"
	"github.com/softverbs/softverbs/internal/wire"
)

// device names a softverbs device as the transport does.
type device struct {
	addr netip.Addr
	slot uint8
}

// path is the way from one of this device's addresses to another device.
type path struct {
	own netip.Addr
	device
}

// peer is the far end of a path. It outlasts its streams.
type peer struct {
	link *Link
	path
	// streams has at most one that each side dialed. All packets leave by the first, which keeps their order.
	streams []*stream
	// session is set for a peer behind a NAT, which can't be dialed.
	session *session

	dialing bool
	// failure is why the last dial failed, if another soon would too. retryAt is when the next may start.
	failure error
	retryAt time.Time
	// downSince is when a packet first found no stream, and usedAt when the peer last had one or was dialed.
	downSince, usedAt time.Time
	// management holds the packets for QP 1 that wait for a stream.
	management []heldPacket
	// hasLost says that packets may have been lost since the transport was last told.
	hasLost bool
	pings   pings
}

type heldPacket struct {
	route           link.Route
	header, payload []byte
}

const (
	maxHeld = 256
	// stallTimeout is how long packets wait for a stream that doesn't move. After that they are lost as on
	// any network, so that their senders' timers run. Connections within a host wait for ever.
	stallTimeout = 500 * time.Millisecond
	redialPause  = 50 * time.Millisecond
)

var errNoStream = errors.New("the TCP stream to the peer is down")

// signsOfOverload are how a dial can fail though the peer is well. A listener hangs up on a hello that
// comes late or among too many, which the dialer sees as a reset, a broken pipe or the stream's end.
var signsOfOverload = []error{errPeerBusy, unix.ETIMEDOUT, unix.EADDRNOTAVAIL, unix.ECONNRESET, unix.EPIPE, io.ErrUnexpectedEOF}

func hold(held []heldPacket, to *link.Route, header []byte, payload [][]byte) []heldPacket {
	if len(held) >= maxHeld {
		return held // The connection manager repeats it.
	}
	return append(held, heldPacket{*to, slices.Clone(header), slices.Concat(payload...)})
}

// peerAt returns the peer on a path, or nil if there are too many.
func (l *Link) peerAt(way path) *peer {
	if l.last != nil && l.last.path == way {
		return l.last
	}
	p := l.peers[way]
	if p == nil {
		if len(l.peers) >= maxPeers && !l.forgetOldestPeer() {
			return nil
		}
		p = &peer{link: l, path: way, usedAt: time.Now()}
		l.peers[way] = p
		l.startTicking()
	}
	l.last = p
	return p
}

func (l *Link) forgetOldestPeer() (found bool) {
	var oldest *peer
	for _, p := range l.peers {
		if p.isDown() && (oldest == nil || p.usedAt.Before(oldest.usedAt)) {
			oldest = p
		}
	}
	if oldest != nil {
		oldest.forget()
	}
	return oldest != nil
}

func (p *peer) isDown() bool { return len(p.streams) == 0 && !p.dialing }

func (p *peer) forget() {
	delete(p.link.peers, p.path)
	if p.session != nil {
		delete(p.link.sessions, *p.session)
	}
	p.link.last = nil
}

func (p *peer) send(to *link.Route, header []byte, payload [][]byte) error {
	if len(p.streams) == 0 {
		return p.sendWhileDown(to, header, payload)
	}
	s := p.streams[0]
	err := s.send(to, header, payload)
	if errors.Is(err, link.ErrBusy) && !p.waitsForEver(header) {
		now := time.Now()
		s.check(now)
		if now.Sub(s.takenAt) > stallTimeout {
			return p.lose(errStalled)
		}
	}
	return err
}

// waitsForEver is false of a datagram, whose QP may have others to send to.
func (p *peer) waitsForEver(header []byte) bool {
	return wire.BTH(header).Opcode().Service() != wire.UD && p.link.isLocal(p.addr)
}

func (p *peer) sendWhileDown(to *link.Route, header []byte, payload [][]byte) error {
	now := time.Now()
	if p.downSince.IsZero() {
		p.downSince = now
	}
	p.dial(now)
	switch {
	case to.QPN == wire.ManagementQP && (p.dialing || p.session != nil):
		p.management = hold(p.management, to, header, payload)
		return nil
	case p.failure == nil && (p.waitsForEver(header) || now.Sub(p.downSince) < stallTimeout):
		return link.ErrBusy
	}
	return p.lose(cmp.Or(p.failure, errNoStream))
}

func (p *peer) lose(cause error) error {
	p.hasLost = true
	p.link.lose(p.addr, cause)
	return nil
}

// resume is called when packets can leave again.
func (p *peer) resume() {
	if p.hasLost {
		p.hasLost = false
		p.link.notices = append(p.link.notices, notice{p.addr, link.Reconnected{Slot: p.slot}})
	}
}

// dial starts a handshake, unless one is under way or has just failed.
func (p *peer) dial(now time.Time) {
	l := p.link
	if p.dialing || p.session != nil || now.Before(p.retryAt) {
		return
	}
	p.dialing = true
	p.usedAt = now
	if !l.allow.Has(p.addr) {
		p.dialed(-1, welcome{}, allow.ErrRefused)
		return
	}
	l.dial(l.base.Locate(p.addr, p.slot), hello{toSlot: p.slot, source: p.own, dest: p.addr}, p.dialed)
}

func (p *peer) dialed(socket int, _ welcome, err error) {
	p.dialing = false
	if err == nil {
		p.adopt(socket, true)
		return
	}
	p.retryAt = time.Now().Add(redialPause)
	p.management = nil
	// A device on this host that is merely overloaded is dialed again.
	isPassing := slices.ContainsFunc(signsOfOverload, func(sign error) bool { return errors.Is(err, sign) })
	if isPassing && p.link.isLocal(p.addr) && p.link.base.Presence(p.addr, wire.NewQPN(p.slot, 0)) == link.Present {
		return
	}
	p.failure = fmt.Errorf("connecting to TCP port %d: %w", p.link.own.Port, err)
	p.link.report(p.addr, p.failure)
	p.link.forgetLookups(p.addr)
}

// adopt makes a stream of a socket that has had its handshake.
func (p *peer) adopt(socket int, dialed bool) {
	l := p.link
	s := &stream{link: l, peer: p, socket: socket, dialed: dialed}
	s.decoder.packet = link.Packet{Source: p.addr, Dest: p.own, Segmented: true}
	if l.watch(socket, unix.EPOLLIN, s) != nil {
		return
	}
	l.streams++
	tune(socket, l.isLocal(p.addr))
	// Whoever dials again has given up its last stream, though this side may not have seen that end.
	replaced := slices.IndexFunc(p.streams, func(other *stream) bool { return other.dialed == dialed })
	p.streams = append(p.streams, s)
	if replaced >= 0 {
		p.streams[replaced].close(nil)
	}
	p.failure = nil
	p.downSince = time.Time{}
	p.resume()
	held := p.management
	p.management = nil
	for _, packet := range held {
		_ = p.send(&packet.route, packet.header, [][]byte{packet.payload}) // The connection manager repeats it.
	}
}

func (p *peer) streamClosed(s *stream, cause error) {
	l, now := p.link, time.Now()
	p.streams = slices.DeleteFunc(p.streams, func(other *stream) bool { return other == s })
	p.usedAt = now
	p.hasLost = true
	p.pings.answered = p.pings.sent // Its ping or its pong may be lost too.
	if len(p.streams) > 0 {
		p.resume()
		return
	}
	// A peer behind a NAT may have packets to send, and can only wait for this side to dial.
	wasInUse := s.written > 0 && s.received > 0 && (s.checkedAt.IsZero() || s.received != s.seen.received || now.Sub(s.heardAt) < l.idleTimeout/2)
	hasExited := l.isLocal(p.addr) && l.base.Presence(p.addr, wire.NewQPN(p.slot, 0)) == link.Gone
	if (wasInUse || s.written > s.seen.acknowledged) && cause != nil && !hasExited && !l.closed {
		p.dial(now)
		p.retryAt = now.Add(redialPause)
	}
}

// tune sets what can only make a stream better, so a failure is ignored.
func tune(socket int, local bool) {
	_ = unix.SetsockoptInt(socket, unix.SOL_TCP, unix.TCP_NODELAY, 1)
	if !local {
		// A NAT that has forgotten a connection may drop its packets in silence, and a new one then gets through.
		const deadAfter = 10 * time.Second
		_ = unix.SetsockoptInt(socket, unix.SOL_TCP, unix.TCP_USER_TIMEOUT, int(deadAfter.Milliseconds()))
	}
}
