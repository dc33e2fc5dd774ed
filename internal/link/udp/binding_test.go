package udp

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/softverbs/softverbs/internal/link"
)

func TestTheRegistryAgreesWithTheRulesOfBinding(t *testing.T) {
	config := Config{Addresses: at(loopback), Port: freePort(t)}
	members := []*peer{open(t, config), open(t, config), open(t, config)}
	var addrs []netip.Addr
	for _, text := range []string{"0.0.0.0", "::", "127.0.0.1", "10.0.0.1", "::1", "fd00::1"} {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 3000 {
		member := members[random.IntN(len(members))]
		if len(member.bindings) > random.IntN(4) {
			member.Release(member.bindings[random.IntN(len(member.bindings))])
		}
		b := link.Binding{Service: random.Uint64N(2), Addr: addrs[random.IntN(len(addrs))], AFOnly: random.IntN(3) > 0, ReuseAddr: random.IntN(2) > 0}
		conflicts := slices.ContainsFunc(members, func(other *peer) bool {
			return other != member && slices.ContainsFunc(other.bindings, func(held link.Binding) bool { return b.Conflict(held) != nil })
		})
		if err := member.Claim(b); (err != nil) != conflicts {
			t.Fatalf("step %d: claiming %+v gave %v", step, b, err)
		}
		dest := addrs[2+random.IntN(len(addrs)-2)]
		var takers []uint8
		for _, other := range members {
			if slices.ContainsFunc(other.bindings, func(held link.Binding) bool { return held.Service == b.Service && held.Takes(dest) }) {
				takers = append(takers, other.slot)
			}
		}
		if slot := member.endpoints[0].claimant(b.Service, dest); slot != 0 != (takers != nil) || slot != 0 && !slices.Contains(takers, slot) {
			t.Fatalf("step %d: a request to %v goes to slot %d, not one of %v", step, dest, slot, takers)
		}
	}
}

func TestOneOfManyThatRaceForAPortGetsIt(t *testing.T) {
	config := Config{Addresses: at(loopback), Port: freePort(t)}
	members := []*peer{open(t, config), open(t, config), open(t, config)}
	for service := range uint64(200) {
		var winners atomic.Int32
		var group sync.WaitGroup
		for _, member := range members {
			group.Go(func() {
				if member.Claim(onPort(service)) == nil {
					winners.Add(1)
				}
			})
		}
		group.Wait()
		if winners.Load() != 1 {
			t.Fatalf("%d members got service %d", winners.Load(), service)
		}
	}
}

func TestAnEnvelopeIsBelievedOnlyFromAndAboutThisHost(t *testing.T) {
	a, remote := open(t, Config{Addresses: at(loopback), Port: freePort(t)}), netip.MustParseAddr("203.0.113.9")
	for _, c := range []struct {
		from, source, dest netip.Addr
		believed           bool
	}{{loopback, loopback2, loopback, true}, {remote, loopback2, loopback, false}, {loopback, remote, loopback, false}, {loopback, loopback, remote, false}} {
		envelope := slices.Concat(make([]byte, carriedSize), header(a.qpn(), 0, 0))
		envelope[0] = carriedOpcode
		*(*[16]byte)(envelope[carriedSource:]) = c.source.As16()
		*(*[16]byte)(envelope[carriedDest:]) = c.dest.As16()
		if _, believed := a.uncarry(&arrival{data: envelope, from: netip.AddrPortFrom(c.from, 1)}); believed != c.believed {
			t.Errorf("%+v: believed is %v", c, believed)
		}
	}
}
