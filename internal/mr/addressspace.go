package mr

import (
	"fmt"
	"slices"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
)

// A card holds on to a region's pages, so nothing that is mapped at their address later is touched.
// Nothing is pinned here. Instead, whoever sees the process unmap memory tells its AddressSpace, and
// the keys refuse those addresses from then on.

// Span is the addresses of this process from Start up to End.
type Span struct{ Start, End uint64 }

func (s Span) overlaps(other Span) bool { return s.Start < other.End && other.Start < s.End }
func (s Span) contains(other Span) bool { return s.Start <= other.Start && other.End <= s.End }

// AddressSpace finds the keys over a span of memory, on any device. Its methods, and the calls that
// make, map or free those keys, need the lock of every shard of every device.
type AddressSpace struct {
	// OnChange, if not nil, is told of each span as a key starts or stops covering it.
	OnChange func(span Span, covered bool)

	// byGranule holds each short claim under every granule that it touches.
	byGranule map[uint64]claims
	long      claims
	// lastEvent numbers the calls of Unmap.
	lastEvent uint64
}

const (
	granuleBits = 18
	// maxGranules is the most that a short claim touches.
	maxGranules = 16
)

// claim is one span of a key's memory.
type claim struct {
	Span
	// holes is the key's list, which Unmap adds to.
	holes *[]hole
}

type claims map[*claim]struct{}

// hole is memory that was unmapped while a key covered it.
type hole struct {
	Span
	event uint64
}

// NewAddressSpace returns one without keys.
func NewAddressSpace() *AddressSpace {
	return &AddressSpace{byGranule: map[uint64]claims{}, long: claims{}}
}

func (s Span) granules() (first, last uint64) {
	return s.Start >> granuleBits, (s.End - 1) >> granuleBits
}

func (a *AddressSpace) add(span Span, holes *[]hole) *claim {
	c := &claim{span, holes}
	if first, last := span.granules(); last-first >= maxGranules {
		a.long[c] = struct{}{}
	} else {
		for granule := first; granule <= last; granule++ {
			if a.byGranule[granule] == nil {
				a.byGranule[granule] = claims{}
			}
			a.byGranule[granule][c] = struct{}{}
		}
	}
	if a.OnChange != nil {
		a.OnChange(span, true)
	}
	return c
}

func (a *AddressSpace) remove(c *claim) {
	if first, last := c.granules(); last-first >= maxGranules {
		delete(a.long, c)
	} else {
		for granule := first; granule <= last; granule++ {
			delete(a.byGranule[granule], c)
			if len(a.byGranule[granule]) == 0 {
				delete(a.byGranule, granule)
			}
		}
	}
	if a.OnChange != nil {
		a.OnChange(c.Span, false)
	}
}

// each visits the claims that overlap a span, some of them more than once.
func (a *AddressSpace) each(span Span, visit func(*claim)) {
	visitAll := func(candidates claims) {
		for c := range candidates {
			if c.overlaps(span) {
				visit(c)
			}
		}
	}
	visitAll(a.long)
	first, last := span.granules()
	if last-first >= uint64(len(a.byGranule)) {
		for _, candidates := range a.byGranule {
			visitAll(candidates)
		}
		return
	}
	for granule := first; granule <= last; granule++ {
		visitAll(a.byGranule[granule])
	}
}

// Unmap takes a span from the keys that cover it now. Call it before the memory goes.
func (a *AddressSpace) Unmap(span Span) (event uint64) {
	a.lastEvent++
	a.each(span, func(c *claim) {
		if !slices.ContainsFunc(*c.holes, func(h hole) bool { return h.contains(span) }) {
			*c.holes = append(*c.holes, hole{span, a.lastEvent})
		}
	})
	return a.lastEvent
}

// Restore undoes an Unmap whose system call failed.
func (a *AddressSpace) Restore(span Span, event uint64) {
	a.each(span, func(c *claim) {
		*c.holes = slices.DeleteFunc(*c.holes, func(h hole) bool { return h.event == event })
	})
}

// claimRegion enters a region, unless it follows whatever is mapped.
func (k *MKey) claimRegion() {
	space := k.pd.table.AddressSpace
	if space != nil && k.length > 0 && k.access&verbs.OnDemand == 0 && !k.dmaStyle && k.device == nil {
		k.claim = space.add(Span{k.host, k.host + k.length}, &k.holes)
	}
}

// claimLayout enters the buffers of a key's next registration. A request replaces the active layout
// with one shard's lock only, so those that have been replaced are taken out here.
func (k *MKey) claimLayout(next *layout, buffers [][]byte) {
	space := k.pd.table.AddressSpace
	if space == nil {
		return
	}
	k.releaseLayouts(k.active)
	for _, buffer := range buffers {
		if start := dma.Address(buffer); len(buffer) > 0 {
			next.claims = append(next.claims, space.add(Span{start, start + uint64(len(buffer))}, &next.holes))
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
	Unmapped Span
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
		if length > 0 && h.overlaps(Span{k.host + offset, k.host + offset + length}) {
			return &UnmappedError{k, h.Span, h.event}
		}
	}
	return nil
}
