package rdma

import (
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/transport"
)

// Status is how a request ended. Each but Success is also an error.
type Status uint8

// The statuses, numbered as in libibverbs.
const (
	Success              Status = 0
	LocalLengthError     Status = 1 // the message is too long, or the receive too short
	LocalOperationError  Status = 2
	LocalProtectionError Status = 4 // a Buffer is not registered, or lacks LocalWrite
	Flushed              Status = 5 // not executed, or not known to be: the QP had failed
	BindError            Status = 6 // of a window, or of a fast registration
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9  // the peer's device or QP can't execute the request
	RemoteAccessError    Status = 10 // the rkey, the range or a right is wrong
	RemoteOperationError Status = 11 // the peer's memory or storage failed
	RetryExceeded        Status = 12 // the peer doesn't answer
	RNRRetryExceeded     Status = 13 // the peer posts no receive
)

func (s Status) Error() string { return transport.Status(s).String() }

// Op says what kind of request completed.
type Op uint8

// The kinds, numbered as libibverbs' completion opcodes.
const (
	OpSend         Op = 0
	OpWrite        Op = 1
	OpRead         Op = 2
	OpCompareSwap  Op = 3
	OpFetchAdd     Op = 4
	OpBind         Op = 5
	OpInvalidate   Op = 6
	OpFlush        Op = 8
	OpAtomicWrite  Op = 9
	OpRegister     Op = 64
	OpReceive      Op = 128
	OpReceiveWrite Op = 129 // the peer's WRITE with immediate
)

var opNames = map[Op]string{
	OpSend: "SEND", OpWrite: "WRITE", OpRead: "READ", OpCompareSwap: "compare-and-swap", OpFetchAdd: "fetch-and-add",
	OpBind: "bind", OpInvalidate: "invalidate", OpFlush: "FLUSH", OpAtomicWrite: "ATOMIC WRITE",
	OpRegister: "fast registration", OpReceive: "receive", OpReceiveWrite: "received WRITE",
}

func (o Op) String() string {
	if name, known := opNames[o]; known {
		return name
	}
	return fmt.Sprintf("operation %d", uint8(o))
}

// Completion reports the end of a request or a receive.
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
	case c.Flags&transport.WithImmediate != 0:
		out.HasImmediate, out.Immediate = true, c.Immediate
	case c.Flags&transport.WithInvalidate != 0:
		out.Invalidated = c.Immediate
	}
	if d.shard.Caps.Timestamps {
		out.Time = c.Time
	}
	return out
}
