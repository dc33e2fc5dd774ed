package netem

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// stub is a link at host A that counts what it is given, and a clock.
type stub struct {
	link.Link
	sent, delivered int
	arriving        link.Packet
	now             time.Duration
	ring            func()
}

func (s *stub) Info() link.Info                             { return link.Info{Addr: host('A')} }
func (s *stub) Segment(*link.Route) int                     { return 1 << 16 }
func (s *stub) Presence(netip.Addr, wire.QPN) link.Presence { return link.Present }
func (s *stub) Send(*link.Route, []byte, [][]byte) error    { s.sent++; return nil }
func (s *stub) Receive(r link.Receiver) int                 { r.Deliver(&s.arriving); return 1 }
func (s *stub) Deliver(*link.Packet)                        { s.delivered++ }
func (s *stub) Dropped(netip.Addr, error)                   {}
func (s *stub) Now() time.Duration                          { return s.now }
func (s *stub) Alarm(ring func()) func(time.Duration) {
	s.ring = ring
	return func(time.Duration) {}
}

func newStub(rules **Rules) (*Link, *stub) {
	s := new(stub)
	l := NewLink(s, func() *Rules { return *rules }, new(stats.Counters))
	l.Start(s)
	return l, s
}

// lossesOf sends the packets of some QPs, each until it gets through, and returns how often each was
// lost. The QP numbers, the first PSNs and the order among the QPs are new each time.
func lossesOf(seed string) map[[2]int]int {
	const qps, packets = 4, 500
	rules := rulesOf("faults A loss=20%,seed=" + seed)
	l, s := newStub(&rules)
	routes, next, losses := make([]link.Route, qps), make([]int, qps), map[[2]int]int{}
	for i := range routes {
		first := wire.NewPSN(-rand.Uint32N(2 * packets)) // Half of them wrap.
		flow := link.Flow{Ordinal: uint32(1 + i), QPN: 2 + rand.N[wire.QPN](1e6), FirstSent: first}
		routes[i] = link.Route{Addr: host('B'), QPN: 2 + rand.N[wire.QPN](1e6), Flow: flow}
	}
	for s.sent < qps*packets {
		i, before := rand.IntN(qps), s.sent
		if next[i] == packets {
			continue
		}
		header := wire.BTHFields{Opcode: wire.SendOnly, DestQP: routes[i].QPN, PSN: routes[i].Flow.FirstSent.Add(int64(next[i]))}.Append(nil)
		if _ = l.Send(&routes[i], header, nil); s.sent > before {
			next[i]++
		} else {
			losses[[2]int{i, next[i]}]++
		}
	}
	return losses
}

func TestASeedLosesTheSamePacketsUnderAnyInterleaving(t *testing.T) {
	first := lossesOf("7")
	if len(first) < 300 || len(first) > 500 {
		t.Errorf("20%% of 2000 packets were %d", len(first))
	}
	for range 10 {
		if !maps.Equal(first, lossesOf("7")) {
			t.Fatal("the same seed lost other packets")
		}
	}
	shared := 0
	for packet := range lossesOf("8") {
		shared += min(first[packet], 1)
	}
	if shared > len(first)/3 {
		t.Errorf("another seed lost %d of the same %d packets", shared, len(first))
	}
}

func TestAPartitionCatchesADelayedPacketAndHidesThePeer(t *testing.T) {
	rules := rulesOf("faults A delay=1s")
	l, s := newStub(&rules)
	toB, toC := &link.Route{Addr: host('B')}, &link.Route{Addr: host('C')}
	header := wire.BTHFields{}.Append(nil)
	_ = l.Send(toB, header, nil)
	_ = l.Send(toC, header, nil)
	rules = rulesOf("partition A B")
	s.now = time.Second
	s.ring()
	if s.sent != 1 {
		t.Errorf("%d packets left, not just the one to C", s.sent)
	}
	if l.Presence(toB.Addr, 2) != link.Unknown || l.Segment(toB) != 0 || l.Presence(toC.Addr, 2) != link.Present || l.Segment(toC) == 0 {
		t.Error("B should look remote and lossy, and C should not")
	}
}

func TestAReceiverFiltersUnicastAndMulticast(t *testing.T) {
	rules := rulesOf("partition --one-way B A")
	for _, dest := range []netip.Addr{host('A'), netip.MustParseAddr("239.1.1.1")} {
		for source, want := range map[rune]int{'B': 0, 'C': 1} {
			l, s := newStub(&rules)
			s.arriving = link.Packet{Source: host(source), Dest: dest}
			if l.Receive(s); s.delivered != want {
				t.Errorf("%d packets from %c to %v arrived", s.delivered, source, dest)
			}
		}
	}
}

func TestOnlyTotalLossHidesAPeer(t *testing.T) {
	for commands, want := range map[string]link.Presence{"faults all loss=5%": link.Present, "faults B loss=100%": link.Unknown} {
		rules := rulesOf(commands)
		if l, _ := newStub(&rules); l.Presence(host('B'), 2) != want {
			t.Errorf("after %q the presence is not %v", commands, want)
		}
	}
}

// placer offers memory for every payload.
type placer struct{ link.Receiver }

func (placer) Destination(_ *link.Packet, length int) []byte { return make([]byte, length) }

func TestAPayloadIsReadIntoPlaceOnlyWhileNoRuleCouldDropIt(t *testing.T) {
	var rules *Rules
	l, _ := newStub(&rules)
	f, packet := &filter{placer{}, l}, &link.Packet{Source: host('B'), Dest: host('A')}
	if f.Destination(packet, 8) == nil {
		t.Error("with no rule, the payload would be copied")
	}
	rules = rulesOf("partition A B")
	if f.Destination(packet, 8) != nil {
		t.Error("the payload would land across a partition")
	}
}
