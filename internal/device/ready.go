package device

import (
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// Ready takes a QP from Reset or Init to ReadyToSend with these attributes, for a caller that
// uses no connection manager.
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
