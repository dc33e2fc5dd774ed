package device

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// CMHandler is what the Owner of a cm.ID must be. A listener's gets the Request events. It runs
// with the lock held, and may call the transport and the CM.
type CMHandler interface{ HandleCM(cm.Event) }

type cmHost struct {
	link.Link
	shard *Shard
}

func (h cmHost) Send(to netip.Addr, mad []byte) { h.shard.NIC.SendManagement(to, mad) }

func (h cmHost) Event(event cm.Event) {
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
	from netip.Addr
	data []byte
}

const maxWaitingMADs = 4096

func (s *Shard) queueMAD(from netip.Addr, mad []byte) {
	if len(s.mads.waiting) >= maxWaitingMADs {
		s.Counters.Inc(stats.DroppedOverflow)
		return
	}
	s.mads.waiting = append(s.mads.waiting, receivedMAD{from, slices.Clone(mad)})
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
		s.CM.Receive(s.now, mad.from, mad.data)
	}
	clear(q.waiting)
	q.waiting = q.waiting[:0]
	q.steps = 0
	s.lingering.Broadcast()
	return true
}

// PathAttributes returns a QP's attributes for the connection that an ID describes, as Linux's CM
// gives them. The caller picks the state and the mask.
func (s *Shard) PathAttributes(id *cm.ID) transport.Attributes {
	path := id.Path()
	// A request is only an offer. A reply is binding, so a depth beyond the profile's must make the
	// QP's transition fail, as it does in mlx5_ib_modify_qp.
	if id.Passive() {
		most := uint8(s.Caps.MaxReadsAndAtomics)
		path.InitiatorDepth = min(path.InitiatorDepth, most)
		path.ResponderResources = min(path.ResponderResources, most)
	}
	a := transport.Attributes{
		Port: 1, Access: verbs.RemoteWrite, QKey: path.QKey, MTU: path.MTU, DestQP: path.RemoteQPN,
		Dest:       transport.Address{GID: id.Remote().Addr().As16(), TrafficClass: path.TrafficClass, HopLimit: path.HopLimit},
		ReceivePSN: path.ReceivePSN, SendPSN: path.SendPSN,
		Timeout: path.AckTimeout, Retries: path.RetryCount, RNRRetries: path.RNRRetryCount,
		InitiatorDepth: path.InitiatorDepth, ResponderResources: path.ResponderResources,
	}
	if a.ResponderResources > 0 {
		a.Access |= verbs.RemoteRead | verbs.RemoteAtomic | verbs.FlushGlobal | verbs.FlushPersistent
	}
	return a
}

// Ready takes a QP from Reset or Init to ReadyToSend with these attributes.
func Ready(qp *transport.QP, a transport.Attributes) error {
	for a.State = verbs.Init; a.State <= verbs.ReadyToSend; a.State++ {
		if qp.State() == verbs.Init && a.State == verbs.Init {
			continue
		}
		mask := qp.RequiredFor(a.State)
		if a.State == verbs.ReadyToReceive && qp.Kind() != verbs.UD {
			mask |= verbs.SetAccess
		}
		if err := qp.Modify(a, mask); err != nil {
			return err
		}
	}
	return nil
}
