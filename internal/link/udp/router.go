package udp

import (
	"crypto/subtle"
	"net/netip"
	"slices"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/wire"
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

// router reads the socket that all members share, from a goroutine of its own.
type router struct {
	watcher *fds.Watcher
	flow    wire.Flow
	outlet  int      // the socket that forwards
	self    sockaddr // where to
}

func (l *Link) startRouter(outlet int) error {
	common, err := l.member.Common()
	if err != nil {
		return err
	}
	if err := l.prepareToReceive(common); err != nil {
		fds.Close(common)
		return err
	}
	l.router.outlet = outlet
	l.router.self.set(l.local.Addr(), l.local.Port(), l.device.index)
	// One packet at a time: what a member has read is stuck if it is stopped.
	in := newInbox(1, wire.MaxHeaderSize+wire.MaxMTU+wire.ICRCSize)
	l.router.watcher = fds.Watch(common, func() bool {
		if in.read(common, 1) == 0 {
			return false
		}
		var a arrival
		in.get(0, &a)
		l.route(&a)
		return true
	})
	return nil
}

// route passes a datagram from the common socket to the member that it is for, or else to this one.
func (l *Link) route(a *arrival) {
	l.counters.Inc(stats.PacketsReceived)
	l.counters.Add(stats.BytesReceived, len(a.data))
	l.router.flow.Set(a.from, l.local)
	if _, err := l.check(&l.router.flow, a.data, 0); err != nil {
		l.pending.push(pendingPacket{packet: link.Packet{Source: a.from.Addr()}, cause: err})
		return
	}
	packet := a.packet(a.data, l.local.Addr())
	if l.forward(&packet) {
		return
	}
	packet.Data = slices.Clone(packet.Data)
	if !l.pending.push(pendingPacket{packet: packet}) {
		l.counters.Inc(stats.DroppedOverflow)
	}
}

// addressee returns the slot that a packet is for, or 0.
func (l *Link) addressee(p wire.Packet) uint8 {
	if qpn := p.BTH().DestQP(); qpn != wire.ManagementQP {
		return qpn.Slot()
	}
	if len(p) < madServiceID+8 || p.BTH().Opcode() != wire.UD|wire.SendOnly || p[madClass] != classCM {
		return 0
	}
	switch be.Uint16(p[madAttribute:]) {
	case attributeREQ, attributeSIDRREQ:
		return l.member.Claimant(be.Uint64(p[madServiceID:]))
	case attributeSIDRREP:
		return p[madRequestID]
	}
	return p[madRemoteID]
}

// forward sends a packet on if it is for another member, and reports whether it was.
func (l *Link) forward(p *link.Packet) bool {
	slot := l.addressee(p.Data)
	if slot == 0 || slot > reuseport.Slots || slot == l.member.Slot || !l.member.Holds(l.local.Addr(), slot) {
		return false
	}
	envelope := make([]byte, envelopeSize, envelopeSize+len(p.Data))
	envelope[0] = envelopeOpcode
	envelope[reuseport.SteeringByte] = slot
	envelope[envelopeClass] = p.TrafficClass
	envelope[envelopeHops] = p.HopLimit
	copy(envelope[envelopeSecret:], l.member.Secret[:])
	*(*[16]byte)(envelope[envelopeSource:]) = p.Source.As16()
	if sendTo(l.router.outlet, append(envelope, p.Data...), &l.router.self) != 0 {
		l.counters.Inc(stats.SendErrors)
	}
	return true
}

func (l *Link) isForwarded(datagram []byte) bool {
	return len(datagram) >= envelopeSize+wire.BTHSize && datagram[0] == envelopeOpcode &&
		subtle.ConstantTimeCompare(datagram[envelopeSecret:envelopeSource], l.member.Secret[:]) == 1
}

func unwrap(envelope []byte, to netip.Addr) link.Packet {
	return link.Packet{
		Data: envelope[envelopeSize:], Source: netip.AddrFrom16([16]byte(envelope[envelopeSource:])).Unmap(), Dest: to,
		TrafficClass: envelope[envelopeClass], HopLimit: envelope[envelopeHops],
	}
}
