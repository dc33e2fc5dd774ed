package cm

import (
	"container/list"
	"errors"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// A softverbs GUID is a locally administered EUI-64 that starts with 0x02 and "sv".
const (
	guidPrefix     = 0x02_73_76
	guidRandomBits = 40
)

// A peer is dead after two slow intervals and maxMisses fast ones: 4 s. Counting keepalives, not time,
// leaves out whatever time this process wasn't run.
const (
	keepaliveInterval     = 500 * time.Millisecond
	fastKeepaliveInterval = 125 * time.Millisecond
	maxMisses             = 24
)

// peer is another softverbs device that we have connections or handshakes with.
type peer struct {
	manager *Manager
	key     deviceKey
	// way is that of the newest connection.
	way     Way
	slot    uint8
	members list.List // of *ID

	timer  timer
	heard  bool
	misses int
	// lostPower says that an injected power cut has ended the peer, which no other host could know.
	lostPower bool
	// nonce is the transaction ID of our keepalives. Each new connection changes it, so that a late
	// answer can't end a connection made after the question.
	nonce uint64
}

func (id *ID) joinPeer() {
	m := id.manager
	if id.device.guid>>guidRandomBits != guidPrefix || id.device.guid == m.guid {
		return
	}
	p := m.peers[id.device]
	if p == nil {
		p = &peer{manager: m, key: id.device, slot: uint8(id.ids.Remote >> 24)}
		p.timer.owner = p
		m.peers[p.key] = p
	}
	p.way = id.path.Way
	id.peer = p
	id.peerEntry = p.members.PushBack(id)
}

func (id *ID) leavePeer() {
	p := id.peer
	if p == nil {
		return
	}
	p.members.Remove(id.peerEntry)
	id.peer = nil
	id.peerEntry = nil
	if p.members.Len() == 0 {
		p.manager.timers.stop(&p.timer)
		delete(p.manager.peers, p.key)
	}
}

// watch is called as each connection is established. A mere request, whose source address may be
// false, starts no keepalives.
func (p *peer) watch(now time.Duration) {
	p.heard = true
	p.nonce = p.manager.config.Rand.Uint64()
	if p.timer.place == 0 {
		p.manager.timers.set(&p.timer, now+keepaliveInterval)
	}
}

func (p *peer) expire(now time.Duration) {
	m, interval := p.manager, keepaliveInterval
	if p.lostPower && m.config.KeepIdleConnections {
		return // Whatever starts in its place would answer, and a card never asks.
	}
	if p.heard {
		p.misses = 0
	} else {
		switch presence := p.presence(); {
		case presence == link.Gone:
			p.lose(now, errPeerDied)
			return
		case presence == link.Present:
			p.misses = 0
		case m.config.KeepIdleConnections:
		case p.misses >= maxMisses && time.Duration(p.misses)*fastKeepaliveInterval >= m.config.PeerTimeout:
			p.lose(now, ErrPeerSilent)
			return
		default:
			p.misses++
			interval = fastKeepaliveInterval
		}
	}
	p.heard = false
	m.timers.set(&p.timer, now+interval)
	p.send(mad.KeepaliveAsk)
}

func (p *peer) presence() link.Presence {
	if p.lostPower {
		return link.Unknown
	}
	return p.manager.config.Host.Presence(p.way.Dest, wire.NewQPN(p.slot, 0))
}

func (p *peer) send(kind mad.KeepaliveKind) {
	m := p.manager
	m.send(p.way, mad.Marshal(p.nonce, &mad.Keepalive{
		IDs:  mad.IDs{Local: uint32(m.config.Slot) << 24, Remote: uint32(p.slot) << 24},
		Kind: kind, Asker: m.guid, Target: p.key.guid,
	}))
}

// lose ends the connections with a peer, and its handshakes too unless it is known to be alive.
func (p *peer) lose(now time.Duration, cause error) {
	for entry := p.members.Front(); entry != nil; {
		id := entry.Value.(*ID)
		entry = entry.Next()
		switch {
		case id.state == disconnecting:
			id.finish(now, Event{Kind: Disconnected, Err: errLocalDisconnect})
		case id.state == established:
			if errors.Is(cause, ErrPeerSilent) { // it may only be paused, and read this later
				id.send(id.dreq())
			}
			id.finish(now, Event{Kind: Disconnected, Err: cause})
		case !errors.Is(cause, errPeerForgot):
			id.finish(now, Event{Kind: ConnectError, Err: cause})
		}
	}
}

func (m *Manager) onKeepalive(in arrival, keepalive *mad.Keepalive) {
	if keepalive.Kind == mad.KeepalivePowerCut {
		if p := m.peers[in.device(keepalive.Asker)]; p != nil && keepalive.Target == m.guid {
			p.lostPower = true
		}
		return
	}
	if keepalive.Kind == mad.KeepaliveAsk {
		answer := mad.Keepalive{IDs: keepalive.Swapped(), Kind: mad.KeepaliveAlive, Asker: keepalive.Asker, Target: keepalive.Target}
		switch p := m.peers[in.device(keepalive.Asker)]; {
		case keepalive.Target != m.guid:
			answer.Kind = mad.KeepaliveGone
		case p == nil:
			answer.Kind = mad.KeepaliveForgotten
		default:
			p.heard = true
		}
		m.answer(in, &answer)
		return
	}
	p := m.peers[in.device(keepalive.Target)]
	if p == nil || keepalive.Asker != m.guid {
		return
	}
	current := p.timer.place != 0 && in.transaction == p.nonce
	switch {
	case keepalive.Kind == mad.KeepaliveAlive:
		p.heard = true
	case keepalive.Kind == mad.KeepaliveGone && current:
		p.lose(in.now, errPeerDied)
	case keepalive.Kind == mad.KeepaliveForgotten && current:
		p.heard = true
		p.lose(in.now, errPeerForgot)
	}
}
