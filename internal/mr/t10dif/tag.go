// Package t10dif is T10-DIF protection information: the 8-byte tag that follows a block, and the
// view of tagged memory that a signature key shows on the wire. It knows nothing of keys, packets
// or NVMe, and doesn't allocate on the data path.
package t10dif

import "encoding/binary"

// TagSize is the length of a Tag.
const TagSize = 8

// Tag is a block's guard (a checksum), application tag and reference tag (its address).
type Tag []byte

// Guard returns the block's checksum.
func (t Tag) Guard() uint16 { return binary.BigEndian.Uint16(t) }

// App returns the application tag.
func (t Tag) App() uint16 { return binary.BigEndian.Uint16(t[2:]) }

// Ref returns the reference tag.
func (t Tag) Ref() uint32 { return binary.BigEndian.Uint32(t[4:]) }

// Set stores all three fields.
func (t Tag) Set(guard, app uint16, ref uint32) {
	binary.BigEndian.PutUint64(t, uint64(guard)<<48|uint64(app)<<32|uint64(ref))
}

// The escape values, which turn a block's checks off.
const (
	EscapeApp uint16 = 0xFFFF
	EscapeRef uint32 = 0xFFFFFFFF
)

// Mask selects the bytes of a tag to check, the first byte by the top bit, as in Linux's verbs.
type Mask uint8

// The masks of whole fields.
const (
	CheckGuard Mask = 0xC0
	CheckApp   Mask = 0x30
	CheckRef   Mask = 0x0F
	CheckAll        = CheckGuard | CheckApp | CheckRef
)

// Bits widens the mask to the 64 bits of a tag.
func (m Mask) Bits() (bits uint64) {
	for i := range TagSize {
		bits |= uint64(m>>i&1) * 0xFF << (8 * i)
	}
	return bits
}
