package shm

import (
	"unsafe"

	"github.com/softverbs/softverbs/internal/link"
)

// Lend implements link.Lender.
func (l *Link) Lend() link.Rings { return l }

// Readers implements link.Rings.
func (l *Link) Readers() unsafe.Pointer { return unsafe.Pointer(l) }

// Writer implements link.Rings.
func (l *Link) Writer(to *link.Route) unsafe.Pointer { return unsafe.Pointer(l.openWriter(pathOf(to))) }

// IsQuiet implements link.Rings.
func (l *Link) IsQuiet() bool { return l.baseCredit == 0 && len(l.readers) > 0 && len(l.drops) == 0 }

// Used implements link.Rings.
func (l *Link) Used(ring unsafe.Pointer) {
	w := (*writer)(ring)
	if w.control.heldAck.Load() != 0 {
		w.control.heldAck.Store(0)
	}
	l.countTouched(w)
	l.trimIfLarge()
}
