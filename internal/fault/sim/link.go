package sim

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// Config describes a link.
type Config struct {
	Addr     netip.Addr
	MTU      int
	Window   int
	Counters *stats.Counters
	// OnArrival is called when there is a packet to Receive.
	OnArrival func()
}

// Link is a link.Link on a Network.
type Link struct {
	network *Network
	config  Config
	slot    uint8
	inbox   []datagram
	// bottleneck, if not nil, lies on the way to this link.
	bottleneck *Bottleneck
	// freeAt is when the last packet has left.
	freeAt time.Duration
	// unread is how many bytes wait in the lossless ring to each address. busy says that one was full.
	unread map[netip.Addr]int
	busy   bool
}

var errICRC = errors.New("the packet's ICRC is wrong: it was damaged")

// Attach adds a link, in place of any other at its address.
func (n *Network) Attach(config Config) *Link {
	const slots = 254
	l := &Link{network: n, config: config, slot: uint8(1 + n.rand.IntN(slots)), unread: map[netip.Addr]int{}}
	n.links[config.Addr] = l
	return l
}

func (l *Link) attached() bool { return l.network.links[l.config.Addr] == l }

// Info implements link.Link.
func (l *Link) Info() link.Info {
	c := l.config
	return link.Info{Addr: c.Addr, Port: wire.UDPPort, Interface: "sim", MTU: c.MTU, Slot: l.slot, Window: c.Window, FD: -1}
}

// Send implements link.Link.
func (l *Link) Send(to *link.Route, header []byte, payload [][]byte) error {
	if l.Segment(to) > 0 {
		return l.sendLossless(to, header, payload)
	}
	d := datagram{from: l.config.Addr, to: to.Addr, trafficClass: to.TrafficClass, hopLimit: to.HopLimit}
	d.data = make([]byte, wire.SealedSize(header, payload))
	if err := d.flow().Seal(d.data, header, payload, 0); err != nil || !l.attached() {
		return err
	}
	l.sendShaped(d, l.occupy(len(d.data)))
	return nil
}

// occupy counts a packet that is sent, and returns when it will have left.
func (l *Link) occupy(bytes int) (leaves time.Duration) {
	l.config.Counters.Inc(stats.PacketsSent)
	l.config.Counters.Add(stats.BytesSent, bytes)
	l.freeAt = max(l.freeAt, l.network.clock.Now()) + time.Duration(bytes/bytesPerNanosecond)
	return l.freeAt
}

// Flush implements link.Link.
func (*Link) Flush() {}

func (l *Link) arrive(d datagram) {
	l.inbox = append(l.inbox, d)
	l.config.OnArrival()
}

// Receive implements link.Link.
func (l *Link) Receive(r link.Receiver) int {
	inbox, counters := l.inbox, l.config.Counters
	l.inbox = nil
	for _, d := range inbox {
		counters.Inc(stats.PacketsReceived)
		counters.Add(stats.BytesReceived, len(d.data))
		packet := d.packet()
		p := &link.Packet{Data: packet, Source: d.from, Dest: d.to, TrafficClass: d.trafficClass, HopLimit: d.hopLimit}
		if d.ringWriter != nil {
			deliverLossless(r, d, p)
			continue
		}
		// The IP ID is known here, so all 32 bits count.
		if len(packet) < wire.BTHSize || d.flow().ICRC(packet, 0) != binary.LittleEndian.Uint32(d.data[len(packet):]) {
			counters.Inc(stats.DroppedICRC)
			r.Dropped(d.from, errICRC)
			continue
		}
		r.Deliver(p)
	}
	return len(inbox)
}

// Park implements link.Link.
func (l *Link) Park() bool { return len(l.inbox) == 0 }

// Unpark implements link.Link.
func (*Link) Unpark(bool) {}

// ReportHopLimits implements link.Link.
func (*Link) ReportHopLimits() {}

// Claim implements link.Link. No other device shares the address.
func (*Link) Claim(link.Binding) error { return nil }

// Release implements link.Link.
func (*Link) Release(link.Binding) {}

// Join implements link.Link.
func (l *Link) Join(group netip.Addr) error {
	l.network.groups[group] = append(l.network.groups[group], l)
	return nil
}

// Leave implements link.Link.
func (l *Link) Leave(group netip.Addr) {
	l.network.groups[group] = slices.DeleteFunc(l.network.groups[group], func(member *Link) bool { return member == l })
}

// Presence implements link.Link. Each address is a host of its own, so nothing is known.
func (*Link) Presence(netip.Addr, wire.QPN) link.Presence { return link.Unknown }

// Lagging implements link.Link.
func (*Link) Lagging(*link.Route, *link.Mark) bool { return false }

// Close takes the link off the network: it sends and receives nothing more.
func (l *Link) Close() error {
	if l.attached() {
		delete(l.network.links, l.config.Addr)
	}
	for group := range l.network.groups {
		l.Leave(group)
	}
	return nil
}
