package cm

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// These are for injected faults.

// AnnouncePowerCut tells the peers that this process is about to lose power. One on the same host
// would otherwise see that it is gone, and disconnect at once as if it had been killed.
func (m *Manager) AnnouncePowerCut() {
	for _, p := range m.peers {
		p.send(mad.KeepalivePowerCut)
	}
}

// PeersLostPower stands for AnnouncePowerCut by every present peer at an address.
func (m *Manager) PeersLostPower(addr netip.Addr) {
	for _, p := range m.peers {
		if p.way.Dest == addr {
			p.lostPower = true
		}
	}
}

// drawDoom says whether the handshake is to fail. Its event then comes after the call, as any does.
func (id *ID) drawDoom(now time.Duration) bool {
	const delay = time.Millisecond
	m := id.manager
	if m.Doom != nil {
		id.doom = m.Doom(id.passive)
	}
	if id.doom != 0 {
		m.timers.set(&id.timer, now+delay)
	}
	return id.doom != 0
}

func (id *ID) meetDoom(now time.Duration) {
	event := Event{Kind: Unreachable, Err: errs.New(syscall.ETIMEDOUT, "--faults made the handshake with %v time out", id.remote)}
	reason := mad.ReasonTimeout
	switch {
	case id.doom == Unreachable:
	case id.path.Type == UD:
		event.Status = statusFor(mad.ReasonConsumer)
		event.PrivateData = make([]byte, maxUDReplyData)
		event.Err = errs.New(syscall.ECONNREFUSED, "--faults made %v refuse the lookup", id.remote)
	default:
		reason = mad.ReasonConsumer
		event = rejection(&mad.REJ{Reason: reason})
	}
	if id.passive {
		id.sendREJ(reason, nil) // The peer would otherwise wait out its own timeout.
	}
	id.finish(now, event)
}
