package nvme

import "fmt"

// Status is a command's outcome: a status code type, a code, and hint bits. It is an error.
type Status uint16

// DoNotRetry is the hint that the same command would fail again.
const DoNotRetry Status = 0x4000

// The generic statuses.
const (
	Success            Status = 0x000
	InvalidOpcode      Status = 0x001
	InvalidField       Status = 0x002
	CommandIDConflict  Status = 0x003
	DataTransferError  Status = 0x004
	InternalError      Status = 0x006
	AbortRequested     Status = 0x007
	QueueDeleted       Status = 0x008
	InvalidNamespace   Status = 0x00B
	CommandSequence    Status = 0x00C
	InvalidSGLLength   Status = 0x00F
	InvalidSGLType     Status = 0x011
	InvalidSGLOffset   Status = 0x016
	HostIDInconsistent Status = 0x018
	WriteProtected     Status = 0x020
	LBAOutOfRange      Status = 0x080
	CapacityExceeded   Status = 0x081
	NamespaceNotReady  Status = 0x082
)

// The statuses of particular commands. Those of CONNECT share numbers with those of I/O commands.
const (
	AsyncEventLimit      Status = 0x105
	InvalidLogPage       Status = 0x109
	FeatureNotSaveable   Status = 0x10D
	FeatureNotChangeable Status = 0x10E
	InvalidProtection    Status = 0x181

	ConnectBadFormat        Status = 0x180
	ConnectControllerBusy   Status = 0x181
	ConnectInvalidParameter Status = 0x182
	ConnectInvalidHost      Status = 0x184
)

// The media errors.
const (
	WriteFault Status = 0x280
	ReadError  Status = 0x281
	GuardCheck Status = 0x282
	AppCheck   Status = 0x283
	RefCheck   Status = 0x284
)

var statusTexts = map[Status]string{
	Success:                 "success",
	InvalidOpcode:           "invalid opcode",
	InvalidField:            "invalid field in command",
	CommandIDConflict:       "command ID in use",
	DataTransferError:       "data transfer error",
	InternalError:           "internal error",
	AbortRequested:          "aborted on request",
	QueueDeleted:            "aborted because the queue was deleted",
	InvalidNamespace:        "invalid namespace or format",
	CommandSequence:         "command out of sequence",
	InvalidSGLLength:        "invalid data SGL length",
	InvalidSGLType:          "invalid SGL descriptor type",
	InvalidSGLOffset:        "invalid SGL offset",
	HostIDInconsistent:      "inconsistent host identifier",
	WriteProtected:          "the namespace is write protected",
	LBAOutOfRange:           "block address out of range",
	CapacityExceeded:        "capacity exceeded",
	NamespaceNotReady:       "the namespace isn't ready",
	AsyncEventLimit:         "too many asynchronous event requests",
	InvalidLogPage:          "invalid log page",
	FeatureNotSaveable:      "the feature can't be saved",
	FeatureNotChangeable:    "the feature can't be changed",
	InvalidProtection:       "invalid protection information, or on CONNECT a busy controller",
	ConnectBadFormat:        "conflicting attributes, or on CONNECT an incompatible format",
	ConnectInvalidParameter: "a write to a read-only range, or on CONNECT an invalid parameter",
	ConnectInvalidHost:      "the host isn't allowed to connect",
	WriteFault:              "write fault",
	ReadError:               "unrecovered read error",
	GuardCheck:              "guard check error",
	AppCheck:                "application tag check error",
	RefCheck:                "reference tag check error",
}

// Code returns the status without its hint bits.
func (s Status) Code() Status { return s & 0x7FF }

func (s Status) Error() string {
	if text, known := statusTexts[s.Code()]; known {
		return fmt.Sprintf("%s (NVMe status %#x)", text, uint16(s.Code()))
	}
	return fmt.Sprintf("NVMe status %#x", uint16(s.Code()))
}

// Is matches statuses whatever their hint bits.
func (s Status) Is(target error) bool {
	other, ok := target.(Status)
	return ok && other.Code() == s.Code()
}
