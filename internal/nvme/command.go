package nvme

// The sizes of queue entries.
const (
	CommandSize    = 64
	CompletionSize = 16
)

// Opcode is a command's operation. Admin and I/O queues number theirs separately.
type Opcode uint8

// The I/O opcodes.
const (
	OpFlush             Opcode = 0x00
	OpWrite             Opcode = 0x01
	OpRead              Opcode = 0x02
	OpWriteZeroes       Opcode = 0x08
	OpDatasetManagement Opcode = 0x09
)

// The admin opcodes, and the one for Fabrics commands on any queue.
const (
	OpGetLogPage  Opcode = 0x02
	OpIdentify    Opcode = 0x06
	OpAbort       Opcode = 0x08
	OpSetFeatures Opcode = 0x09
	OpGetFeatures Opcode = 0x0A
	OpAsyncEvent  Opcode = 0x0C
	OpKeepAlive   Opcode = 0x18
	OpFabrics     Opcode = 0x7F
)

// The bits of Command.Flags.
const (
	FlagsFused   = 0x03
	FlagsPointer = 0xC0 // the kind of data pointer
	FlagSGL      = 0x40 // the only kind that Fabrics allows
)

// AllNamespaces is the broadcast namespace ID.
const AllNamespaces = 0xFFFFFFFF

// Command is a submission queue entry. Each command family has constructors and accessors for its
// use of the command dwords.
type Command struct {
	Opcode     Opcode
	Flags      uint8
	ID         uint16
	NSID       uint32
	CDW2, CDW3 uint32
	Metadata   uint64
	Data       SGL

	CDW10, CDW11, CDW12, CDW13, CDW14, CDW15 uint32
}

// NewCommand returns a command with no arguments, such as a Flush or a Keep Alive.
func NewCommand(opcode Opcode, nsid uint32) Command {
	return Command{Opcode: opcode, Flags: FlagSGL, NSID: nsid}
}

// ToController reports whether the command's data, if any, comes from the host.
func (c *Command) ToController() bool { return c.direction() == 1 }

// ToHost reports whether the command's data, if any, goes to the host.
func (c *Command) ToHost() bool { return c.direction() == 2 }

func (c *Command) direction() uint8 {
	if c.Opcode == OpFabrics {
		return uint8(c.FabricsType()) & 3
	}
	return uint8(c.Opcode) & 3
}

// Completion is a completion queue entry.
type Completion struct {
	Result      uint64
	SQHead      uint16
	SQID        uint16
	ID          uint16
	StatusPhase uint16
}

// Status returns the command's outcome, without its DoNotRetry and other hint bits.
func (c *Completion) Status() Status { return Status(c.StatusPhase >> 1).Code() }

// Retryable reports whether the controller left DoNotRetry clear.
func (c *Completion) Retryable() bool { return Status(c.StatusPhase>>1)&DoNotRetry == 0 }

// SetStatus stores a status, hint bits included, and keeps the phase.
func (c *Completion) SetStatus(s Status) { c.StatusPhase = uint16(s)<<1 | c.StatusPhase&1 }

// Phase is the bit that flips each time a completion ring wraps. Fabrics doesn't use it.
func (c *Completion) Phase() bool { return c.StatusPhase&1 != 0 }

// SetPhase stores the phase bit.
func (c *Completion) SetPhase(phase bool) { c.StatusPhase = c.StatusPhase&^1 | uint16(bit(phase)) }
