package device

import (
	"net/netip"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/transport"
)

// nicHost is the transport.Host of a shard.
type nicHost struct{ *Shard }

func (h nicHost) Event(event transport.Event) { h.Raise(event) }

func (h nicHost) Management(from, to netip.Addr, mad []byte) { h.queueMAD(from, to, mad) }

func (h nicHost) Sync(store mr.Store, memory []byte, done func(error)) {
	h.readied = true
	h.syncs.Add(1)
	store.Sync(memory, func(err error) {
		h.Lock()
		defer h.Unlock()
		h.syncs.Add(-1)
		if !h.closed {
			done(err)
			h.awaitNextSync()
		}
	})
}

// awaitNextSync keeps the goroutine that has just synced polling for a moment. A log's next FLUSH
// is about a round trip away, and then needs no thread woken for it.
func (s *Shard) awaitNextSync() {
	for until := s.now + 2*s.driver.Spin(); s.syncs.Load() == 0 && s.now < until && !s.closed; s.Step() {
		s.Unlock()
		s.Lock()
	}
}
