package verbs

import "fmt"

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
	CompletedConfigure    CompletionKind = 135
)

var completionNames = map[CompletionKind]string{
	CompletedSend:         "SEND",
	CompletedWrite:        "WRITE",
	CompletedRead:         "READ",
	CompletedCompareSwap:  "compare-and-swap",
	CompletedFetchAdd:     "fetch-and-add",
	CompletedBind:         "bind",
	CompletedInvalidate:   "invalidate",
	CompletedFlush:        "FLUSH",
	CompletedAtomicWrite:  "ATOMIC WRITE",
	CompletedRegister:     "fast registration",
	CompletedReceive:      "receive",
	CompletedReceiveWrite: "received WRITE",
	CompletedConfigure:    "key configuration",
}

func (k CompletionKind) String() string {
	if name, known := completionNames[k]; known {
		return name
	}
	return fmt.Sprintf("operation %d", uint8(k))
}

// CompletionFlags say which of a completion's fields hold, numbered as in libibverbs.
type CompletionFlags uint8

// The flags.
const (
	WithGRH        CompletionFlags = 1 << 0
	WithImmediate  CompletionFlags = 1 << 1
	WithInvalidate CompletionFlags = 1 << 3
)
