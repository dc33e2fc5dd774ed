package device

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

func TestACardsOrderStartsWithTheLinkLocalAddress(t *testing.T) {
	v4, v6, linkLocal := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1"), netip.MustParseAddr("fe80::1")
	port := &Port{cardOrder: true}
	port.setGIDs([]netip.Addr{v4, v6})
	port.setGIDs([]netip.Addr{v4, v6, linkLocal})
	if want := []netip.Addr{linkLocal, linkLocal, v4, v4, v6, v6, {}}; !slices.Equal(port.GIDs[:len(want)], want) {
		t.Errorf("the table is %v", port.GIDs)
	}
	if port.Index(v4) != 3 || !slices.Equal(port.Addrs(), []netip.Addr{v4, v6, linkLocal}) {
		t.Errorf("%v is at index %d of %v", v4, port.Index(v4), port.Addrs())
	}
}

func TestAnAddressKeepsItsGIDIndexWhileOthersComeAndGo(t *testing.T) {
	for seed := range uint64(50) {
		random, port := rand.New(rand.NewPCG(seed, 0)), new(Port)
		for range 50 {
			var addrs []netip.Addr
			for last := range byte(random.IntN(2 * GIDTableSize)) {
				if random.IntN(4) > 0 {
					addrs = append(addrs, netip.AddrFrom4([4]byte{10, 0, 0, last}))
				}
			}
			before := *port
			removed := port.setGIDs(addrs)
			for _, old := range before.Addrs() {
				stays := slices.Contains(addrs, old)
				if stays && port.Index(old) != before.Index(old) || stays == slices.Contains(removed, old) || !stays && port.Index(old) >= 0 {
					t.Fatalf("seed %d: %v went from index %d to %d", seed, old, before.Index(old), port.Index(old))
				}
			}
			if len(port.Addrs()) != min(len(addrs), GIDTableSize-firstGIDCopies+1) || len(slices.Compact(slices.Clone(port.GIDs[:firstGIDCopies]))) != 1 {
				t.Fatalf("seed %d: %v gave the table %v", seed, addrs, port.GIDs)
			}
		}
	}
}
