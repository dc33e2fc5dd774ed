package sim

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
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
	claimed map[uint64]bool
	// freeAt is when the last packet has left.
	freeAt time.Duration
}

var errICRC = errors.New("the packet's ICRC is wrong: it was damaged")

// Attach adds a link, in place of any other at its address.
func (n *Network) Attach(config Config) *Link {
	const slots = 254
	l := &Link{network: n, config: config, slot: uint8(1 + n.rand.IntN(slots)), claimed: map[uint64]bool{}}
	n.links[config.Addr] = l
	return l
}

func (l *Link) attached() bool { return l.network.links[l.config.Addr] == l }

// Info implements link.Link.
func (l *Link) Info() link.Info {
	c := l.config
	return link.Info{Addr: c.Addr, Port: wire.UDPPort, Interface: "sim", MTU: c.MTU, Slot: l.slot, Window: c.Window, FD: -1}
}

// Segment implements link.Link.
func (*Link) Segment(*link.Route) int { return 0 }

// Send implements link.Link.
func (l *Link) Send(to *link.Route, header []byte, payload [][]byte) error {
	d := datagram{l.config.Addr, to.Addr, to.TrafficClass, to.HopLimit, make([]byte, wire.SealedSize(header, payload))}
	if err := d.flow().Seal(d.data, header, payload, 0); err != nil || !l.attached() {
		return err
	}
	l.config.Counters.Inc(stats.PacketsSent)
	l.config.Counters.Add(stats.BytesSent, len(d.data))
	l.freeAt = max(l.freeAt, l.network.clock.Now()) + time.Duration(len(d.data)/bytesPerNanosecond)
	l.network.send(d, l.freeAt)
	return nil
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
		// The IP ID is known here, so all 32 bits count.
		packet := d.packet()
		if len(packet) < wire.BTHSize || d.flow().ICRC(packet, 0) != binary.LittleEndian.Uint32(d.data[len(packet):]) {
			counters.Inc(stats.DroppedICRC)
			r.Dropped(d.from, errICRC)
			continue
		}
		r.Deliver(&link.Packet{Data: packet, Source: d.from, Dest: d.to, TrafficClass: d.trafficClass, HopLimit: d.hopLimit})
	}
	return len(inbox)
}

// Park implements link.Link.
func (l *Link) Park() bool { return len(l.inbox) == 0 }

// Unpark implements link.Link.
func (*Link) Unpark(bool) {}

// ReportHopLimits implements link.Link.
func (*Link) ReportHopLimits() {}

// Claim implements link.Link.
func (l *Link) Claim(service uint64) error {
	if l.claimed[service] {
		return errs.New(syscall.EADDRINUSE, "port %d is in use", uint16(service))
	}
	l.claimed[service] = true
	return nil
}

// Release implements link.Link.
func (l *Link) Release(service uint64) { delete(l.claimed, service) }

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
