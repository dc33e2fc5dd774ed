// Package dma touches the application's memory as a device does: a page that is unmapped,
// read-only, past the end of its file or without disk space gives an error, not a crash.
//
// Like a card's, these accesses are invisible to the race detector; the atomic ones only on amd64.
package dma

import (
	"errors"
	"os"
	"runtime/debug"
	"unsafe"
)

// ErrFault reports that registered memory could not be read or written.
var ErrFault = errors.New("memory fault: the pages are unmapped or read-only, or their file is truncated or its disk full")

// Catch turns a memory fault into ErrFault in *err. Use it as
//
//	defer dma.Catch(debug.SetPanicOnFault(true), &err)
func Catch(previous bool, err *error) {
	debug.SetPanicOnFault(previous)
	cause := recover()
	if cause == nil {
		return
	}
	if _, isFault := cause.(interface{ Addr() uintptr }); !isFault {
		panic(cause)
	}
	*err = ErrFault
}

// Copy copies src to the start of dst.
func Copy(dst, src []byte) (err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	Move(dst, src)
	return nil
}

// Move is the built-in copy, unseen by the race detector. Its caller catches faults.
func Move(dst, src []byte) {
	if size := min(len(dst), len(src)); size < vectorsFrom || !moveLong(dst, src, size) {
		memmove(unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src)), uintptr(size))
	}
}

//go:noescape
//go:linkname memmove runtime.memmove
func memmove(dst, src unsafe.Pointer, size uintptr)

// Place is Copy with the final bytes stored last, for programs that poll the end of a message.
// len(dst) must be at least len(src).
func Place(dst, src []byte) (err error) {
	if len(src) == 0 {
		return nil
	}
	defer Catch(debug.SetPanicOnFault(true), &err)
	Barrier() // The message may be a flag that announces an earlier one.
	last := len(src) - 1
	if word := last - 7; word >= 0 && Address(dst[word:])%8 == 0 {
		last = word // an aligned final word lands whole, so a polled counter never shows torn
	}
	if last > 0 {
		Move(dst, src[:last])
		storeFence()
	}
	Move(dst[last:], src[last:])
	return nil
}

func wordAt(word []byte) *uint64 { return (*uint64)(unsafe.Pointer(&word[0])) }

// CompareSwap stores swap in the aligned word if it holds compare, and returns what it held.
func CompareSwap(word []byte, compare, swap uint64) (found uint64, err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	return compareSwap(wordAt(word), compare, swap), nil
}

// FetchAdd adds delta to the aligned word and returns what it held.
func FetchAdd(word []byte, delta uint64) (found uint64, err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	return fetchAdd(wordAt(word), delta), nil
}

// Store writes the aligned word whole, after every earlier store.
func Store(word []byte, value uint64) (err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	store(wordAt(word), value)
	return nil
}

// Address returns where b starts.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// At returns length bytes of this process's memory. Whoever registered them keeps them alive.
//
//go:nocheckptr
func At(address, length uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), length)
}

// WholePages widens b to the start of its first page, as msync and madvise require.
func WholePages(b []byte) []byte {
	lead := Address(b) % uint64(os.Getpagesize())
	return At(Address(b)-lead, uint64(len(b))+lead)
}
