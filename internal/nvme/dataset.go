package nvme

// The limits of a Dataset Management command's data.
const (
	RangeSize = 16
	MaxRanges = 256
)

const attributeDeallocate = 1 << 2

// Range is one entry of a Dataset Management command's data.
type Range struct {
	Attributes uint32
	Blocks     uint32
	LBA        uint64
}

// DeallocateRanges returns the Dataset Management command that deallocates 1 to MaxRanges ranges.
func DeallocateRanges(nsid uint32, ranges int) Command {
	c := NewCommand(OpDatasetManagement, nsid)
	c.CDW10 = uint32(uint8(ranges - 1))
	c.CDW11 = attributeDeallocate
	return c
}

// Dataset returns a Dataset Management command's number of ranges, and whether it deallocates
// them. Otherwise it is only a hint.
func (c *Command) Dataset() (ranges int, deallocate bool) {
	return int(uint8(c.CDW10)) + 1, c.CDW11&attributeDeallocate != 0
}
