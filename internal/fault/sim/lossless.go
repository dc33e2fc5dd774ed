package sim

import (
	"slices"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
)

// Lossless describes rings like those of shared memory. They carry one packet for a run of MTU-sized
// ones, keep the order, and hold a sender back instead of losing its packets. Faults don't touch
// them, but a partition does. Connection management and multicast stay on the wire.
type Lossless struct {
	// Segment is the largest payload of a packet, a multiple of every MTU. 0 means no rings.
	Segment int
	// RingSize is how many bytes may wait for one receiver before its sender gets link.ErrBusy.
	RingSize int
}

// Segment implements link.Link.
func (l *Link) Segment(to *link.Route) int {
	if to.QPN == wire.ManagementQP || to.QPN == wire.MulticastQP {
		return 0
	}
	return l.network.Lossless.Segment
}

func (l *Link) sendLossless(to *link.Route, header []byte, payload [][]byte) error {
	n := l.network
	if l.unread[to.Addr] >= n.Lossless.RingSize {
		l.busy = true
		return link.ErrBusy
	}
	packet := slices.Clone(header)
	for _, part := range payload {
		packet = append(packet, make([]byte, len(part))...)
		if err := dma.Copy(packet[len(packet)-len(part):], part); err != nil {
			return err
		}
	}
	packet = append(packet, make([]byte, wire.BTH(header).Pad())...)
	if !l.attached() {
		return nil
	}
	l.config.Counters.Inc(stats.SharedMemoryPacketsSent)
	leaves := l.occupy(len(packet))
	d := datagram{from: l.config.Addr, to: to.Addr, trafficClass: to.TrafficClass, hopLimit: to.HopLimit, data: packet, ringWriter: l}
	if !n.tapPasses(d) || n.Rules.Blocks(d.from, d.to) {
		return nil
	}
	l.unread[d.to] += len(packet)
	n.clock.At(leaves+latency, func() {
		if receiver := n.links[d.to]; receiver != nil && !n.Rules.Blocks(d.from, d.to) {
			receiver.arrive(d)
		} else {
			l.makeRoom(d)
		}
	})
	return nil
}

// makeRoom takes a packet out of its ring, and wakes the writer if that has found a ring full.
func (l *Link) makeRoom(d datagram) {
	l.unread[d.to] -= len(d.data)
	if l.busy {
		l.busy = false
		l.config.OnArrival()
	}
}

// deliverLossless detaches a long payload from its headers, as shared memory does.
func deliverLossless(r link.Receiver, d datagram, p *link.Packet) {
	const longestAttached = 256
	p.Segmented = true
	if payload := p.Data.Payload(); len(payload) > longestAttached {
		bth := p.Data.BTH()
		p.Data = append(slices.Clone(p.Data[:bth.Opcode().HeaderSize()]), make([]byte, bth.Pad())...)
		p.Detached = payload
	}
	r.Deliver(p)
	d.ringWriter.makeRoom(d)
}
