package udp

import (
	"crypto/subtle"
	"net/netip"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// What routing needs to know of a management datagram (MAD), as offsets in the packet.
const (
	madStart     = wire.BTHSize + wire.DETHSize
	madClass     = madStart + 1
	madAttribute = madStart + 16
	madBody      = madStart + 24
	madRequestID = madBody     // of a SIDR_REP
	madRemoteID  = madBody + 4 // the receiver's communication ID
	madServiceID = madBody + 8 // of a REQ or SIDR_REQ
	// These are where rdma_cm's header starts.
	madREQPrivate     = madBody + 140
	madSIDRREQPrivate = madBody + 16

	classCM          = 0x07
	attributeREQ     = 0x10
	attributeSIDRREQ = 0x17
	attributeSIDRREP = 0x18
)

// A member forwards a checked packet to another's socket, in an envelope that is steered like a
// packet. The group's secret vouches for the source that it names.
const (
	envelopeOpcode = 0xff // in the range left to manufacturers
	envelopeClass  = reuseport.SteeringByte + 1
	envelopeHops   = envelopeClass + 1
	envelopeSecret = envelopeHops + 1
	envelopeSource = envelopeSecret + reuseport.SecretSize
	envelopeSize   = envelopeSource + 16
)

func putEnvelope(envelope []byte, opcode, slot uint8, p *link.Packet) {
	envelope[0] = opcode
	envelope[reuseport.SteeringByte] = slot
	envelope[envelopeClass] = p.TrafficClass
	envelope[envelopeHops] = p.HopLimit
}

func addrAt(b []byte) netip.Addr { return netip.AddrFrom16([16]byte(b)).Unmap() }

// router reads the socket that all members at an address share, without the shard's lock.
type router struct {
	flow wire.Flow
	// outlet is the socket that forwards.
	outlet int
}

func (e *endpoint) startRouter() error {
	common, err := e.member.Common()
	if err != nil {
		return err
	}
	e.cleanups = append(e.cleanups, func() { fds.Close(common) })
	if err := e.prepareToReceive(common, true); err != nil {
		return err
	}
	e.router.outlet = e.sources.open[0].fd
	// One packet at a time: what a member has read is stuck if it is stopped.
	in := newInbox(1, carriedSize+wire.MaxHeaderSize+wire.MaxMTU+wire.ICRCSize)
	routeOne := func() bool {
		if in.read(common, 1) == 0 {
			return false
		}
		var a arrival
		in.get(0, &a)
		e.route(&a)
		return true
	}
	if e.member.Steered() {
		return e.watch(common, func() { routeOne() })
	}
	return e.routeInTurns(common, routeOne)
}

// routeInTurns keeps packets in order where all of them come to the common socket.
func (e *endpoint) routeInTurns(common int, routeOne func() bool) error {
	const packetsInTurn, pause = 32, 100 * time.Microsecond
	turns, err := e.member.OpenTurns()
	if err != nil {
		return err
	}
	e.cleanups = append(e.cleanups, turns.Close)
	routeSome := func() {
		for range packetsInTurn {
			if !routeOne() {
				return
			}
		}
	}
	return e.watch(common, func() {
		if !turns.Try(routeSome) {
			time.Sleep(pause) // The socket is still readable, so the watch would spin.
		}
	})
}

// route passes a datagram from the common socket to the member that it is for, or else to this one.
func (e *endpoint) route(a *arrival) {
	l := e.link
	l.counters.Inc(stats.PacketsReceived)
	l.counters.Add(stats.BytesReceived, len(a.data))
	packet, carried := l.uncarry(a)
	if !carried {
		e.router.flow.Set(a.from, e.AddrPort)
		if _, err := l.check(&e.router.flow, a.data, 0); err != nil {
			l.pending.push(pendingPacket{packet: link.Packet{Source: a.from.Addr()}, cause: err})
			return
		}
		packet = a.packet(a.data, e.Addr())
	}
	slot, isRequest := e.addressee(&packet)
	// Linux drops an IPv4 packet from outside that claims a source of this host, but not an IPv6 one.
	fromThisHost := carried || packet.Source.IsLoopback() || packet.Source.Is4() && l.isLocal(packet.Source)
	if isRequest && slot == 0 && fromThisHost && l.mayBeCarried(e.Addr()) && l.directory.Serves(link.Loopback) {
		l.carry(netip.AddrPortFrom(link.Loopback, l.port), 0, &packet) // A device without settings may be listening.
		return
	}
	if e.forward(&packet, slot) {
		return
	}
	packet.Data = slices.Clone(packet.Data)
	if !l.pending.push(pendingPacket{packet: packet}) {
		l.counters.Inc(stats.DroppedOverflow)
	}
}

// namedSlot returns the slot that a packet names, or 0. A connection request names none, and for
// one it returns the private data instead.
func namedSlot(p wire.Packet) (slot uint8, request []byte) {
	if qpn := p.BTH().DestQP(); qpn != wire.ManagementQP {
		return qpn.Slot(), nil
	}
	if len(p) < madREQPrivate || p.BTH().Opcode() != wire.UD|wire.SendOnly || p[madClass] != classCM {
		return 0, nil
	}
	switch be.Uint16(p[madAttribute:]) {
	case attributeREQ:
		return 0, p[madREQPrivate:]
	case attributeSIDRREQ:
		return 0, p[madSIDRREQPrivate:]
	case attributeSIDRREP:
		return p[madRequestID], nil
	}
	return p[madRemoteID], nil
}

// Addressee returns the slot that a packet names, or 0. A connection request names none, and for one it
// returns the service and the address that are asked for instead.
func Addressee(p *link.Packet) (slot uint8, wanted link.Binding, isRequest bool) {
	slot, request := namedSlot(p.Data)
	if request == nil {
		return slot, wanted, false
	}
	header, _ := mad.ParseIPHeader(request) // The addressee rejects a bad one.
	return 0, link.Binding{Service: be.Uint64(p.Data[madServiceID:]), Addr: link.Requested(p.Source, p.Dest, header.Dest)}, true
}

// addressee returns the slot that a packet is for, or 0.
func (e *endpoint) addressee(p *link.Packet) (slot uint8, isRequest bool) {
	slot, wanted, isRequest := Addressee(p)
	if isRequest {
		slot = e.takerOf(wanted)
	}
	return slot, isRequest
}

// Claimant returns the slot of the device that takes a request which has come to a bound address, or 0.
func (l *Link) Claimant(at netip.Addr, wanted link.Binding) uint8 {
	if e := l.endpointAt(at); e != nil {
		return e.takerOf(wanted)
	}
	return 0
}

func (e *endpoint) takerOf(wanted link.Binding) uint8 {
	slot := e.claimant(wanted.Service, wanted.Addr)
	// On a device without IPv4, its wildcard stands for the other.
	if slot == 0 && !slices.ContainsFunc(e.link.addresses.Load().Bound, netip.Addr.Is4) {
		return e.claimant(wanted.Service, netip.IPv4Unspecified())
	}
	return slot
}

// forward sends a packet on if a slot is another member's, and reports whether it is. In an unsteered
// group a member's own packets go the same way, so as not to overtake those that others pass on.
func (e *endpoint) forward(p *link.Packet, slot uint8) bool {
	l := e.link
	if slot == 0 || slot > reuseport.Slots || slot == l.slot && e.member.Steered() || !l.directory.Holds(e.Addr(), slot) {
		return false
	}
	port := e.member.PortOf(slot)
	if p.Dest != e.Addr() {
		l.carry(netip.AddrPortFrom(e.Addr(), port), slot, p)
		return true
	}
	envelope := make([]byte, envelopeSize, envelopeSize+len(p.Data))
	putEnvelope(envelope, envelopeOpcode, slot, p)
	copy(envelope[envelopeSecret:], e.member.Secret[:])
	*(*[16]byte)(envelope[envelopeSource:]) = p.Source.As16()
	var to sockaddr
	to.set(e.Addr(), port, e.Interface)
	if sendTo(e.router.outlet, append(envelope, p.Data...), &to) != 0 {
		l.counters.Inc(stats.SendErrors)
	}
	return true
}

// unwrap returns the packet in an arrival, if another member has forwarded it.
func (e *endpoint) unwrap(a *arrival) (p link.Packet, ok bool) {
	envelope := a.data
	if len(envelope) < envelopeSize+wire.BTHSize || envelope[0] != envelopeOpcode ||
		subtle.ConstantTimeCompare(envelope[envelopeSecret:envelopeSource], e.member.Secret[:]) != 1 {
		return p, false
	}
	return link.Packet{
		Data: envelope[envelopeSize:], Source: addrAt(envelope[envelopeSource:]), Dest: e.Addr(),
		TrafficClass: envelope[envelopeClass], HopLimit: envelope[envelopeHops],
	}, true
}
