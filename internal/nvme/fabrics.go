package nvme

// FabricsType says which Fabrics command an OpFabrics is.
type FabricsType uint8

// The Fabrics commands.
const (
	FabricsPropertySet FabricsType = 0x00
	FabricsConnect     FabricsType = 0x01
	FabricsPropertyGet FabricsType = 0x04
)

// FabricsType returns the type of an OpFabrics command.
func (c *Command) FabricsType() FabricsType { return FabricsType(c.NSID) }

// DiscoveryNQN names the discovery subsystem.
const DiscoveryNQN = "nqn.2014-08.org.nvmexpress.discovery"

// AnyController is the controller ID with which a host asks for a new controller.
const AnyController = 0xFFFF

// ConnectNoFlowControl is the attribute that asks for completions without an SQ head.
const ConnectNoFlowControl = 1 << 2

// Connect is the arguments of a CONNECT. On success, the low 16 bits of the result are the
// controller ID.
type Connect struct {
	RecordFormat    uint16 // 0
	QueueID         uint16
	Entries         int // in the submission queue, 2 to 65,536
	Attributes      uint8
	KeepAliveMillis uint32
}

// Command returns the CONNECT, whose data is a ConnectData.
func (a Connect) Command() Command {
	c := NewCommand(OpFabrics, uint32(FabricsConnect))
	c.CDW10 = uint32(a.QueueID)<<16 | uint32(a.RecordFormat)
	c.CDW11 = uint32(a.Attributes)<<16 | uint32(uint16(a.Entries-1))
	c.CDW12 = a.KeepAliveMillis
	return c
}

// Connect returns the arguments of a CONNECT.
func (c *Command) Connect() Connect {
	return Connect{uint16(c.CDW10), uint16(c.CDW10 >> 16), int(uint16(c.CDW11)) + 1, uint8(c.CDW11 >> 16), c.CDW12}
}

// ConnectDataSize is the length of a ConnectData.
const ConnectDataSize = 1024

// ConnectData says who connects to what.
type ConnectData struct {
	HostID       UUID
	ControllerID uint16
	_            [238]byte
	Subsystem    NQN
	Host         NQN
	_            [256]byte
}

// The results that go with ConnectInvalidParameter: where the bad field is, in the command or,
// with bit 16, in its data.
const (
	BadQueueID      = 42
	BadQueueSize    = 44
	BadHostID       = 1 << 16
	BadControllerID = 1<<16 | 16
	BadSubsystemNQN = 1<<16 | 256
	BadHostNQN      = 1<<16 | 512
)
