package nvme

// LogPage identifies a log.
type LogPage uint8

// The logs.
const (
	LogErrors            LogPage = 0x01 // ErrorEntry records, the newest first
	LogSMART             LogPage = 0x02
	LogFirmware          LogPage = 0x03
	LogChangedNamespaces LogPage = 0x04 // a NamespaceList
	LogEffects           LogPage = 0x05
	LogDiscovery         LogPage = 0x70 // a DiscoveryHeader, then DiscoveryEntry records
)

// GetLog is the arguments of a Get Log Page.
type GetLog struct {
	Page           LogPage
	Offset, Length uint64 // in bytes, multiples of 4
	RetainEvent    bool   // leave the page's asynchronous event masked
}

// Command returns the Get Log Page.
func (g GetLog) Command(nsid uint32) Command {
	c := NewCommand(OpGetLogPage, nsid)
	dwords := uint32(g.Length/4 - 1)
	c.CDW10 = dwords<<16 | bit(g.RetainEvent)<<15 | uint32(g.Page)
	c.CDW11 = dwords >> 16
	c.CDW12 = uint32(g.Offset)
	c.CDW13 = uint32(g.Offset >> 32)
	return c
}

// GetLog returns the arguments of a Get Log Page.
func (c *Command) GetLog() GetLog {
	return GetLog{
		Page: LogPage(c.CDW10), RetainEvent: c.CDW10&(1<<15) != 0,
		Offset: uint64(c.CDW13)<<32 | uint64(c.CDW12),
		Length: (uint64(c.CDW11<<16|c.CDW10>>16) + 1) * 4,
	}
}

// ErrorEntry records a failed command.
type ErrorEntry struct {
	Count       uint64 // from 1; 0 marks an unused entry
	SQID, ID    uint16
	StatusPhase uint16
	Location    uint16 // of the bad field, or 0xFFFF
	LBA         uint64
	NSID        uint32
	_           [36]byte
}

// Counter is a 128-bit count.
type Counter struct{ Low, High uint64 }

// DataUnit is the number of bytes that SMARTLog counts as one, rounding up.
const DataUnit = 512 * 1000

// SMARTLog is a controller's health and use.
type SMARTLog struct {
	CriticalWarning                    uint8
	Kelvin                             [2]byte
	Spare, SpareThreshold, PercentUsed uint8
	_                                  [26]byte

	UnitsRead, UnitsWritten, Reads, Writes Counter
	BusyMinutes, PowerCycles, PowerOnHours Counter
	UnsafeShutdowns, MediaErrors, Errors   Counter
	_                                      [320]byte
}

// FirmwareLog lists the firmware slots.
type FirmwareLog struct {
	ActiveSlot uint8 // from 1
	_          [7]byte
	Revisions  [7][8]byte
	_          [448]byte
}

// EffectsLog says, by opcode, which commands exist and what they change.
type EffectsLog struct {
	Admin, IO [256]uint32
	_         [2048]byte
}

// The bits of an EffectsLog entry.
const (
	EffectSupported     = 1 << 0
	EffectChangesBlocks = 1 << 1
)
