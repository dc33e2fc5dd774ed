package nvme

// CheckData checks the flags and the data pointer of a command that came over RDMA, in a capsule
// with inCapsule bytes of data. No command may move more than most bytes.
func (c *Command) CheckData(inCapsule, most int) Status {
	length := uint64(c.Data.Length())
	offset := c.Data.Address
	switch {
	case c.Flags&(FlagsFused|FlagsPointer) != FlagSGL:
		return InvalidField
	case c.Data.Keyed():
	case c.Data.Type != SGLInCapsule, length > 0 && !c.ToController():
		return InvalidSGLType
	case offset > uint64(inCapsule):
		return InvalidSGLOffset
	case length > uint64(inCapsule)-offset:
		return InvalidSGLLength
	}
	if length > uint64(most) {
		return InvalidField
	}
	return Success
}
