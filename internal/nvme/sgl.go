package nvme

import "encoding/binary"

// SGLType is a descriptor's type and subtype.
type SGLType uint8

// The descriptor types.
const (
	SGLAddress         SGLType = 0x00 // contiguous memory, for a local drive
	SGLInCapsule       SGLType = 0x01 // an offset into the data after the command
	SGLKeyed           SGLType = 0x40 // the host's registered memory
	SGLKeyedInvalidate SGLType = 0x4F // the same, and the response invalidates the key
)

// MaxKeyedLength is the most that a keyed descriptor can describe.
const MaxKeyedLength = 1<<24 - 1

// SGL is a scatter-gather descriptor: where a command's data is.
type SGL struct {
	Address   uint64 // or the offset in the capsule
	lengthKey [7]byte
	Type      SGLType
}

// AddressSGL describes contiguous memory.
func AddressSGL(address uint64, length uint32) SGL {
	s := SGL{Address: address}
	binary.LittleEndian.PutUint32(s.lengthKey[:], length)
	return s
}

// InCapsuleSGL describes data that follows the command.
func InCapsuleSGL(offset uint64, length uint32) SGL {
	s := AddressSGL(offset, length)
	s.Type = SGLInCapsule
	return s
}

// KeyedSGL describes at most MaxKeyedLength bytes of remote memory. With no length, it is the
// descriptor of a command without data.
func KeyedSGL(address uint64, length, key uint32, invalidate bool) SGL {
	s := AddressSGL(address, length)
	binary.LittleEndian.PutUint32(s.lengthKey[3:], key)
	s.Type = SGLKeyed
	if invalidate {
		s.Type = SGLKeyedInvalidate
	}
	return s
}

// Keyed reports whether the type is SGLKeyed or SGLKeyedInvalidate.
func (s *SGL) Keyed() bool { return s.Type == SGLKeyed || s.Type == SGLKeyedInvalidate }

// Length returns the number of bytes described.
func (s *SGL) Length() uint32 {
	length := binary.LittleEndian.Uint32(s.lengthKey[:])
	if s.Keyed() {
		return length & MaxKeyedLength
	}
	return length
}

// Key returns a keyed descriptor's rkey.
func (s *SGL) Key() uint32 { return binary.LittleEndian.Uint32(s.lengthKey[3:]) }
