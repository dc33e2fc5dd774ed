package tcp

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/allow"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// A connection request names a service and no device. So a short connection first asks which device
// takes it, and the request then travels by the stream to that one, as its answers do.

type lookupKey struct {
	own, addr netip.Addr
	// named is the address that the request is for.
	named   netip.Addr
	service uint64
}

type lookup struct {
	// slot is 0 until the answer has come.
	slot       uint8
	answeredAt time.Time
	requests   []heldPacket
}

// refusal is a run of connections to an address that were refused.
type refusal struct{ first, last time.Time }

const (
	maxLookups     = 1024
	lookupLifetime = time.Second
	// An address that has refused connections for refusalTime has no device. Programs such as perftest
	// count on a moment for their server to start.
	refusalTime = 250 * time.Millisecond
)

// sendManagement finds the device that a packet for QP 1 is for.
func (l *Link) sendManagement(own netip.Addr, to *link.Route, header []byte, payload [][]byte) {
	packet := link.Packet{Data: slices.Concat(header, slices.Concat(payload...)), Source: own, Dest: to.Addr}
	slot, request, isRequest := udp.Addressee(&packet)
	if isRequest {
		key := lookupKey{own, to.Addr, request.Addr, request.Service}
		known := l.lookups[key]
		if known == nil || known.slot == 0 || time.Since(known.answeredAt) > lookupLifetime {
			l.lookUp(key, to, header, payload)
			return
		}
		slot = known.slot
	}
	if slot != 0 {
		l.sendHeld(path{own, device{to.Addr, slot}}, heldPacket{*to, header, packet.Data[len(header):]})
		return
	}
	// A request that is withdrawn before any answer names no device, so all that may have it are told.
	for way, p := range l.peers {
		if way.own == own && way.addr == to.Addr && len(p.streams) > 0 && p.streams[0].dialed {
			l.sendHeld(way, heldPacket{*to, header, packet.Data[len(header):]})
		}
	}
}

func (l *Link) sendHeld(way path, packet heldPacket) {
	if p := l.peerAt(way); p != nil {
		_ = p.send(&packet.route, packet.header, [][]byte{packet.payload}) // The connection manager repeats it.
	}
}

func (l *Link) lookUp(key lookupKey, to *link.Route, header []byte, payload [][]byte) {
	if pending := l.lookups[key]; pending != nil && pending.slot == 0 {
		pending.requests = hold(pending.requests, to, header, payload)
		return
	}
	if !l.allow.Has(key.addr) {
		l.lose(key.addr, allow.ErrRefused)
		return
	}
	if len(l.lookups) >= maxLookups {
		l.lose(key.addr, errTooManyPeers)
		return
	}
	l.lookups[key] = &lookup{requests: hold(nil, to, header, payload)}
	l.ask(key, l.base.Locate(key.addr, 0), 0)
}

// ask puts a lookup to the listener at an address. rejecter is a device that an earlier one has named.
func (l *Link) ask(key lookupKey, at netip.Addr, rejecter uint8) {
	l.dial(at, hello{service: key.service, source: key.own, dest: key.named}, func(socket int, w welcome, err error) {
		fds.Close(socket)
		isClaimed := err == nil && w.status == statusOK
		if err == nil && rejecter == 0 {
			rejecter = w.slot
		}
		switch {
		case isClaimed:
			l.answered(key, w.slot, time.Now())
		case at != link.Loopback && l.isLocal(at) && l.addresses.Host.Assigned(at):
			l.ask(key, link.Loopback, rejecter) // A device without settings may be listening.
		case rejecter != 0:
			l.answered(key, rejecter, time.Time{})
		default:
			delete(l.lookups, key)
			l.lose(key.addr, fmt.Errorf("connecting to TCP port %d, where a peer with --link tcp listens: %w", l.own.Port, err))
			l.noteRefusal(key.addr, err)
		}
	})
}

func (l *Link) answered(key lookupKey, slot uint8, at time.Time) {
	requests := l.lookups[key].requests
	l.lookups[key] = &lookup{slot: slot, answeredAt: at}
	delete(l.refusals, key.addr)
	way := path{key.own, device{key.addr, slot}}
	if p := l.peers[way]; p != nil {
		p.retryAt = time.Time{} // Whatever kept the last dial from it has passed.
	}
	for _, request := range requests {
		l.sendHeld(way, request)
	}
}

func (l *Link) forgetLookups(addr netip.Addr) {
	maps.DeleteFunc(l.lookups, func(key lookupKey, known *lookup) bool { return key.addr == addr && known.slot != 0 })
}

func (l *Link) noteRefusal(addr netip.Addr, err error) {
	if !errors.Is(err, unix.ECONNREFUSED) {
		return
	}
	run, now := l.refusals[addr], time.Now()
	if now.Sub(run.last) > lookupLifetime {
		run.first = now
	}
	run.last = now
	l.refusals[addr] = run
	l.startTicking()
}

// hasRefused says so once, since a server may start at any moment.
func (l *Link) hasRefused(addr netip.Addr) bool {
	run, found := l.refusals[addr]
	if !found || time.Since(run.first) < refusalTime || time.Since(run.last) > refusalTime {
		return false
	}
	delete(l.refusals, addr)
	return true
}

// inspectManagement sees a packet for QP 1 before it is delivered.
func (l *Link) inspectManagement(from *peer, p *link.Packet) {
	if p.Data.Validate() != nil {
		return
	}
	transaction, message, _ := mad.Parse(p.Payload()) // The connection manager counts a bad one.
	switch message := message.(type) {
	case *mad.REJ, *mad.SIDRREP:
		l.forgetLookups(from.addr) // The port may have passed to another device.
	case *mad.REQ:
		// A request must name the addresses that it travels between, which its sender couldn't know.
		if from.session != nil {
			message.LocalGID = mad.GID(p.Source)
			message.RemoteGID = mad.GID(p.Dest)
			copy(p.Payload(), mad.Marshal(transaction, message))
		}
	}
}

// Presence implements link.Link.
func (l *Link) Presence(addr netip.Addr, qpn wire.QPN) link.Presence {
	known := link.Unknown
	if l.isLocal(addr) {
		known = l.base.Presence(addr, qpn)
	}
	if qpn.Slot() == 0 {
		// Where no device is, a proxy may yet have the TCP port.
		if l.hasRefused(addr) {
			return link.Gone
		}
		if known == link.Gone {
			return link.Unknown
		}
		return known
	}
	for _, own := range l.base.Bound() {
		switch p := l.peers[path{own, device{addr, qpn.Slot()}}]; {
		case p == nil || known != link.Unknown:
		case errors.Is(p.failure, errNoDevice):
			return link.Gone
		case len(p.streams) > 0 && p.isHeard():
			return link.Present // Its keepalives are behind its data.
		}
	}
	return known
}

func (p *peer) isHeard() bool {
	now := time.Now()
	return slices.ContainsFunc(p.streams, func(s *stream) bool {
		s.check(now)
		return now.Sub(s.heardAt) < stallTimeout
	})
}
