// Package dma touches the application's memory as a device does: a page that is unmapped,
// read-only, past the end of its file or without disk space gives an error, not a crash.
//
// Like a card's, these accesses are invisible to the race detector.
package dma

import (
	"errors"
	"os"
	"runtime/debug"
	"sync/atomic"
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
//
//go:norace
func Copy(dst, src []byte) (err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	copy(dst, src)
	return nil
}

// Place is Copy with the final bytes stored last, for programs that poll the end of a message.
// len(dst) must be at least len(src).
//
//go:norace
func Place(dst, src []byte) (err error) {
	if len(src) == 0 {
		return nil
	}
	defer Catch(debug.SetPanicOnFault(true), &err)
	last := len(src) - 1
	if word := last - 7; word >= 0 && Address(dst[word:])%8 == 0 {
		// An aligned final word lands whole, so a polled counter never shows torn.
		copy(dst, src[:word])
		storeFence()
		*(*uint64)(unsafe.Pointer(&dst[word])) = *(*uint64)(unsafe.Pointer(&src[word]))
		return nil
	}
	copy(dst, src[:last])
	storeFence()
	dst[last] = src[last]
	return nil
}

// storeFence orders earlier stores, streaming ones too, before later ones.
func storeFence() {
	var word atomic.Uint32
	word.Add(1)
}

// CompareSwap stores swap in the aligned word if it holds compare, and returns what it held.
func CompareSwap(word []byte, compare, swap uint64) (found uint64, err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	target := (*uint64)(unsafe.Pointer(&word[0]))
	for {
		if found = atomic.LoadUint64(target); found != compare || atomic.CompareAndSwapUint64(target, compare, swap) {
			return found, nil
		}
	}
}

// FetchAdd adds delta to the aligned word and returns what it held.
func FetchAdd(word []byte, delta uint64) (found uint64, err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	return atomic.AddUint64((*uint64)(unsafe.Pointer(&word[0])), delta) - delta, nil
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

// Store writes the aligned word whole, after every earlier store.
func Store(word []byte, value uint64) (err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&word[0])), value)
	return nil
}
