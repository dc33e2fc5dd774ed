package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/fds"
)

// A ring carries packets one way between two devices. Each side keeps its own position privately
// and checks what it reads of the other's, so a peer that scribbles can only break the ring.
//
// A record starts on a cache line with a stamp and a descriptor, then the packet's headers. A short
// payload follows them; a long one starts on the next line. Records are never split: one that
// starts near the end runs on into the slack behind it.
//
// The stamp says that the record is there, so a small packet moves one cache line. It is the
// record's position mixed with a random salt, which no payload of an earlier lap will equal.
type ring struct {
	memory  []byte
	control *control
	data    []byte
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
	wantRoom atomic.Uint64 // to the writer's position
}

const (
	controlSize = 4096
	capacity    = 512 << 10
	// maxPayload is small enough for the two sides' copies to overlap, and to stay in the cache.
	maxPayload   = 32 << 10
	line         = 64
	stampSize    = 8
	prefixSize   = stampSize + 8
	maxHeader    = line - prefixSize
	shortPayload = 256
	maxRecord    = line + maxPayload
	ringSize     = controlSize + capacity + maxRecord
)

// descriptor says what a record holds.
type descriptor struct {
	header, payload        int // lengths; the payload's includes its padding
	trafficClass, hopLimit uint8
}

func (d descriptor) payloadOffset() int {
	if d.payload > shortPayload {
		return line
	}
	return prefixSize + d.header
}

func (d descriptor) recordSize() uint64 {
	return uint64(d.payloadOffset()+d.payload+line-1) &^ (line - 1)
}

func (d descriptor) put(record []byte) {
	binary.LittleEndian.PutUint64(record[stampSize:], uint64(d.payload)|uint64(d.header)<<32|uint64(d.trafficClass)<<40|uint64(d.hopLimit)<<48)
}

func getDescriptor(record []byte) (d descriptor, valid bool) {
	word := atomic.LoadUint64(wordAt(record[stampSize:])) // once, since it may be changing
	d = descriptor{header: int(uint8(word >> 32)), payload: int(uint32(word)), trafficClass: uint8(word >> 40), hopLimit: uint8(word >> 48)}
	return d, d.header <= maxHeader && d.payload <= maxPayload
}

func (r *ring) at(position uint64) []byte { return r.data[position%capacity:][:maxRecord] }

func wordAt(b []byte) *uint64 { return (*uint64)(unsafe.Pointer(&b[0])) }

func (r *ring) stampAt(position uint64) *uint64 { return wordAt(r.data[position%capacity:]) }

// seals keep the file's size fixed, since a ring that shrank would fault.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// createRing returns a ring and the file to pass to its reader.
func createRing() (r ring, file int, err error) {
	if file, err = fds.Track(unix.MemfdCreate("softverbs-ring", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)); err != nil {
		return r, -1, err
	}
	if err = unix.Ftruncate(file, ringSize); err == nil {
		if _, err = unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, seals); err == nil {
			r, err = mapRing(file)
		}
	}
	if err != nil {
		fds.Close(file)
		return r, -1, err
	}
	r.salt = rand.Uint64() | 1 // so that no stamp is 0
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
	_ = unix.Madvise(memory, unix.MADV_DONTFORK) // a child would only keep it alive
	return ringIn(memory), nil
}

func ringIn(memory []byte) ring {
	c := (*control)(unsafe.Pointer(&memory[0]))
	return ring{memory, c, memory[controlSize:], c.salt.Load()}
}

func (r *ring) unmap() {
	if r.memory != nil {
		_ = unix.Munmap(r.memory) // it fails only for memory that Mmap didn't return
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
