package device

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
)

// CMHandler is what the Owner of a cm.ID must be. A listener's gets the Request events. It runs
// with the lock held, and may call the transport and the CM.
type CMHandler interface{ HandleCM(cm.Event) }

// cmHost is the cm.Host of a shard.
type cmHost struct {
	link.Link
	shard *Shard
}

func (h cmHost) Send(way cm.Way, mad []byte) { h.shard.NIC.SendManagement(way.Source, way.Dest, mad) }

func (h cmHost) GIDs() []netip.Addr { return h.shard.Port.GIDs[:] }

func (h cmHost) DREQChanged(id *cm.ID) {
	if h.shard.OnConnection != nil {
		h.shard.OnConnection(id)
	}
}

func (h cmHost) Event(event cm.Event) {
	if h.shard.TraceCM != nil {
		h.shard.TraceCM(event)
	}
	if event.Kind == cm.Rejected || event.Kind == cm.Unreachable || event.Kind == cm.ConnectError {
		h.shard.Explain(fmt.Errorf("the connection with %v failed: %w", event.ID.Remote(), event.Err))
	}
	owner := event.ID.Owner
	if event.Kind == cm.Request {
		owner = event.Listener.Owner
	}
	if handler, ok := owner.(CMHandler); ok {
		handler.HandleCM(event)
	}
}

// madQueue holds CM messages until the packets that were sent before them have been handled. They
// come by another path, and a disconnect that overtook the last ACK would fail a finished request.
type madQueue struct {
	waiting []receivedMAD
	steps   int
}

type receivedMAD struct {
	from, to netip.Addr
	data     []byte
}

const maxWaitingMADs = 4096

func (s *Shard) queueMAD(from, to netip.Addr, mad []byte) {
	if len(s.mads.waiting) >= maxWaitingMADs {
		s.Counters.Inc(stats.DroppedOverflow)
		return
	}
	s.mads.waiting = append(s.mads.waiting, receivedMAD{from, to, slices.Clone(mad)})
}

func (s *Shard) handleMADs(linkIsQuiet bool) (handled bool) {
	q := &s.mads
	if len(q.waiting) == 0 {
		return false
	}
	q.steps++
	if !linkIsQuiet && q.steps < maxCatchUpSteps {
		return false
	}
	for _, mad := range q.waiting {
		s.CM.Receive(s.now, mad.from, mad.to, mad.data)
	}
	clear(q.waiting)
	q.waiting = q.waiting[:0]
	q.steps = 0
	s.lingering.Broadcast()
	return true
}
