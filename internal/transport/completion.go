package transport

import (
	"structs"
	"time"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Completion reports the end of a work request. It holds no pointer.
type Completion struct {
	_  structs.HostLayout
	ID uint64
	// Time is the NIC's time when the request ended.
	Time   time.Duration
	Length uint32
	// Immediate is the immediate data, in host order, or the key that was invalidated.
	Immediate    uint32
	QP, SourceQP wire.QPN
	Status       verbs.Status
	Kind         verbs.CompletionKind
	Flags        verbs.CompletionFlags

	solicited bool
	// slots is how many slots of its work queue polling the completion frees.
	slots uint32
	// IPv6 says which kind of header a datagram's GRH holds.
	IPv6 bool
}

// Event is an asynchronous event. It concerns one of the objects, or else the device.
type Event struct {
	Type verbs.EventType
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
	// Controller is the Owner of an NVMe controller of that SRQ.
	Controller any
}
