package transport

import (
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/wire"
)

// Status is how a work request ended, numbered as in libibverbs.
type Status uint8

// The statuses.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalOperationError  Status = 2
	LocalProtectionError Status = 4
	Flushed              Status = 5
	BindError            Status = 6
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
)

var statusNames = map[Status]string{
	Success: "success", LocalLengthError: "local length error", LocalOperationError: "local operation error",
	LocalProtectionError: "local protection error", Flushed: "work request flushed", BindError: "bind error",
	BadResponse: "bad response", LocalAccessError: "local access error", RemoteInvalidRequest: "remote invalid request",
	RemoteAccessError: "remote access error", RemoteOperationError: "remote operation error",
	RetryExceeded: "transport retries exceeded", RNRRetryExceeded: "receiver-not-ready retries exceeded",
}

func (s Status) String() string {
	if name, known := statusNames[s]; known {
		return name
	}
	return fmt.Sprintf("status %d", uint8(s))
}

// CompletionKind says what completed, numbered as libibverbs' completion opcodes.
type CompletionKind uint8

// The kinds.
const (
	CompletedSend         CompletionKind = 0
	CompletedWrite        CompletionKind = 1
	CompletedRead         CompletionKind = 2
	CompletedCompareSwap  CompletionKind = 3
	CompletedFetchAdd     CompletionKind = 4
	CompletedBind         CompletionKind = 5
	CompletedInvalidate   CompletionKind = 6
	CompletedFlush        CompletionKind = 8
	CompletedAtomicWrite  CompletionKind = 9
	CompletedRegister     CompletionKind = 64 // libibverbs has no such request
	CompletedReceive      CompletionKind = 128
	CompletedReceiveWrite CompletionKind = 129 // a WRITE with immediate
)

// CompletionFlags say which of a completion's fields hold, numbered as in libibverbs.
type CompletionFlags uint8

// The flags.
const (
	WithGRH        CompletionFlags = 1 << 0
	WithImmediate  CompletionFlags = 1 << 1
	WithInvalidate CompletionFlags = 1 << 3
)

// Completion reports the end of a work request. It holds no pointer.
type Completion struct {
	ID uint64
	// Time is the NIC's time when the request ended.
	Time   time.Duration
	Length uint32
	// Immediate is the immediate data, in host order, or the key that was invalidated.
	Immediate    uint32
	QP, SourceQP wire.QPN
	Status       Status
	Kind         CompletionKind
	Flags        CompletionFlags
}

// EventType is a kind of asynchronous event, numbered as in libibverbs.
type EventType int

// The events.
const (
	EventCQError        EventType = 0
	EventQPFatal        EventType = 1
	EventInvalidRequest EventType = 2
	EventAccessError    EventType = 3
	EventEstablished    EventType = 4
	EventSQDrained      EventType = 5
	EventDeviceFatal    EventType = 8
	EventPortActive     EventType = 9
	EventPortError      EventType = 10
	EventSRQLimit       EventType = 15
	EventLastWQE        EventType = 16

	// Those of NVMe-oF offload lie far above libibverbs' own.
	EventNVMePCIError      EventType = 0x5600
	EventNVMeTimeout       EventType = 0x5601
	EventUnsupportedNVMfOp EventType = 0x5602
)

// Event is an asynchronous event. It concerns one of the objects, or else the device.
type Event struct {
	Type EventType
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
	// Controller is the Owner of an NVMe controller of that SRQ.
	Controller any
}
