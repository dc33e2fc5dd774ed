package t10dif

import "github.com/softverbs/softverbs/internal/verbs/errs"

// Config describes a signature key. Tags that enter from one side are checked; the other side
// gets them passed on, stripped or inserted, as its Domain implies.
type Config struct {
	BlockSize    int     // 512 or 4096
	Memory, Wire *Domain // nil: no tags on that side
	Check        Mask
	// Separate keeps the memory's tags in a buffer of their own, not after each block.
	Separate bool
}

// Validate returns an EINVAL error that says what is wrong with c.
func (c *Config) Validate() error {
	switch {
	case c.BlockSize != 512 && c.BlockSize != 4096:
		return errs.Invalid("signature block size %d isn't 512 or 4096", c.BlockSize)
	case c.Separate && c.Memory == nil:
		return errs.Invalid("a separate tag buffer needs a memory domain")
	}
	if c.Memory != nil {
		if err := c.Memory.Validate(); err != nil {
			return errs.Invalid("memory domain: %v", err)
		}
	}
	if c.Wire != nil {
		if err := c.Wire.Validate(); err != nil {
			return errs.Invalid("wire domain: %v", err)
		}
	}
	return nil
}

// strides returns the distance between blocks in the data buffer and on the wire.
func (c *Config) strides() (memory, wire int64) {
	memory = int64(c.BlockSize)
	wire = int64(c.BlockSize)
	if c.Memory != nil && !c.Separate {
		memory += TagSize
	}
	if c.Wire != nil {
		wire += TagSize
	}
	return memory, wire
}
