package shm

import (
	"math/rand/v2"
	"structs"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/wire"
)

// A ring carries packets one way between two devices. Each side keeps its own position privately
// and checks what it reads of the other's, so a peer that scribbles can only break the ring.
//
// A record starts on a cache line with a stamp and a descriptor, then the packet's headers. A short
// payload follows them; a long one is in the writer's pool. Records are never split: one that
// starts near the end runs on into the slack behind it.
//
// The stamp is a sequence word that the reader polls, so a small packet costs one cache miss. It is
// the record's position mixed with a random salt, so no payload of an earlier lap will equal it.
//
// The fast path in C reads and writes rings too. preload/shim/shared.h mirrors the structures that are
// marked HostLayout, as far as it uses them.
type ring struct {
	_       structs.HostLayout
	memory  []byte
	control *control
	data    *[capacity + maxRecord]byte
	salt    uint64
}

// control is the start of the ring's file. Each word has two cache lines, which CPUs fetch in pairs.
type control struct {
	_    structs.HostLayout
	salt atomic.Uint64
	// heldAck is a heldAck. It can lie beside the salt, which each side reads only once.
	heldAck atomic.Uint64
	// accepted is set once the reader has mapped the ring and the pool.
	accepted atomic.Uint64
	_        [104]byte
	read     atomic.Uint64
	_        [120]byte
	// A side sets its word before it sleeps. The other clears it, and rings the doorbell.
	wantData atomic.Uint64
	_        [120]byte
	wantRoom atomic.Uint64 // The writer sets it to the position that the reader must reach.
}

const (
	controlSize = 512
	capacity    = 128 << 10
	// maxPayload lets the two sides' copies overlap, and a capture show the packet as one IP datagram.
	maxPayload   = 60 << 10
	line         = 64
	prefixSize   = 16
	maxHeader    = line - prefixSize
	shortPayload = 256
	maxRecord    = line + shortPayload
	ringSize     = controlSize + capacity + maxRecord
)

// record is the room that a packet may take.
type record struct {
	_          structs.HostLayout
	stamp      uint64
	descriptor descriptor
	// body starts with the headers.
	body [maxRecord - prefixSize]byte
}

// descriptor says what a record holds.
type descriptor uint64

// describe takes the payload's length with its padding.
func describe(header, payload int, trafficClass, hopLimit uint8) descriptor {
	return descriptor(payload) | descriptor(header)<<16 | descriptor(trafficClass)<<24 | descriptor(hopLimit)<<32
}

// withPoolOffset says where a long payload is, which is at the start of a cache line.
func (d descriptor) withPoolOffset(offset int) descriptor { return d | descriptor(offset/line)<<40 }

// carriesAck marks a short record that also acknowledges its QP's requests, up to the PSN that it has in
// place of a pool offset.
const carriesAck descriptor = 1 << 23

func (d descriptor) ackedPSN() wire.PSN  { return wire.PSN(d >> 40) }
func (d descriptor) payload() int        { return int(uint16(d)) }
func (d descriptor) header() int         { return int(uint8(d &^ carriesAck >> 16)) }
func (d descriptor) trafficClass() uint8 { return uint8(d >> 24) }
func (d descriptor) hopLimit() uint8     { return uint8(d >> 32) }
func (d descriptor) poolOffset() int     { return int(d>>40) * line }
func (d descriptor) isLong() bool        { return d.payload() > shortPayload }
func (d descriptor) valid() bool         { return d.header() <= maxHeader && d.payload() <= maxPayload }

func (d descriptor) recordSize() uint64 {
	if d.isLong() {
		return line
	}
	return uint64(wholeLines(prefixSize + d.header() + d.payload()))
}

func wholeLines(size int) int { return (size + line - 1) &^ (line - 1) }

func (r *ring) at(position uint64) *record {
	return (*record)(unsafe.Pointer(&r.data[position%capacity]))
}

// createRing returns a ring and the file to pass to its reader.
func createRing() (r ring, file int, err error) {
	file, err = createSealed("softverbs-ring", ringSize)
	if err != nil {
		return r, -1, err
	}
	r, err = mapRing(file)
	if err != nil {
		fds.Close(file)
		return r, -1, err
	}
	r.salt = rand.Uint64() | 1 // An odd salt keeps every stamp from being 0.
	r.control.salt.Store(r.salt)
	r.control.wantData.Store(1)
	return r, file, nil
}

func mapRing(file int) (ring, error) {
	if size, _ := sealedSize(file); size != ringSize {
		return ring{}, errNotSealed
	}
	memory, err := mapShared(file, ringSize, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return ring{}, err
	}
	return ringIn(memory), nil
}

func ringIn(memory []byte) ring {
	c := (*control)(unsafe.Pointer(&memory[0]))
	return ring{memory: memory, control: c, data: (*[capacity + maxRecord]byte)(memory[controlSize:]), salt: c.salt.Load()}
}

func (r *ring) unmap() {
	if r.memory != nil {
		_ = unix.Munmap(r.memory) // It fails only for memory that Mmap didn't return.
		*r = ring{}
	}
}

// wake rings the doorbell if the other side has asked for that.
func wake(flag *atomic.Uint64, socket int) {
	if flag.Load() != 0 && flag.Swap(0) != 0 {
		var bell byte
		// A full socket is readable already, and a closed one has nobody to wake.
		_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(socket), uintptr(unsafe.Pointer(&bell)), 1, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT, 0, 0)
	}
}
