// Package sim is a simulated network of links, in virtual time and on one thread. Its packets are
// sealed and checked as on the wire. It knows nothing of devices.
package sim

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/wire"
)

// Clock is the simulator's time.
type Clock interface {
	Now() time.Duration
	// At runs f at a time. Calls for one time run in the order in which they were made.
	At(at time.Duration, f func())
}

// Network joins links, one at each address.
type Network struct {
	// Faults is for the packets of the hosts that Rules gives none.
	Faults   netem.Rates
	Rules    netem.Rules
	Lossless Lossless
	// Tap, if not nil, sees each packet as it is sent, and drops it by returning false.
	Tap func(from, to netip.Addr, packet wire.Packet) bool

	clock  Clock
	rand   *rand.Rand
	links  map[netip.Addr]*Link
	groups map[netip.Addr][]*Link
}

const (
	latency = 5 * time.Microsecond
	// bytesPerNanosecond gives each link 16 Gb/s.
	bytesPerNanosecond = 2
)

// NewNetwork returns an empty network.
func NewNetwork(clock Clock, random *rand.Rand) *Network {
	return &Network{
		clock: clock, rand: random,
		links: map[netip.Addr]*Link{}, groups: map[netip.Addr][]*Link{},
	}
}

// Inject sends a packet in a link's name, with a valid ICRC.
func (n *Network) Inject(from, to netip.Addr, packet wire.Packet) {
	d := datagram{from: from, to: to, data: make([]byte, len(packet)+wire.ICRCSize)}
	if copy(d.data, packet) >= wire.BTHSize {
		d.flow().Reseal(d.data, 0)
	}
	n.carry(d, to, n.clock.Now())
}

func (n *Network) tapPasses(d datagram) bool { return n.Tap == nil || n.Tap(d.from, d.to, d.packet()) }

func (n *Network) send(d datagram, leaves time.Duration) {
	if !n.tapPasses(d) {
		return
	}
	if !d.to.IsMulticast() {
		n.carry(d, d.to, leaves)
	}
	for _, member := range n.groups[d.to] {
		n.carry(d, member.config.Addr, leaves)
	}
}

func (n *Network) carry(d datagram, receiver netip.Addr, leaves time.Duration) {
	if n.Rules.Blocks(d.from, receiver) {
		return
	}
	rates, _ := n.Rules.Faults(d.from)
	fate := cmp.Or(rates, n.Faults).Draw(n.rand)
	for i, delay := range fate.Delays[:fate.Copies] {
		arrival := d
		if i == 0 && fate.Corrupt {
			arrival.data = slices.Clone(d.data)
			arrival.data[n.rand.IntN(len(d.data))] ^= 1 << n.rand.IntN(8)
		}
		n.clock.At(leaves+latency+delay, func() {
			if l := n.links[receiver]; l != nil && !n.Rules.Blocks(d.from, receiver) {
				l.arrive(arrival)
			}
		})
	}
}

type datagram struct {
	from, to               netip.Addr
	trafficClass, hopLimit uint8
	data                   []byte
	// ringWriter is the sender if the packet is in a lossless ring, where it has no ICRC.
	ringWriter *Link
}

func (d *datagram) packet() wire.Packet {
	if d.ringWriter != nil {
		return d.data
	}
	return d.data[:len(d.data)-wire.ICRCSize]
}

func (d *datagram) flow() *wire.Flow {
	flow := new(wire.Flow)
	flow.Set(netip.AddrPortFrom(d.from, wire.UDPPort), netip.AddrPortFrom(d.to, wire.UDPPort))
	return flow
}
