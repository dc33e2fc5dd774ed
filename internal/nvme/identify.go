package nvme

// IdentifySize is the length of every Identify result.
const IdentifySize = 4096

// CNS selects what Identify returns.
type CNS uint8

// The Identify results.
const (
	CNSNamespace        CNS = 0 // IdentifyNamespace
	CNSController       CNS = 1 // IdentifyController
	CNSActiveNamespaces CNS = 2 // NamespaceList, of the IDs above the command's
	CNSDescriptors      CNS = 3 // see PutUUIDDescriptor
)

// Identify returns an Identify command.
func Identify(cns CNS, nsid uint32) Command {
	c := NewCommand(OpIdentify, nsid)
	c.CDW10 = uint32(cns)
	return c
}

// CNS returns what an Identify asks for.
func (c *Command) CNS() CNS { return CNS(c.CDW10) }

// IdentifyController describes a controller. The comments give the specification's names.
type IdentifyController struct {
	VendorID, SubsystemVendorID uint16

	Serial           [20]byte
	Model            [40]byte
	Firmware         [8]byte
	ArbitrationBurst uint8
	OUI              [3]byte
	Multipath        uint8 // CMIC
	MaxTransferShift uint8 // MDTS: the limit is CAP.MinPageSize shifted by this, or none if 0
	ControllerID     uint16
	Version          uint32
	_                [8]byte
	AsyncEvents      uint32 // OAES
	Attributes       uint32 // CTRATT
	_                [11]byte
	ControllerType   uint8
	_                [144]byte
	AdminCommands    uint16 // OACS
	AbortLimit0      uint8  // ACL, zero-based
	AsyncEventLimit0 uint8  // AERL, zero-based
	FirmwareUpdates  uint8  // FRMW
	LogAttributes    uint8  // LPA
	ErrorEntries0    uint8  // ELPE, zero-based
	_                [57]byte
	KeepAliveUnit    uint16 // KAS, in 100 ms
	_                [190]byte
	CommandSizes     uint8  // SQES
	CompletionSizes  uint8  // CQES
	MaxCommands      uint16 // MAXCMD
	MaxNSID          uint32 // NN
	IOCommands       uint16 // ONCS
	_                [3]byte
	WriteCache       uint8 // VWC
	_                [10]byte
	SGLSupport       uint32 // SGLS
	_                [228]byte
	Subsystem        NQN
	_                [768]byte
	CommandCapsule16 uint32 // IOCCSZ, in 16 bytes
	ReplyCapsule16   uint32 // IORCSZ, in 16 bytes
	DataOffset16     uint16 // ICDOFF, in 16 bytes
	StaticController uint8  // FCATT
	MaxDescriptors   uint8  // MSDBD
	_                [2292]byte
}

// Values for the fields of IdentifyController.
const (
	MultipathPorts, MultipathControllers = 1 << 0, 1 << 1
	AttributeHostID128                   = 1 << 0
	ControllerIO, ControllerDiscovery    = 1, 2
	FirmwareOneReadOnlySlot              = 1<<1 | 1
	LogSMARTPerNamespace                 = 1 << 0
	LogHasEffects                        = 1 << 1
	LogHasOffsets                        = 1 << 2
	StandardCommandSizes                 = 0x66
	StandardCompletionSizes              = 0x44
	HasDatasetManagement                 = 1 << 2
	HasWriteZeroes                       = 1 << 3
	HasWriteCache                        = 1 << 0
	HasSGLs, HasKeyedSGLs, HasInCapsule  = 1 << 0, 1 << 2, 1 << 20
)

// IdentifyNamespace describes a namespace. It is all zeros for an inactive one.
type IdentifyNamespace struct {
	Blocks, Capacity, Used uint64 // NSZE, NCAP, NUSE

	Features       uint8 // NSFEAT
	Formats0       uint8 // NLBAF, zero-based
	FormatInUse    uint8 // FLBAS
	MetadataModes  uint8 // MC
	ProtectionCaps uint8 // DPC
	Protection     uint8 // DPS
	Multipath      uint8 // NMIC
	_              [2]byte
	Deallocation   uint8 // DLFEAT
	_              [65]byte
	Attributes     uint8 // NSATTR
	_              [4]byte
	NGUID          [16]byte
	EUI64          [8]byte
	Formats        [64]LBAFormat
	_              [3712]byte
}

// LBAFormat is a block format that a namespace could have.
type LBAFormat struct {
	MetadataSize uint16
	BlockShift   uint8
	Performance  uint8
}

// Values for the fields of IdentifyNamespace.
const (
	FormatExtended          = 1 << 4 // metadata follows each block's data
	ProtectionFirst         = 1 << 3 // the tag starts the metadata
	NamespaceShared         = 1 << 0
	DeallocatedReadsZeros   = 1 << 0
	WriteZeroesDeallocates  = 1 << 3
	NamespaceWriteProtected = 1 << 0
)

// SetFormat makes f the namespace's only format.
func (n *IdentifyNamespace) SetFormat(f Format) {
	n.Formats[0] = LBAFormat{MetadataSize: uint16(f.MetadataSize)}
	for size := f.BlockSize; size > 1; size >>= 1 {
		n.Formats[0].BlockShift++
	}
	n.Formats0 = 0
	n.FormatInUse = 0
	n.MetadataModes = 0
	n.ProtectionCaps = 0
	n.Protection = f.Protection
	if f.MetadataSize > 0 {
		n.FormatInUse = FormatExtended
		n.MetadataModes = 1
	}
	if f.Protection != 0 {
		const tagLast = 1 << 4
		n.ProtectionCaps = tagLast | 1<<(f.Protection-1)
	}
}

// Format returns the format in use. It isn't ok if Format can't describe it: the namespace is
// inactive, its metadata is in a separate buffer, or its tag isn't last.
func (n *IdentifyNamespace) Format() (f Format, ok bool) {
	used := n.Formats[n.FormatInUse&0x0F|n.FormatInUse&0x60>>1]
	if used.BlockShift < 9 || used.BlockShift > 24 {
		return Format{}, false
	}
	f = Format{1 << used.BlockShift, int(used.MetadataSize), n.Protection & 7}
	metadataOK := f.MetadataSize == 0 || n.FormatInUse&FormatExtended != 0
	tagLast := f.MetadataSize == 8 || f.MetadataSize > 8 && n.Protection&ProtectionFirst == 0
	return f, metadataOK && (f.Protection == 0 || f.Protection <= 3 && tagLast)
}

// NamespaceList holds namespace IDs in increasing order, and then zeros.
type NamespaceList [1024]uint32

const descriptorUUID, descriptorHeader = 3, 4

// PutUUIDDescriptor starts a zeroed CNSDescriptors result with the namespace's UUID.
func PutUUIDDescriptor(list []byte, uuid UUID) {
	list[0] = descriptorUUID
	list[1] = byte(len(uuid))
	copy(list[descriptorHeader:], uuid[:])
}

// FindUUIDDescriptor returns the UUID in a CNSDescriptors result.
func FindUUIDDescriptor(list []byte) (uuid UUID, found bool) {
	for len(list) >= descriptorHeader+len(uuid) && list[1] != 0 {
		if list[0] == descriptorUUID && int(list[1]) == len(uuid) {
			return UUID(list[descriptorHeader:]), true
		}
		list = list[min(len(list), descriptorHeader+int(list[1])):]
	}
	return uuid, false
}
