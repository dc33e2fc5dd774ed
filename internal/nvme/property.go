package nvme

// Property is the offset of a controller register.
type Property uint32

// The registers that Fabrics has.
const (
	PropertyCAP  Property = 0x00 // capabilities
	PropertyVS   Property = 0x08 // version
	PropertyCC   Property = 0x14 // configuration
	PropertyCSTS Property = 0x1C // status
)

// Version13 is NVMe 1.3, as in PropertyVS and Identify.
const Version13 = 1<<16 | 3<<8

// Wide reports whether the register has 8 bytes, not 4.
func (p Property) Wide() bool { return p == PropertyCAP }

// GetProperty returns the command whose result is the register's value.
func GetProperty(p Property) Command {
	c := NewCommand(OpFabrics, uint32(FabricsPropertyGet))
	c.CDW10 = bit(p.Wide())
	c.CDW11 = uint32(p)
	return c
}

// SetProperty returns the command that writes a register.
func SetProperty(p Property, value uint64) Command {
	c := GetProperty(p)
	c.NSID = uint32(FabricsPropertySet)
	c.CDW12 = uint32(value)
	c.CDW13 = uint32(value >> 32)
	return c
}

// Property returns the arguments of a Property Get or Set. The size is valid if wide == p.Wide().
func (c *Command) Property() (p Property, wide bool, value uint64) {
	return Property(c.CDW11), c.CDW10&7 != 0, uint64(c.CDW13)<<32 | uint64(c.CDW12)
}

// CAP is the capabilities register.
type CAP uint64

// MakeCAP describes a controller with the NVM command set, contiguous queues and 4 KiB pages.
func MakeCAP(maxEntries int, timeoutHalfSeconds uint8) CAP {
	return CAP(uint16(maxEntries-1)) | 1<<16 | CAP(timeoutHalfSeconds)<<24 | 1<<37
}

// MaxEntries returns the size of the largest queue.
func (c CAP) MaxEntries() int { return int(uint16(c)) + 1 }

// MinPageSize returns the unit of IdentifyController.MaxTransferShift.
func (c CAP) MinPageSize() int { return 4096 << (c >> 48 & 0xF) }

// The fields of the configuration register.
const (
	CCEnable         = 1 << 0
	CCCommandSet     = 7 << 4
	CCPageSize       = 0xF << 7
	CCArbitration    = 7 << 11
	CCShutdown       = 3 << 14
	CCShutdownNormal = 1 << 14
	CCEntrySizes     = 0xFF << 16
	CCStandardSizes  = 6<<16 | 4<<20 // CommandSize and CompletionSize
)

// The fields of the status register.
const (
	CSTSReady            = 1 << 0
	CSTSFatal            = 1 << 1
	CSTSShutdown         = 3 << 2
	CSTSShutdownComplete = 2 << 2
)
