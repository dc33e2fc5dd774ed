package main

// #include "boundary.h"
import "C"

import (
	"os"

	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/sys/vma"
)

// These entries hear of what the program's allocator does to memory that a key may cover.

func ifCovered(start C.uintptr_t, length C.size_t, tell func(spans.Span)) C.int {
	return locked(func() error {
		span := spans.Span{Start: uint64(start), End: uint64(start) + uint64(length)}
		if checker != nil && addressSpace.Covers(span) {
			tell(span)
		}
		return nil
	})
}

//export sv_check_freeing
func sv_check_freeing(start C.uintptr_t, length C.size_t) C.int {
	return ifCovered(start, length, func(span spans.Span) { checker.Freeing(span) })
}

//export sv_check_allocated
func sv_check_allocated(start C.uintptr_t, length C.size_t) C.int {
	return ifCovered(start, length, func(span spans.Span) { checker.Allocated(span) })
}

//export sv_check_returned
func sv_check_returned(start C.uintptr_t, length C.size_t) C.int {
	return ifCovered(start, length, func(span spans.Span) { unmap(span, "freed") })
}

// sv_check_discarding follows madvise. A shared mapping gets the same pages back, unless its file loses them too.
//
//export sv_check_discarding
func sv_check_discarding(start C.uintptr_t, length C.size_t, sharedToo C.bool) C.int {
	page := C.size_t(os.Getpagesize())
	return ifCovered(start, (length+page-1)/page*page, func(span spans.Span) {
		areas, _ := vma.Under(span.Start, span.End) // The program's call fails too.
		for _, area := range areas {
			if !area.Shared || bool(sharedToo) {
				unmap(span.Intersect(spans.Span{Start: area.Start, End: area.End}), "discarded")
			}
		}
	})
}
