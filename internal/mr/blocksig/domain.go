// Package blocksig is the block signatures of mlx5dv. Memory and the wire may each put a field after
// every block of data, and each has its own block size and format: a T10-DIF tag or a CRC. Package
// t10dif has the narrower signature keys of Linux's verbs, and the guards that both use.
//
// It knows nothing of keys or packets.
package blocksig

import (
	"encoding/binary"
	"hash/crc32"
	"hash/crc64"
	"math/bits"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
)

// Format is what follows each block.
type Format uint8

// The formats.
const (
	None Format = iota
	T10DIF
	CRC32
	CRC32C
	CRC64XP10
)

// Domain describes the data in memory, or on the wire. Its zero value is data without fields.
type Domain struct {
	Format    Format
	BlockSize int
	// SeedOnes starts each block's checksum from all ones, and not from zero.
	SeedOnes bool

	// The rest is for T10DIF.
	Guard  t10dif.Guard
	AppTag uint16
	RefTag uint32 // of block 0
	// CountRef makes the reference tag count blocks.
	CountRef bool
	// AppEscape turns a block's checks off if its tag has t10dif.EscapeApp. AppRefEscape overrides it,
	// and needs t10dif.EscapeRef too.
	AppEscape, AppRefEscape bool
}

// field is the bytes after a block as a big-endian number. A short one fills the top.
type field uint64

const maxFieldSize = 8

func (f field) bytes() (b [maxFieldSize]byte) {
	binary.BigEndian.PutUint64(b[:], uint64(f))
	return b
}

// part is a run of bits in a field that has one meaning.
type part struct {
	kind         t10dif.Kind
	shift, width int
}

func (p part) of(f field) uint64 { return uint64(f) >> p.shift & (1<<p.width - 1) }

var (
	guardPart = part{t10dif.BadGuard, 48, 16}
	appPart   = part{t10dif.BadApp, 32, 16}
	refPart   = part{t10dif.BadRef, 0, 32}
)

// formats gives the parts in the order in which they are checked (mlx5dv_mkey_check(3)).
var formats = [...]struct {
	size  int
	parts []part
}{
	T10DIF:    {t10dif.TagSize, []part{guardPart, appPart, refPart}},
	CRC32:     {4, []part{{t10dif.BadGuard, 32, 32}}},
	CRC32C:    {4, []part{{t10dif.BadGuard, 32, 32}}},
	CRC64XP10: {8, []part{{t10dif.BadGuard, 0, 64}}},
}

func (d *Domain) fieldSize() int { return formats[d.Format].size }
func (d *Domain) stride() int64  { return int64(d.BlockSize + d.fieldSize()) }

// withFields returns the length of so much data with a field after each whole block.
func (d *Domain) withFields(data int64) int64 {
	if d.Format == None {
		return data
	}
	return data + data/int64(d.BlockSize)*int64(d.fieldSize())
}

// withoutFields undoes withFields. A field that is cut short takes its block with it.
func (d *Domain) withoutFields(length int64) int64 {
	if d.Format == None {
		return length
	}
	data := length / d.stride() * int64(d.BlockSize)
	if rest := length % d.stride(); rest < int64(d.BlockSize) {
		data += rest
	}
	return data
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	xp10       = crc64.MakeTable(0x9A6C9329AC4BC9B5)
)

// generate returns the field of a block. Every CRC is inverted at the end.
func (d *Domain) generate(data []byte, block int64) field {
	// The standard library inverts the value that it starts from.
	start := ^uint64(0)
	if d.SeedOnes {
		start = 0
	}
	switch d.Format {
	case CRC32:
		return field(crc32HighBitFirst(uint32(start), data)) << 32
	case CRC32C:
		return field(bits.ReverseBytes32(crc32.Update(uint32(start), castagnoli, data))) << 32
	case CRC64XP10:
		return field(bits.ReverseBytes64(crc64.Update(start, xp10, data)))
	}
	sum, ref := d.Guard.Sum, d.RefTag
	if d.SeedOnes {
		sum = d.Guard.SumFromOnes
	}
	if d.CountRef {
		ref += uint32(block)
	}
	return field(sum(data))<<guardPart.shift | field(d.AppTag)<<appPart.shift | field(ref)
}

// crc32HighBitFirst is Ethernet's CRC with the bits of each byte, and of the result, in the other order.
func crc32HighBitFirst(start uint32, data []byte) uint32 {
	crc := ^start
	for _, b := range data {
		crc = crc32.IEEETable[byte(crc)^bits.Reverse8(b)] ^ crc>>8
	}
	return bits.Reverse32(^crc)
}

func (d *Domain) escapes(f field) bool {
	if d.Format != T10DIF || appPart.of(f) != uint64(t10dif.EscapeApp) {
		return false
	}
	if d.AppRefEscape {
		return refPart.of(f) == uint64(t10dif.EscapeRef)
	}
	return d.AppEscape
}

// Error describes a bad block.
type Error struct {
	Kind t10dif.Kind
	// Offset is that of the last byte of the block's field, in the domain that it was found in.
	Offset   int64
	Expected uint64 // computed from the data or the Domain
	Actual   uint64 // found in the field
}

// check compares the chosen bytes of a field with what they should be.
func (d *Domain) check(found field, data []byte, block int64, mask t10dif.Mask) (e Error, bad bool) {
	if d.escapes(found) {
		return Error{}, false
	}
	expected := d.generate(data, block)
	wrong := (found ^ expected) & widen(mask)
	for _, p := range formats[d.Format].parts {
		if p.of(wrong) != 0 {
			return Error{p.kind, (block+1)*d.stride() - 1, p.of(expected), p.of(found)}, true
		}
	}
	return Error{}, false
}

func widen(mask t10dif.Mask) field { return field(mask.Bits()) }
