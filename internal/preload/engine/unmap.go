package main

// #include "boundary.h"
// #include "host.h"
import "C"

import (
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/sys/vma"
)

// addressSpace knows the memory of every device's keys. It keeps the shim told, so that unmapping
// other memory costs no call into Go.
var addressSpace = newAddressSpace()

func newAddressSpace() *mr.AddressSpace {
	space := new(mr.AddressSpace)
	space.OnChange = func(span spans.Span, covered bool) {
		C.sv_host_cover(C.uintptr_t(span.Start), C.uintptr_t(span.End), C.bool(covered))
	}
	return space
}

// unmap takes memory from its keys. verb says what the program has done to it.
func unmap(span spans.Span, verb string) (event uint64) {
	event = addressSpace.Unmap(span)
	if checker != nil && addressSpace.Covers(span) {
		checker.Unmapping(span, event, verb)
	}
	return event
}

//export sv_unmap
func sv_unmap(start, end C.uintptr_t, event *C.uint64_t) C.int {
	return locked(func() error {
		*event = C.uint64_t(unmap(spans.Span{Start: uint64(start), End: uint64(end)}, "unmapped"))
		return nil
	})
}

//export sv_restore
func sv_restore(start, end C.uintptr_t, event C.uint64_t) C.int {
	return locked(func() error {
		addressSpace.Restore(spans.Span{Start: uint64(start), End: uint64(end)}, uint64(event))
		return nil
	})
}

// sv_measure_segment gives the length of the System V segment at an address. mprotect may have split
// it into several areas.
//
//export sv_measure_segment
func sv_measure_segment(start C.uintptr_t, length *C.size_t) C.int {
	var first vma.Area
	for end := uint64(start); ; {
		areas, err := vma.Under(end, end+1)
		if err != nil {
			return 0
		}
		area := areas[0]
		if end == uint64(start) {
			first = area
		}
		if !area.Shared || area.Inode != first.Inode || area.Device != first.Device || area.Offset != end-uint64(start) {
			return 0
		}
		end = area.End
		*length = C.size_t(end - uint64(start))
	}
}
