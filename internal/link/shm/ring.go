package shm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// A ring carries packets one way between two devices. Each side keeps its own position privately
// and checks what it reads of the other's, so a peer that scribbles can only break the ring.
//
// A record starts on a cache line with a stamp and a descriptor, then the packet's headers. A short
// payload follows them; a long one starts on the next line. Records are never split: one that
// starts near the end runs on into the slack behind it.
//
// The stamp is a sequence word that the reader polls, so a small packet costs one cache miss. It is
// the record's position mixed with a random salt, so no payload of an earlier lap will equal it.
type ring struct {
	memory  []byte
	control *control
	data    *[capacity + maxRecord]byte
	salt    uint64
}

// control is the ring's first page. Each word has two cache lines, which CPUs fetch in pairs.
type control struct {
	salt atomic.Uint64
	_    [120]byte
	read atomic.Uint64
	_    [120]byte
	// A side sets its word before it sleeps. The other clears it, and rings the doorbell.
	wantData atomic.Uint64
	_        [120]byte
	wantRoom atomic.Uint64 // The writer sets it to its position.
}

const (
	controlSize = 4096
	capacity    = 512 << 10
	// maxPayload lets the two sides' copies overlap, and a capture show the packet as one IP datagram.
	maxPayload   = 60 << 10
	line         = 64
	prefixSize   = 16
	maxHeader    = line - prefixSize
	shortPayload = 256
	maxRecord    = line + maxPayload
	ringSize     = controlSize + capacity + maxRecord
)

// record is the room that a packet may take.
type record struct {
	stamp      uint64
	descriptor descriptor
	// body starts with the headers.
	body [maxRecord - prefixSize]byte
}

// descriptor says what a record holds.
type descriptor uint64

// describe takes the payload's length with its padding.
func describe(header, payload int, trafficClass, hopLimit uint8) descriptor {
	return descriptor(payload) | descriptor(header)<<32 | descriptor(trafficClass)<<40 | descriptor(hopLimit)<<48
}

func (d descriptor) payload() int        { return int(uint32(d)) }
func (d descriptor) header() int         { return int(uint8(d >> 32)) }
func (d descriptor) trafficClass() uint8 { return uint8(d >> 40) }
func (d descriptor) hopLimit() uint8     { return uint8(d >> 48) }
func (d descriptor) valid() bool         { return d.header() <= maxHeader && d.payload() <= maxPayload }

// payloadOffset is within the body.
func (d descriptor) payloadOffset() int {
	if d.payload() > shortPayload {
		return maxHeader
	}
	return d.header()
}

func (d descriptor) recordSize() uint64 {
	return uint64(prefixSize+d.payloadOffset()+d.payload()+line-1) &^ (line - 1)
}

func (r *ring) at(position uint64) *record {
	return (*record)(unsafe.Pointer(&r.data[position%capacity]))
}

// seals keep the file's size fixed, since a ring that shrank would fault.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// createRing returns a ring and the file to pass to its reader.
func createRing() (r ring, file int, err error) {
	file, err = fds.Track(unix.MemfdCreate("softverbs-ring", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))
	if err != nil {
		return r, -1, err
	}
	err = unix.Ftruncate(file, ringSize)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, seals)
	}
	if err == nil {
		r, err = mapRing(file)
	}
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
	var stat unix.Stat_t
	sealed, err := unix.FcntlInt(uintptr(file), unix.F_GET_SEALS, 0)
	if err != nil || sealed&seals != seals || unix.Fstat(file, &stat) != nil || stat.Size != ringSize {
		return ring{}, errors.New("the peer's ring is not a sealed file of the right size")
	}
	memory, err := unix.Mmap(file, 0, ringSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return ring{}, fmt.Errorf("map a ring: %w", err)
	}
	_ = unix.Madvise(memory, unix.MADV_DONTFORK) // A forked child would only keep the ring alive.
	return ringIn(memory), nil
}

func ringIn(memory []byte) ring {
	c := (*control)(unsafe.Pointer(&memory[0]))
	return ring{memory, c, (*[capacity + maxRecord]byte)(memory[controlSize:]), c.salt.Load()}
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
