package transport

import "github.com/softverbs/softverbs/internal/verbs"

// These types are defined in package verbs.
//
//nolint:revive // see there
type (
	Status          = verbs.Status
	CompletionKind  = verbs.CompletionKind
	CompletionFlags = verbs.CompletionFlags
	EventType       = verbs.EventType
	Op              = verbs.Op
	Flags           = verbs.Flags
	QPKind          = verbs.QPKind
	State           = verbs.State
	Mask            = verbs.Mask
)

// These constants are defined in package verbs.
const (
	Success                = verbs.Success
	LocalLengthError       = verbs.LocalLengthError
	LocalOperationError    = verbs.LocalOperationError
	LocalProtectionError   = verbs.LocalProtectionError
	Flushed                = verbs.Flushed
	BindError              = verbs.BindError
	BadResponse            = verbs.BadResponse
	LocalAccessError       = verbs.LocalAccessError
	RemoteInvalidRequest   = verbs.RemoteInvalidRequest
	RemoteAccessError      = verbs.RemoteAccessError
	RemoteOperationError   = verbs.RemoteOperationError
	RetryExceeded          = verbs.RetryExceeded
	RNRRetryExceeded       = verbs.RNRRetryExceeded
	CompletedSend          = verbs.CompletedSend
	CompletedWrite         = verbs.CompletedWrite
	CompletedRead          = verbs.CompletedRead
	CompletedCompareSwap   = verbs.CompletedCompareSwap
	CompletedFetchAdd      = verbs.CompletedFetchAdd
	CompletedBind          = verbs.CompletedBind
	CompletedInvalidate    = verbs.CompletedInvalidate
	CompletedFlush         = verbs.CompletedFlush
	CompletedAtomicWrite   = verbs.CompletedAtomicWrite
	CompletedRegister      = verbs.CompletedRegister
	CompletedReceive       = verbs.CompletedReceive
	CompletedReceiveWrite  = verbs.CompletedReceiveWrite
	WithGRH                = verbs.WithGRH
	WithImmediate          = verbs.WithImmediate
	WithInvalidate         = verbs.WithInvalidate
	EventCQError           = verbs.EventCQError
	EventQPFatal           = verbs.EventQPFatal
	EventInvalidRequest    = verbs.EventInvalidRequest
	EventAccessError       = verbs.EventAccessError
	EventEstablished       = verbs.EventEstablished
	EventSQDrained         = verbs.EventSQDrained
	EventDeviceFatal       = verbs.EventDeviceFatal
	EventPortActive        = verbs.EventPortActive
	EventPortError         = verbs.EventPortError
	EventSRQLimit          = verbs.EventSRQLimit
	EventLastWQE           = verbs.EventLastWQE
	EventNVMePCIError      = verbs.EventNVMePCIError
	EventNVMeTimeout       = verbs.EventNVMeTimeout
	EventUnsupportedNVMfOp = verbs.EventUnsupportedNVMfOp
	OpWrite                = verbs.OpWrite
	OpWriteImmediate       = verbs.OpWriteImmediate
	OpSend                 = verbs.OpSend
	OpSendImmediate        = verbs.OpSendImmediate
	OpRead                 = verbs.OpRead
	OpCompareSwap          = verbs.OpCompareSwap
	OpFetchAdd             = verbs.OpFetchAdd
	OpInvalidate           = verbs.OpInvalidate
	OpBind                 = verbs.OpBind
	OpSendInvalidate       = verbs.OpSendInvalidate
	OpFlush                = verbs.OpFlush
	OpAtomicWrite          = verbs.OpAtomicWrite
	OpRegister             = verbs.OpRegister
	Fence                  = verbs.Fence
	Signaled               = verbs.Signaled
	Solicited              = verbs.Solicited
	Inline                 = verbs.Inline
	RC                     = verbs.RC
	UC                     = verbs.UC
	UD                     = verbs.UD
	Reset                  = verbs.Reset
	Init                   = verbs.Init
	ReadyToReceive         = verbs.ReadyToReceive
	ReadyToSend            = verbs.ReadyToSend
	Draining               = verbs.Draining
	SendError              = verbs.SendError
	Error                  = verbs.Error
	SetState               = verbs.SetState
	SetCurrentState        = verbs.SetCurrentState
	SetNotifyDrained       = verbs.SetNotifyDrained
	SetAccess              = verbs.SetAccess
	SetPKeyIndex           = verbs.SetPKeyIndex
	SetPort                = verbs.SetPort
	SetQKey                = verbs.SetQKey
	SetDest                = verbs.SetDest
	SetMTU                 = verbs.SetMTU
	SetTimeout             = verbs.SetTimeout
	SetRetries             = verbs.SetRetries
	SetRNRRetries          = verbs.SetRNRRetries
	SetReceivePSN          = verbs.SetReceivePSN
	SetInitiatorDepth      = verbs.SetInitiatorDepth
	SetRNRTimer            = verbs.SetRNRTimer
	SetSendPSN             = verbs.SetSendPSN
	SetResponderResources  = verbs.SetResponderResources
	SetMigrationState      = verbs.SetMigrationState
	SetDestQP              = verbs.SetDestQP
)
