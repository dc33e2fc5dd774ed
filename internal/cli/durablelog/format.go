// Package durablelog is an append-only log in a file that clients write and read by RDMA. The server
// only hands out keys: a writer stores a record, flushes it, and commits it by moving the tail.
//
// Apart from File and AwaitWriter it uses no file, clock or goroutine of its own, so it runs in a
// simulated fabric too. docs/formats.md describes the format.
package durablelog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/softverbs/softverbs/internal/device/config"
)

const (
	magic      = "SVRDMLOG"
	version    = 1
	headerSize = 32
	// The tail is the only word before firstRecord that changes. Records start in another page, so
	// that each of an append's two syncs stores only its own.
	tailOffset  = 64
	firstRecord = 4096
	wordSize    = 8
	offsetBits  = 48

	frameHead, frameFoot = 24, 8

	// MinSize holds one empty record.
	MinSize = firstRecord + frameHead + frameFoot
	maxSize = 1 << 46
)

// The errors that callers tell apart.
var (
	ErrNotLog  = errors.New("not a softverbs log")
	ErrDamaged = errors.New("the log is damaged")
	ErrFull    = errors.New("the log is full")
	ErrBusy    = errors.New("another writer holds the log")
)

var (
	order      = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// header never changes. The id goes into every checksum, so another log's bytes can't pass for this one's.
type header struct {
	size uint64
	id   uint32
}

func checkSize(size int64) error {
	if size < MinSize || size > maxSize {
		return fmt.Errorf("a log can't have %s: give a size from %s to %s", config.FormatSize(size), config.FormatSize(MinSize), config.FormatSize(maxSize))
	}
	return nil
}

func (h header) firstPage() []byte {
	page := make([]byte, firstRecord)
	copy(page, magic)
	order.PutUint32(page[8:], version)
	order.PutUint32(page[12:], h.id)
	order.PutUint64(page[16:], h.size)
	order.PutUint32(page[28:], crc32.Checksum(page[:28], castagnoli))
	order.PutUint64(page[tailOffset:], h.tailWord(firstRecord, new([32]byte)))
	return page
}

func parseHeader(b []byte) (header, error) {
	switch {
	case len(b) < headerSize || string(b[:8]) != magic:
		return header{}, ErrNotLog
	case order.Uint32(b[8:]) != version:
		return header{}, fmt.Errorf("the log has format version %d, and this softverbs knows only version %d", order.Uint32(b[8:]), version)
	case order.Uint32(b[28:]) != crc32.Checksum(b[:28], castagnoli):
		return header{}, damaged("its header fails its checksum")
	}
	h := header{size: order.Uint64(b[16:]), id: order.Uint32(b[12:])}
	if h.size < MinSize || h.size > maxSize {
		return header{}, damaged("its header gives a size of %d bytes", h.size)
	}
	return h, nil
}

// checksum ties some bytes to this log and to an offset. The scratch space spares an allocation.
func (h header) checksum(offset uint64, b []byte, scratch *[32]byte) uint32 {
	order.PutUint32(scratch[:], h.id)
	order.PutUint64(scratch[4:], offset)
	return crc32.Checksum(scratch[:12+copy(scratch[12:], b)], castagnoli)
}

func (h header) tailWord(tail uint64, scratch *[32]byte) uint64 {
	return tail | uint64(h.checksum(tail, nil, scratch))<<offsetBits
}

func (h header) parseTail(word uint64, scratch *[32]byte) (uint64, error) {
	tail := word & (1<<offsetBits - 1)
	if word != h.tailWord(tail, scratch) || tail < firstRecord || tail > h.size || tail%wordSize != 0 {
		return 0, damaged("its tail, %#x, fails its check", word)
	}
	return tail, nil
}

// Record describes one record.
type Record struct {
	// Number counts from 1.
	Number uint64 `json:"record"`
	// Offset is where the record's frame starts in the file.
	Offset uint64 `json:"offset"`
	Size   uint64 `json:"size"`
	CRC    uint32 `json:"crc32c"`
}

// Footprint is how much of a log a record of this size takes.
func Footprint(size uint64) uint64 { return frameHead + (size+wordSize-1)&^(wordSize-1) + frameFoot }

// SizeFor is the size of a log that holds so many records of this size.
func SizeFor(records, size int64) int64 { return firstRecord + records*int64(Footprint(uint64(size))) }

func (r Record) end() uint64 { return r.Offset + Footprint(r.Size) }

func (h header) putHead(b []byte, r Record, scratch *[32]byte) {
	order.PutUint64(b, r.Size)
	order.PutUint64(b[8:], r.Number)
	order.PutUint32(b[16:], r.CRC)
	order.PutUint32(b[20:], h.checksum(r.Offset, b[:20], scratch))
}

func (h header) parseHead(b []byte, offset uint64, scratch *[32]byte) (r Record, ok bool) {
	r = Record{Offset: offset, Size: order.Uint64(b), Number: order.Uint64(b[8:]), CRC: order.Uint32(b[16:])}
	return r, order.Uint32(b[20:]) == h.checksum(offset, b[:20], scratch) && r.Size < maxSize && r.Number > 0
}

// appendFoot pads the data, and adds the way back to the record's start.
func appendFoot(b []byte, r Record) []byte {
	var zeros [wordSize]byte
	return order.AppendUint64(append(b, zeros[:-r.Size%wordSize]...), r.Offset)
}
