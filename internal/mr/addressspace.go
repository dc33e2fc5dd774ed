package mr

import (
	"fmt"
	"slices"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/verbs"
)

// A card holds on to a region's pages, so nothing that is mapped at their address later is touched.
// Nothing is pinned here. Instead, whoever sees the process unmap memory tells its AddressSpace, and
// the keys refuse those addresses from then on.

// AddressSpace finds the keys over a span of memory, on any device. Its methods, and the calls that
// make, map or free those keys, need the lock of every shard of every device.
type AddressSpace struct {
	// OnChange, if not nil, is told of each span as a key starts or stops covering it.
	OnChange func(span spans.Span, covered bool)

	claims spans.Set[*[]hole]
	// lastEvent numbers the calls of Unmap.
	lastEvent uint64
}

// claim is one span of a key's memory. Its value is the key's list of holes, which Unmap adds to.
type claim = spans.Entry[*[]hole]

// hole is memory that was unmapped while a key covered it.
type hole struct {
	spans.Span
	event uint64
}

func (a *AddressSpace) add(span spans.Span, holes *[]hole) *claim {
	if a.OnChange != nil {
		a.OnChange(span, true)
	}
	return a.claims.Add(span, holes)
}

func (a *AddressSpace) remove(c *claim) {
	a.claims.Remove(c)
	if a.OnChange != nil {
		a.OnChange(c.Span, false)
	}
}

// Covers says whether any key covers part of a span.
func (a *AddressSpace) Covers(span spans.Span) bool { return a.claims.First(span) != nil }

// Unmap takes a span from the keys that cover it now. Call it before the memory goes.
func (a *AddressSpace) Unmap(span spans.Span) (event uint64) {
	a.lastEvent++
	for c := range a.claims.Overlapping(span) {
		if !slices.ContainsFunc(*c.Value, func(h hole) bool { return h.Contains(span) }) {
			*c.Value = append(*c.Value, hole{span, a.lastEvent})
		}
	}
	return a.lastEvent
}

// Restore undoes an Unmap whose system call failed.
func (a *AddressSpace) Restore(span spans.Span, event uint64) {
	for c := range a.claims.Overlapping(span) {
		*c.Value = slices.DeleteFunc(*c.Value, func(h hole) bool { return h.event == event })
	}
}

// pinned returns the memory that a card would pin for the key. A region that follows whatever is
// mapped has none.
func (k *MKey) pinned() spans.Span {
	if k.kind != Region || k.access&verbs.OnDemand != 0 || k.dmaStyle || k.device != nil {
		return spans.Span{}
	}
	return spans.Span{Start: k.host, End: k.host + k.length}
}

func (k *MKey) claimRegion() {
	if space := k.pd.table.AddressSpace; space != nil && k.pinned().Len() > 0 {
		k.claim = space.add(k.pinned(), &k.holes)
	}
}

// claimLayout enters the buffers of a key's next registration. A request replaces the active layout
// with one shard's lock only, so those that have been replaced are taken out here.
func (k *MKey) claimLayout(next *layout) {
	space := k.pd.table.AddressSpace
	if space == nil {
		return
	}
	k.releaseLayouts(k.active)
	for _, buffer := range next.buffers {
		if start := dma.Address(buffer); len(buffer) > 0 {
			next.claims = append(next.claims, space.add(spans.Span{Start: start, End: start + uint64(len(buffer))}, &next.holes))
		}
	}
	k.claimed = append(k.claimed, next)
}

func (k *MKey) releaseLayouts(except *layout) {
	k.claimed = slices.DeleteFunc(k.claimed, func(l *layout) bool {
		if l == except {
			return false
		}
		for _, c := range l.claims {
			k.pd.table.AddressSpace.remove(c)
		}
		return true
	})
}

func (k *MKey) releaseClaims() {
	if k.claim != nil {
		k.pd.table.AddressSpace.remove(k.claim)
		k.claim = nil
	}
	k.releaseLayouts(nil)
}

// UnmappedError is an access to memory that was unmapped after it was registered.
type UnmappedError struct {
	Key *MKey
	// Unmapped is what the program unmapped, and Event what Unmap returned for it.
	Unmapped spans.Span
	Event    uint64
}

func (e *UnmappedError) Error() string {
	return fmt.Sprintf("key %#x covers memory at %#x that was unmapped after it was registered: deregister first, and register what is mapped anew",
		e.Key.value, e.Unmapped.Start)
}

// checkHoles refuses an access that would reach unmapped memory. A page list is lost as a whole.
func (k *MKey) checkHoles(offset, length uint64) error {
	holes := k.holes
	switch {
	case k.active != nil && len(k.active.holes) > 0:
		return &UnmappedError{k, k.active.holes[0].Span, k.active.holes[0].event}
	case k.parent != nil:
		holes = k.parent.holes
	}
	for _, h := range holes {
		if length > 0 && h.Overlaps(spans.Span{Start: k.host + offset, End: k.host + offset + length}) {
			return &UnmappedError{k, h.Span, h.event}
		}
	}
	return nil
}
