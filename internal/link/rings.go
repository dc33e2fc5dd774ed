package link

import "unsafe"

// Rings is a link's shared memory, as the preloaded library's fast path uses it. That path is written
// in C, and runs under the shard's lock between the link's own calls.
type Rings interface {
	// Readers returns the link as a struct sv_link.
	Readers() unsafe.Pointer
	// Writer returns the struct sv_writer of the ring that leads to a destination, or nil if there is none yet.
	Writer(to *Route) unsafe.Pointer
	// IsQuiet says that only the rings need to be read for now.
	IsQuiet() bool
	// Used is called for a Writer that the fast path has used. It withdraws any ACK that is held there,
	// so the caller must have sent and flushed one in its place.
	Used(writer unsafe.Pointer)
}

// Lender is a Link that has Rings. A link that wraps one is no Lender unless it says so, since the
// fast path's packets would pass it by.
type Lender interface {
	// Lend returns nil while every packet must pass through Send and Receive.
	Lend() Rings
}

// Lend returns the Rings that a link can lend now, or nil.
func Lend(l Link) Rings {
	if lender, lends := l.(Lender); lends {
		return lender.Lend()
	}
	return nil
}
