package nvme

// DiscoveryRecordSize is the length of a DiscoveryHeader and of a DiscoveryEntry.
const DiscoveryRecordSize = 1024

// DiscoveryHeader starts the discovery log.
type DiscoveryHeader struct {
	Generation   uint64 // changes whenever the log does
	Entries      uint64
	RecordFormat uint16
	_            [1006]byte
}

// DiscoveryEntry says where a subsystem can be reached.
type DiscoveryEntry struct {
	Transport     uint8
	AddressFamily uint8
	SubsystemType uint8
	Requirements  uint8
	PortID        uint16
	ControllerID  uint16
	AdminEntries  uint16
	Flags         uint16
	_             [20]byte
	Service       [32]byte // the port, in decimal
	_             [192]byte
	Subsystem     NQN
	Address       [256]byte
	QPType        uint8
	Provider      uint8
	CMService     uint8
	_             [253]byte
}

// Values for the fields of DiscoveryEntry.
const (
	TransportRDMA          = 1
	FamilyIPv4, FamilyIPv6 = 1, 2
	SubsystemNVM           = 2
	QPConnected            = 1
	ProviderRoCEv2         = 4
	CMServiceRDMACM        = 1
)
