package device

import (
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// HoldPortDown has an injected fault take the port down, or let go of it. The port comes up when every
// fault has let go. Each shard of the device must be told, with its lock.
func (s *Shard) HoldPortDown(hold bool) {
	wasActive := s.Active()
	if hold {
		s.portHolds++
	} else {
		s.portHolds--
	}
	s.PortDown = s.portHolds > 0
	switch {
	case s.Active() == wasActive, s.NIC.Sibling != nil:
	case wasActive:
		s.Raise(transport.Event{Type: verbs.EventPortError})
	default:
		s.Raise(transport.Event{Type: verbs.EventPortActive})
	}
}
