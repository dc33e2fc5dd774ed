package device

import (
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/transport"
)

// ackPolicy decides when owed ACKs leave. Usually that is at the end of the step that earned them.
// But while the application answers each message at once, an ACK waits a moment to share the
// answer's system call, as TCP's does. The ACK of a message that completes a receive waits only in an
// AckStore, since the application may end in any way once it has seen the completion.
type ackPolicy struct {
	owedAt  time.Duration // when ACKs last became owed
	holding bool
	// answering rises when the application sends something soon after that, and falls when not.
	answering int

	// newStore is called when a store is first needed. store is nil if there is none.
	newStore func() AckStore
	store    AckStore
}

// AckStore keeps an ACK where another process will send it if this one dies.
type AckStore interface {
	Store(from, to netip.Addr, ack []byte)
	Clear()
}

// KeepAcksIn gives the shards a way to get an AckStore each. It may return nil. This needs every lock.
func (d *Device) KeepAcksIn(newStore func() AckStore) {
	for _, shard := range d.shards {
		// A store's ACK is sent over UDP, which may not reach a peer of the TCP link.
		if !shard.Info().Buffered {
			shard.acks.newStore = newStore
		}
	}
}

const (
	ackDelay = 20 * time.Microsecond
	// answerTime is how soon a send must follow a message to count as its answer.
	answerTime = 100 * time.Microsecond
	// maxAnswering is how many late answers in a row end the holding, so that one hiccup doesn't.
	maxAnswering = 3
)

func (a *ackPolicy) received(nic *transport.NIC, now time.Duration) {
	if !a.holding && nic.OwesAcks() {
		a.owedAt, a.holding = now, a.answering > 0
	}
}

func (a *ackPolicy) due(nic *transport.NIC, now time.Duration, sent bool) bool {
	switch {
	case sent && now-a.owedAt < answerTime:
		a.answering = min(a.answering+1, maxAnswering)
	case a.holding && !sent && now < a.owedAt+ackDelay:
		if !nic.AckUrgent() || a.secure(nic) {
			return false
		}
	case a.holding:
		a.answering--
	}
	a.holding = false
	return nic.OwesAcks()
}

// secure stores the owed ACK, if it can. Only a peer on this host gets such an ACK in time, since
// only that one waits while this process is stopped or dumps its core.
func (a *ackPolicy) secure(nic *transport.NIC) (stored bool) {
	if a.store == nil && a.newStore == nil {
		return false
	}
	route, ack := nic.OnlyAck()
	if ack == nil || !route.Source.IsValid() || route.Addr.IsLinkLocalUnicast() {
		return false
	}
	if a.store == nil {
		a.store = a.newStore()
		a.newStore = nil
		if a.store == nil {
			return false
		}
	}
	a.store.Store(route.Source, route.Addr, ack)
	return true
}

// sent is called once the link has flushed every owed ACK.
func (a *ackPolicy) sent() {
	if a.store != nil {
		a.store.Clear()
	}
}

func (a *ackPolicy) deadline() time.Duration {
	if a.holding {
		return a.owedAt + ackDelay
	}
	return Never
}
