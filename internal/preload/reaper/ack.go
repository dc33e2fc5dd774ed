package reaper

import (
	"encoding/binary"
	"net/netip"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ackEntries is how many entries at the start of a table are for ACKs. They change with each message, so
// they are mapped.
const ackEntries = 16

// AckEntry is where one shard leaves the ACK that it is holding back. It needs no lock but the shard's.
type AckEntry [entrySize]byte

// NewAckEntry returns nil if there is no reaper, or no entry left.
func (t *Table) NewAckEntry() *AckEntry {
	if t.acksUsed == ackEntries || !t.open() {
		return nil
	}
	if t.acks == nil {
		if unix.Fallocate(t.file, 0, 0, ackEntries*entrySize) != nil {
			return nil
		}
		acks, err := unix.Mmap(t.file, 0, ackEntries*entrySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return nil
		}
		t.acks = acks
	}
	entry := (*AckEntry)(t.acks[t.acksUsed*entrySize:])
	t.acksUsed++
	return entry
}

// Store replaces the entry's ACK. The process may die at any point, so the length comes last.
func (e *AckEntry) Store(from, to netip.Addr, ack []byte) {
	e.Clear()
	source, dest := from.As16(), to.As16()
	var entry [entrySize]byte
	binary.BigEndian.PutUint16(entry[:], uint16(len(ack)))
	copy(entry[sourceOffset:], source[:])
	copy(entry[destOffset:], dest[:])
	copy(entry[entryHeader:], ack)
	const wordSize = 4
	copy(e[wordSize:], entry[wordSize:entryHeader+len(ack)])
	e.firstWord().Store(binary.NativeEndian.Uint32(entry[:]))
}

// Clear frees the entry.
func (e *AckEntry) Clear() { e.firstWord().Store(0) }

func (e *AckEntry) firstWord() *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(e)) }

// detachAcks puts private memory under the entries, which the shards may still write.
func (t *Table) detachAcks() {
	if t.acks != nil {
		const private = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED
		// It replaces a mapping of the same size, so no limit can refuse it.
		_, _ = unix.MmapPtr(-1, 0, unsafe.Pointer(&t.acks[0]), uintptr(len(t.acks)), unix.PROT_READ|unix.PROT_WRITE, private)
	}
}
