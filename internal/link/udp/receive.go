package udp

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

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
	errRunt    = errors.New("the datagram is too short to be a RoCEv2 packet")
	errNotOurs = errors.New("the packet is for an address of this host that the device doesn't have")
	errICRC    = errors.New("the packet's ICRC is wrong: it was damaged or isn't RoCEv2, or, if all are, NAT has changed an address or port: use --link tcp at both ends")
)

// Receive passes waiting packets to r. It makes one system call, unless the link has several
// addresses or has joined groups.
func (l *Link) Receive(r link.Receiver) int {
	if l.closed {
		return 0
	}
	packets := 0
	if l.pending.waiting.Load() {
		packets += l.deliverPending(r)
	}
	if len(l.endpoints) > 0 {
		first := l.endpoints[0]
		packets += l.receiveFrom(first.member.Socket, first, first.AddrPort, r)
	}
	if len(l.endpoints) > 1 || len(l.groups) > 0 {
		packets += l.receiveOthers(r)
	}
	if len(l.inquiries.unanswered) > 0 {
		l.answerQuestions()
	}
	return packets
}

// receiveOthers reads the sockets, other than the first endpoint's, that the poller finds readable.
func (l *Link) receiveOthers(r link.Receiver) (packets int) {
	var events [8]unix.EpollEvent
	ready, _ := unix.EpollWait(l.poller, events[:], 0) // It gives -1 if interrupted.
	for i := range ready {
		fd := int(events[i].Fd)
		for index, e := range l.endpoints {
			if index > 0 && fd == e.member.Socket {
				packets += l.receiveFrom(fd, e, e.AddrPort, r)
			}
		}
		for group, socket := range l.groups {
			if fd == socket {
				packets += l.receiveFrom(fd, nil, netip.AddrPortFrom(group, l.port), r)
			}
		}
	}
	return packets
}

// receiveFrom reads an endpoint's socket or, if e is nil, a multicast group's.
func (l *Link) receiveFrom(fd int, e *endpoint, to netip.AddrPort, r link.Receiver) (packets int) {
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
		if e != nil && len(a.data) > 0 && a.data[0] >= carriedOpcode && l.deliverEnvelope(&a, e, r) {
			packets++
			continue
		}
		packets += l.deliver(&a, e, to, r)
	}
	return packets
}

// deliverEnvelope delivers a packet that was forwarded or carried, and reports whether it was.
func (l *Link) deliverEnvelope(a *arrival, e *endpoint, r link.Receiver) (ok bool) {
	l.packet, ok = e.unwrap(a)
	if ok {
		r.Deliver(&l.packet)
		return true
	}
	l.packet, ok = l.uncarry(a)
	if !ok {
		return false
	}
	// A router has counted what is for QP 1, and the connection manager rejects a wrong address.
	if l.packet.Data.BTH().DestQP() != wire.ManagementQP {
		l.counters.Inc(stats.PacketsReceived)
		l.counters.Add(stats.BytesReceived, len(l.packet.Data))
		if l.packet.Dest != e.Addr() && !l.addresses.Load().Carries {
			l.counters.Inc(stats.DroppedForeign)
			r.Dropped(l.packet.Source, errNotOurs)
			return true
		}
	}
	r.Deliver(&l.packet)
	return true
}

// deliver splits an arrival into packets, and returns how many it held.
func (l *Link) deliver(a *arrival, e *endpoint, to netip.AddrPort, r link.Receiver) int {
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
		if e != nil && datagram[reuseport.SteeringByte] != l.slot {
			if slot, _ := e.addressee(&l.packet); e.forward(&l.packet, slot) {
				continue
			}
		}
		r.Deliver(&l.packet)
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
