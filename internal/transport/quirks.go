package transport

import (
	"errors"
	"fmt"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// These are errors that a profile may report in another way than the specification does.

// failUnsent ends the oldest request, which failLocally has stopped.
func (qp *QP) failUnsent(entry *sendEntry) {
	if !qp.nic.Caps.Behavior.FlushLocalErrors || errors.Is(qp.req.failure, ErrInjected) {
		qp.failOldest(entry.status, qp.req.failure)
		return
	}
	cause := fmt.Errorf("%v: %w", entry.Op, qp.req.failure)
	qp.nic.explain(fmt.Errorf("QP %#x: %v, which profile %s reports as %v: %w", qp.number, entry.status, qp.nic.Caps.Profile, verbs.Flushed, cause))
	qp.raiseIfOffloaded()
	qp.Fail(cause)
}

// badReceive is the NAK for a message that its receive can't take.
func (qp *QP) badReceive(syndrome wire.Syndrome, status verbs.Status, cause error) *nak {
	if qp.nic.Caps.Behavior.BadReceiveIsOperationError {
		return &nak{wire.NakOperation, verbs.LocalOperationError, cause}
	}
	return &nak{syndrome, status, cause}
}

// loosen brings into range the attributes that a device with LooseAttributes doesn't check.
func (n *NIC) loosen(a *Attributes, mask verbs.Mask) error {
	if unknown := a.Access &^ verbs.Known; mask&verbs.SetAccess != 0 && unknown != 0 {
		return errs.Invalid("a QP has no access flag %#x", uint32(unknown))
	}
	a.PKeyIndex = 0
	a.DestQP &= wire.MaxQPN
	a.RNRTimer &= 31
	a.Retries = min(a.Retries, 7)
	a.RNRRetries = min(a.RNRRetries, 7)
	a.ResponderResources = uint8(min(int(a.ResponderResources), n.Caps.MaxReadsAndAtomics))
	return nil
}
