package udp

import (
	"errors"
	"net/netip"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/wire"
)

const (
	receiveBatch = 16
	// After an arrival of bulkBytes, only bulkBatch are read at once, so that they stay in the cache.
	bulkBytes = 16 << 10
	bulkBatch = 2
)

// Why a packet is dropped.
var (
	errRunt = errors.New("the datagram is too short to be a RoCEv2 packet")
	errICRC = errors.New("the packet's ICRC is wrong: it was damaged or isn't RoCEv2, or, if all are, NAT has changed an address or port")
)

// Receive passes waiting packets to r. It makes one system call, unless groups are joined.
func (l *Link) Receive(r link.Receiver) int {
	if l.closed {
		return 0
	}
	packets := 0
	if l.pending.waiting.Load() {
		packets += l.deliverPending(r)
	}
	packets += l.receiveFrom(l.member.Socket, l.local, r)
	if len(l.groups) > 0 {
		packets += l.receiveGroups(r)
	}
	return packets
}

func (l *Link) receiveFrom(fd int, to netip.AddrPort, r link.Receiver) (packets int) {
	limit := receiveBatch
	switch {
	case l.drained:
		limit = 1
	case l.bulk:
		limit = bulkBatch
	}
	var a arrival
	arrivals := l.in.read(fd, limit)
	l.drained = arrivals == 0
	for i := range arrivals {
		l.in.get(i, &a)
		l.bulk = len(a.data) >= bulkBytes
		if l.isForwarded(a.data) {
			l.packet = unwrap(a.data, to.Addr())
			r.Deliver(&l.packet)
			packets++
			continue
		}
		packets += l.deliver(&a, to, r)
	}
	return packets
}

// deliver splits an arrival into packets, and returns how many it held.
func (l *Link) deliver(a *arrival, to netip.AddrPort, r link.Receiver) int {
	packets := 1
	if a.segment < len(a.data) {
		packets = (len(a.data) + a.segment - 1) / a.segment
	}
	l.counters.Add(stats.PacketsReceived, packets)
	l.counters.Add(stats.BytesReceived, len(a.data))
	l.flow.Set(a.from, to)
	rest, predicted := a.data, uint16(0)
	for range packets {
		datagram := rest[:min(a.segment, len(rest))]
		rest = rest[len(datagram):]
		id, err := l.check(&l.flow, datagram, predicted)
		if err != nil {
			predicted++
			r.Dropped(a.from.Addr(), err)
			continue
		}
		predicted = id + 1
		l.packet = a.packet(datagram, to.Addr())
		// GRO may have joined packets for others to one for this slot.
		if datagram[reuseport.SteeringByte] == l.member.Slot || to != l.local || !l.forward(&l.packet) {
			r.Deliver(&l.packet)
		}
	}
	return packets
}

// check verifies a datagram's ICRC and returns its IPv4 ID, or counts it as dropped.
func (l *Link) check(flow *wire.Flow, datagram []byte, predicted uint16) (uint16, error) {
	if len(datagram) < wire.BTHSize+wire.ICRCSize {
		l.counters.Inc(stats.DroppedMalformed)
		return 0, errRunt
	}
	id, ok := flow.Check(datagram, predicted)
	if !ok && wire.IsFlush(datagram) {
		wire.FromRxeICRC(datagram)
		id, ok = flow.Check(datagram, predicted)
	}
	if !ok {
		l.counters.Inc(stats.DroppedICRC)
		return 0, errICRC
	}
	return id, nil
}

// packet describes one of the arrival's datagrams, which has passed the check.
func (a *arrival) packet(datagram []byte, to netip.Addr) link.Packet {
	end := len(datagram) - wire.ICRCSize
	return link.Packet{Data: datagram[:end:end], Source: a.from.Addr(), Dest: to, TrafficClass: a.trafficClass, HopLimit: a.hopLimit}
}
