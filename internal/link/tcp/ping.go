package tcp

import (
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// A ping follows a device's packets to a peer, and the pong follows the peer's answers, since each side
// sends everything by its first stream. So a peer whose pong has come has read those packets.

// pings holds the numbers of the last ping to a peer and of the last pong from it.
type pings struct {
	sent, answered uint32
	// position is where the last ping lies in its stream.
	position int64
}

// Lagging implements link.Link.
func (l *Link) Lagging(to *link.Route, mark *link.Mark) bool {
	isLocal := l.isLocal(to.Addr)
	if isLocal && to.QPN == wire.ManagementQP {
		return l.base.Lagging(to, mark)
	}
	p := l.peers[l.pathOf(to)]
	switch {
	case p == nil:
		return false
	case len(p.streams) == 0:
		// Only the device itself answers a hello.
		return isLocal && p.dialing && l.base.Presence(to.Addr, to.QPN) == link.Present
	}
	return !p.hasPassed(mark) && (isLocal || p.isMoving())
}

// hasPassed reports whether a ping as late as the mark has been answered, and keeps one on its way.
func (p *peer) hasPassed(mark *link.Mark) bool {
	s, next := p.streams[0], link.Mark(p.pings.sent)+1
	hasPassed := *mark != 0 && link.Mark(p.pings.answered) >= *mark
	if *mark == 0 || hasPassed || *mark > next {
		*mark = next
	}
	if p.pings.answered == p.pings.sent {
		p.pings.sent++
		p.pings.position = s.written + int64(len(s.backlog))
		s.sendControl(kindPing, p.pings.sent)
	}
	return hasPassed
}

// isMoving says that the last ping, or its pong, is in a queue that moves. Another host may have gone in silence.
func (p *peer) isMoving() bool {
	s, now := p.streams[0], time.Now()
	s.check(now)
	isLeaving := s.seen.acknowledged < p.pings.position && now.Sub(s.takenAt) < stallTimeout
	return isLeaving || now.Sub(s.heardAt) < stallTimeout
}

// control implements sink.
func (s *stream) control(kind uint8, number uint32) {
	if p := s.peer; kind == kindPing {
		p.streams[0].sendControl(kindPong, number)
	} else if number == p.pings.sent {
		p.pings.answered = number
	}
}

// controlRoom is what a backlog keeps for a ping and a pong. A peer sends no second ping before its pong.
const controlRoom = 4 << 10

func (s *stream) sendControl(kind uint8, number uint32) {
	if len(s.backlog) < maxBacklog+controlRoom {
		s.backlog = appendControl(s.backlog, kind, number)
		s.flushSoon()
	}
}
