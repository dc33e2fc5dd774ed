package wire

// mask24 keeps the 24 bits of a QP number, or of a packet or message sequence number.
const mask24 = 1<<24 - 1

// PSN is a packet sequence number. It has 24 bits and wraps around, so compare two with Sub and
// never with < or >.
type PSN uint32

// NewPSN returns the PSN in the low 24 bits of a number.
func NewPSN(number uint32) PSN { return PSN(number & mask24) }

// Add returns the PSN that lies a number of packets later, or earlier if that is negative.
func (p PSN) Add(packets int64) PSN { return NewPSN(uint32(p) + uint32(packets)) }

// Sub returns how many packets p lies after other. Half of all PSNs count as lying before other,
// and for those the result is negative.
func (p PSN) Sub(other PSN) int64 { return int64(int32((p-other)<<8) >> 8) }

// QPN is a queue pair's number, which has 24 bits.
type QPN uint32

// QP numbers with a meaning of their own.
const (
	ManagementQP = 1
	MulticastQP  = mask24
	MaxQPN       = mask24
)

// NewQPN returns the number of a QP of the device that has this slot.
func NewQPN(slot uint8, index uint16) QPN { return QPN(slot)<<16 | QPN(index) }

// Slot returns the number's top byte. It tells apart the softverbs devices that share an address.
func (n QPN) Slot() uint8 { return uint8(n >> 16) }

// SRQN is the number of an XRC shared receive queue, which has 24 bits.
type SRQN uint32

// NewSRQN is NewQPN for an SRQ.
func NewSRQN(slot uint8, index uint16) SRQN { return SRQN(NewQPN(slot, index)) }

// Slot returns the number's top byte, as for a QP.
func (n SRQN) Slot() uint8 { return QPN(n).Slot() }

// Key is an lkey or an rkey: a 24-bit index that names a region or a window, and an 8-bit tag.
type Key uint32

// Index returns the part of the key that never changes.
func (k Key) Index() uint32 { return uint32(k >> 8) }

// Tag returns the part of the key that a bind or a fast registration chooses.
func (k Key) Tag() uint8 { return uint8(k) }

// WithTag returns the key that has the same index and another tag.
func (k Key) WithTag(tag uint8) Key { return k&^0xff | Key(tag) }
