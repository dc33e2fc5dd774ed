package rdma

import (
	"time"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// Status is how a request ended. Each but Success is also an error.
type Status uint8

// The statuses, numbered as in libibverbs.
const (
	Success              = Status(verbs.Success)
	LocalLengthError     = Status(verbs.LocalLengthError) // the message is too long, or the receive too short
	LocalOperationError  = Status(verbs.LocalOperationError)
	LocalProtectionError = Status(verbs.LocalProtectionError) // a Buffer is not registered, or lacks LocalWrite
	Flushed              = Status(verbs.Flushed)              // not executed, or not known to be: the QP had failed
	BindError            = Status(verbs.BindError)            // of a window, or of a fast registration
	BadResponse          = Status(verbs.BadResponse)
	LocalAccessError     = Status(verbs.LocalAccessError)
	RemoteInvalidRequest = Status(verbs.RemoteInvalidRequest) // the peer's device or QP can't execute the request
	RemoteAccessError    = Status(verbs.RemoteAccessError)    // the rkey, the range or a right is wrong
	RemoteOperationError = Status(verbs.RemoteOperationError) // the peer's memory or storage failed
	RetryExceeded        = Status(verbs.RetryExceeded)        // the peer doesn't answer
	RNRRetryExceeded     = Status(verbs.RNRRetryExceeded)     // the peer posts no receive
)

func (s Status) Error() string { return verbs.Status(s).String() }

// Op says what kind of request completed.
type Op uint8

// The kinds, numbered as libibverbs' completion opcodes.
const (
	OpSend         = Op(verbs.CompletedSend)
	OpWrite        = Op(verbs.CompletedWrite)
	OpRead         = Op(verbs.CompletedRead)
	OpCompareSwap  = Op(verbs.CompletedCompareSwap)
	OpFetchAdd     = Op(verbs.CompletedFetchAdd)
	OpBind         = Op(verbs.CompletedBind)
	OpInvalidate   = Op(verbs.CompletedInvalidate)
	OpFlush        = Op(verbs.CompletedFlush)
	OpAtomicWrite  = Op(verbs.CompletedAtomicWrite)
	OpRegister     = Op(verbs.CompletedRegister)
	OpReceive      = Op(verbs.CompletedReceive)
	OpReceiveWrite = Op(verbs.CompletedReceiveWrite) // the peer's WRITE with immediate
)

func (o Op) String() string { return verbs.CompletionKind(o).String() }

// Completion reports the end of a request or a receive. After an error, a card's profile fills in only
// ID, Status and QP.
type Completion struct {
	ID     uint64
	Status Status
	Op     Op
	// HasImmediate says that Immediate holds the peer's value.
	HasImmediate bool
	Immediate    uint32
	// Invalidated is the key that the peer's SEND invalidated, or 0.
	Invalidated uint32
	// Length is that of the message. For a datagram it includes the GRHSize bytes before it.
	Length int
	// QP is the number of this side's QP; SourceQP, for a receive, that of the sender's.
	QP, SourceQP uint32
	// Time is when the request ended, on the clock of [Device.Clock]. It is 0 on a device without
	// Timestamps.
	Time time.Duration
}

// Err returns nil for Success, and else the Status. [QP.Err] gives the cause.
func (c Completion) Err() error {
	if c.Status == Success {
		return nil
	}
	return c.Status
}

// Clock returns the device's time, which counts from an arbitrary start.
func (d *Device) Clock() time.Duration { return get(d, d.shard.Now) }

func (d *Device) completion(c *transport.Completion) Completion {
	out := Completion{ID: c.ID, Status: Status(c.Status), Op: Op(c.Kind), Length: int(c.Length), QP: uint32(c.QP), SourceQP: uint32(c.SourceQP)}
	switch {
	case c.Flags&verbs.WithImmediate != 0:
		out.HasImmediate = true
		out.Immediate = c.Immediate
	case c.Flags&verbs.WithInvalidate != 0:
		out.Invalidated = c.Immediate
	}
	if c.Status != verbs.Success && d.shard.Caps.Behavior.ErrorCompletions != verbs.FieldsWithOpcode {
		out.Op = 0
	}
	if d.shard.Caps.Timestamps {
		out.Time = c.Time
	}
	return out
}
