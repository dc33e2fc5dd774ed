package nvmf

import "github.com/softverbs/softverbs/internal/nvme"

// Status is why a controller refused or failed a command: NVMe's status code type and code.
type Status uint16

// Some statuses, for [errors.Is]. A controller may give others.
const (
	InvalidOpcode    Status = 0x001 // the controller lacks the command
	InvalidField     Status = 0x002 // an argument is wrong
	InternalError    Status = 0x006 // the controller or its drive has failed
	InvalidNamespace Status = 0x00B // there is no such namespace
	WriteProtected   Status = 0x020 // the namespace is read-only
	OutOfRange       Status = 0x080 // the blocks go past the end of the namespace
	CapacityExceeded Status = 0x081 // the storage is full
	HostNotAllowed   Status = 0x184 // from Connect: the subsystem doesn't allow this host
	WriteFault       Status = 0x280 // the storage failed a write or a sync
	ReadError        Status = 0x281 // the storage failed a read
	GuardError       Status = 0x282 // a block doesn't match its checksum
	AppTagError      Status = 0x283 // a block has another application tag
	RefTagError      Status = 0x284 // a block has another reference tag
)

// Error describes the status, and gives its number.
func (s Status) Error() string { return nvme.Status(s).Error() }

func errorOf(c *nvme.Completion) error {
	if c.Status() == nvme.Success {
		return nil
	}
	return Status(c.Status())
}

var badParameters = map[uint64]string{
	nvme.BadQueueID: "the queue ID is wrong", nvme.BadQueueSize: "the queue size is wrong", nvme.BadHostID: "the host ID is wrong",
	nvme.BadControllerID: "there is no such controller", nvme.BadSubsystemNQN: "there is no such subsystem", nvme.BadHostNQN: "the host's NQN is wrong",
}

// connectFailure describes a status of CONNECT, whose number means something else for other commands.
type connectFailure struct {
	Status
	reason string
}

func (r connectFailure) Error() string { return r.reason }
func (r connectFailure) Unwrap() error { return r.Status }

func connectError(status nvme.Status, result uint64) error {
	switch reason := badParameters[uint64(uint32(result))]; {
	case status == nvme.ConnectInvalidParameter && reason != "":
		return connectFailure{Status(status), reason}
	case status == nvme.ConnectControllerBusy:
		return connectFailure{Status(status), "the subsystem is busy, or its drive has failed"}
	}
	return Status(status)
}
