package nvmf

import "github.com/softverbs/softverbs/internal/nvme"

// Status is why a controller refused or failed a command: NVMe's status code type and code.
type Status uint16

// Some statuses, for [errors.Is].
const (
	InvalidOpcode    Status = 0x001
	InvalidField     Status = 0x002
	InternalError    Status = 0x006
	InvalidNamespace Status = 0x00B
	WriteProtected   Status = 0x020
	OutOfRange       Status = 0x080
	CapacityExceeded Status = 0x081
	HostNotAllowed   Status = 0x184
	WriteFault       Status = 0x280
	ReadError        Status = 0x281
	GuardError       Status = 0x282
	AppTagError      Status = 0x283
	RefTagError      Status = 0x284
)

func (s Status) Error() string { return nvme.Status(s).Error() }

func errorOf(c *nvme.Completion) error {
	if c.Status() == nvme.Success {
		return nil
	}
	return Status(c.Status())
}
