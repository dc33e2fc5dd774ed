package verbs

import "fmt"

// Op is what a work request does, numbered as in libibverbs.
type Op uint8

// The operations.
const (
	OpWrite          Op = 0
	OpWriteImmediate Op = 1
	OpSend           Op = 2
	OpSendImmediate  Op = 3
	OpRead           Op = 4
	OpCompareSwap    Op = 5
	OpFetchAdd       Op = 6
	OpInvalidate     Op = 7
	OpBind           Op = 8
	OpSendInvalidate Op = 9
	OpConfigure      Op = 11 // mlx5dv's, for an indirect key
	OpFlush          Op = 14
	OpAtomicWrite    Op = 15
	OpRegister       Op = 31 // libibverbs has no such request
)

var opNames = map[Op]string{
	OpWrite:          "WRITE",
	OpWriteImmediate: "WRITE with immediate",
	OpSend:           "SEND",
	OpSendImmediate:  "SEND with immediate",
	OpSendInvalidate: "SEND with invalidate",
	OpRead:           "READ",
	OpCompareSwap:    "compare-and-swap",
	OpFetchAdd:       "fetch-and-add",
	OpFlush:          "FLUSH",
	OpAtomicWrite:    "ATOMIC WRITE",
	OpInvalidate:     "local invalidate",
	OpBind:           "window bind",
	OpRegister:       "fast registration",
	OpConfigure:      "key configuration",
}

func (o Op) String() string {
	if name, known := opNames[o]; known {
		return name
	}
	return fmt.Sprintf("operation %d", uint8(o))
}

// Flags modify a work request, numbered as in libibverbs.
type Flags uint8

// The flags.
const (
	Fence     Flags = 1 << 0
	Signaled  Flags = 1 << 1
	Solicited Flags = 1 << 2
	Inline    Flags = 1 << 3
)
