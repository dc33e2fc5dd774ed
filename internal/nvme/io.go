package nvme

// Control holds the options of a Read, Write or Write Zeroes.
type Control uint16

// The options.
const (
	Deallocate Control = 1 << 9 // Write Zeroes only
	CheckRef   Control = 1 << 10
	CheckApp   Control = 1 << 11
	CheckGuard Control = 1 << 12
	PRACT      Control = 1 << 13 // the controller makes the tags on a write, and strips them on a read
	FUA        Control = 1 << 14 // force unit access: complete only when on storage

	PRCHK = CheckRef | CheckApp | CheckGuard
)

// MaxBlocks is the most blocks that one command can name.
const MaxBlocks = 1 << 16

// IO is the arguments of a Read, Write or Write Zeroes.
type IO struct {
	LBA     uint64
	Blocks  uint32 // 1 to MaxBlocks
	Control Control
	RefTag  uint32 // of the first block
	AppTag  uint16
	AppMask uint16 // the bits of AppTag to check
}

// Command returns the command with these arguments.
func (io IO) Command(opcode Opcode, nsid uint32) Command {
	c := NewCommand(opcode, nsid)
	c.CDW10 = uint32(io.LBA)
	c.CDW11 = uint32(io.LBA >> 32)
	c.CDW12 = uint32(io.Control)<<16 | (io.Blocks-1)&0xFFFF
	c.CDW14 = io.RefTag
	c.CDW15 = uint32(io.AppMask)<<16 | uint32(io.AppTag)
	return c
}

// IO returns the arguments of a Read, Write or Write Zeroes.
func (c *Command) IO() IO {
	return IO{
		LBA: uint64(c.CDW11)<<32 | uint64(c.CDW10), Blocks: c.CDW12&0xFFFF + 1, Control: Control(c.CDW12 >> 16),
		RefTag: c.CDW14, AppTag: uint16(c.CDW15), AppMask: uint16(c.CDW15 >> 16),
	}
}

// Format is a namespace's block format. Metadata follows each block's data, and protection
// information is its last 8 bytes.
type Format struct {
	BlockSize    int
	MetadataSize int
	Protection   uint8 // the type, 1 to 3, or 0 for none
}

// ExtendedSize returns the size of a block with its metadata.
func (f Format) ExtendedSize() int { return f.BlockSize + f.MetadataSize }

// TransferSize returns how much of each block a Read or Write moves. With PRACT, metadata that is
// only protection information stays in the controller.
func (f Format) TransferSize(control Control) int {
	if control&PRACT != 0 && f.Protection != 0 && f.MetadataSize == 8 {
		return f.BlockSize
	}
	return f.ExtendedSize()
}
