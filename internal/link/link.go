// Package link defines how packets reach other devices. Its subpackages move them over UDP, TCP,
// shared memory or a simulated network. A link seals and checks the ICRC, and knows nothing of
// queue pair state.
package link

import (
	"errors"
	"net/netip"

	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/wire"
)

// Link moves one shard's packets. It is called under the shard's lock, so never
// concurrently, and no call but Close may block for long.
type Link interface {
	// Info describes the link as it is now.
	Info() Info

	// Segment returns the largest payload that one packet to this destination may carry in place
	// of a run of MTU-sized ones, or 0 where the MTU is the limit, as on any real wire.
	Segment(to *Route) int

	// Send copies one packet into the outgoing batch: the transport headers, the parts of the
	// payload, and the padding that the BTH announces. It returns dma.ErrFault if the payload
	// can't be read, and ErrBusy if there is no room; either way nothing is sent. A packet that
	// the network refuses is counted and lost, which is no error.
	Send(to *Route, header []byte, payload [][]byte) error

	// Flush transmits the batch.
	Flush()

	// Receive passes a bounded number of waiting packets to r, and returns how many there were.
	// r may call Send and Flush.
	Receive(r Receiver) int

	// Park is called before the progress thread sleeps on Info().FD. That descriptor must then become
	// readable when a packet arrives or an ErrBusy ends, whoever calls Receive meanwhile. Park
	// returns false if there is work already.
	Park() bool

	// Unpark says that nobody will sleep on that descriptor before the next Park. forLong says that
	// this is worth a system call.
	Unpark(forLong bool)

	// ReportHopLimits makes Packet.HopLimit valid from now on. It costs time, and only UD needs it.
	ReportHopLimits()

	// Claim has the connection requests that a binding takes sent to this device, until Release. It
	// fails as Binding.Conflict does if another device's binding is in the way. The caller checks
	// this device's own, and releases a binding as often as it has claimed it.
	Claim(Binding) error
	Release(Binding)

	// Join starts the delivery of a multicast group's packets, until Leave.
	Join(group netip.Addr) error
	Leave(group netip.Addr)

	// Presence says whether the process that owns a QP number at an address still exists. For
	// QP 1 it says whether any process has a device there.
	Presence(addr netip.Addr, qpn wire.QPN) Presence

	// Lagging reports whether a peer is known to be alive, and to have yet to read what was sent to it
	// before a mark. It sets a zero mark if it can find that out, and moves one that the peer has passed
	// to the present. QP 1 stands for any device at the address.
	Lagging(to *Route, mark *Mark) bool

	Close() error
}

// Addressed is a link whose addresses can change. It too is called under the shard's lock.
type Addressed interface {
	// SetAddresses gives the link its addresses, and leaves out any that it reports an error for.
	SetAddresses(Addresses) error
	// Bound returns the addresses at which the link has sockets.
	Bound() []netip.Addr
	// Locate returns where on this host the socket of a slot that answers to an address is bound.
	Locate(addr netip.Addr, slot uint8) netip.Addr
}

// Base is a link that another can sit on.
type Base interface {
	Link
	Addressed
}

// Addresses says where a link is.
type Addresses struct {
	Host netdev.Host
	// Bound holds the addresses to open sockets at. A link-local one has its interface as its zone.
	Bound []netip.Addr
	// Carries makes the link answer, to this host alone, at every other address that Host has.
	Carries bool
	// KeepsToInterface makes a packet for another host leave by the interface that has its source
	// address, as it would leave by a card, whatever the routing table prefers.
	KeepsToInterface bool
	// Interface and MTU are the name and the MTU of the device's network interface.
	Interface string
	MTU       int
}

// Loopback is the address of the links that carry the host's other addresses.
var Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// ErrBusy means that the destination has no room now; the packet should be sent again later.
var ErrBusy = errors.New("the link has no room")

// Info describes a link.
type Info struct {
	// Addr is the first of the link's addresses, and Interface the one that has it.
	Addr      netip.Addr
	Port      uint16
	Interface string
	// MTU is the largest RoCE MTU, 256 to 4096, that fits the network interface.
	MTU int
	// Slot is the top byte of this device's 24-bit QP numbers and of its 32-bit communication
	// IDs. Devices that share an address have different slots. It is never 0 or 0xff.
	Slot uint8
	// Window is how many bytes may be in flight without overflowing a receiver like this one,
	// with each packet counted as its payload plus PacketOverhead.
	Window int
	// Buffered says that segments wait in the buffers of the kernel, which nothing bounds over all peers.
	Buffered bool
	// FD is what the progress thread sleeps on, or -1 for a simulated link.
	FD int
}

// PacketOverhead is what a packet takes from Info.Window beyond its payload.
const PacketOverhead = 512

// Route is where a packet goes.
type Route struct {
	// Source is one of the device's addresses. If it is invalid, the link picks one.
	Source       netip.Addr
	Addr         netip.Addr
	QPN          wire.QPN
	TrafficClass uint8 // DSCP and ECN
	HopLimit     uint8 // 0 for the system's default
	// MayBeRxe says that the peer is not known to take a FLUSH with the standard ICRC. A second
	// copy then follows with rxe's, and the peer drops the one that it finds wrong.
	MayBeRxe bool
	// AtFlush keeps a short packet from leaving ahead of its batch.
	AtFlush bool
	// Corrupt, if not 0, picks a bit of the packet to flip once it is sealed.
	Corrupt uint32
	// Flow is zero for connection management.
	Flow Flow
}

// Flow tells one QP's packets from another's, and where they start, for faults that must repeat in
// another run. QP numbers and PSNs are random, so they can't serve.
type Flow struct {
	// Ordinal counts the device's QPs in the order in which they were made, from 1.
	Ordinal uint32
	// QPN is the sender's own.
	QPN wire.QPN
	// FirstSent and FirstReceived are the first PSNs of the QP's requests and of its peer's.
	FirstSent, FirstReceived wire.PSN
}

// Receiver takes what a link receives.
type Receiver interface {
	// Deliver is given a packet whose ICRC has passed. It is valid only during the call.
	Deliver(p *Packet)
	// Dropped reports a packet that the link refused and has counted.
	Dropped(from netip.Addr, cause error)
}

// Placer is a Receiver that lets a link read a long payload straight into place.
type Placer interface {
	// Destination returns where Deliver would copy a payload of this length, if it were given the packet
	// now, or nil. The packet has only its headers and padding. The answer holds until the Receiver is next
	// called or Receive returns. A link that fills the memory, its last bytes last, delivers it as Detached.
	Destination(p *Packet, length int) []byte
}

// Packet is a received packet. Data has not been validated.
type Packet struct {
	Data         wire.Packet
	Source, Dest netip.Addr
	TrafficClass uint8
	HopLimit     uint8
	// Segmented says that the payload may stand for a run of MTU-sized packets.
	Segmented bool
	// MayRepeat says that the link itself may have delivered this ACK before.
	MayRepeat bool
	// Detached, if not nil, is the payload, which Data then lacks. Its sender can still change it.
	Detached []byte
}

// Payload returns the data of a packet that has been validated.
func (p *Packet) Payload() []byte {
	if p.Detached != nil {
		return p.Detached
	}
	return p.Data.Payload()
}

// Presence is what a link knows of another process.
type Presence uint8

// The answers. Only a process on this host can be known to be present, even while it is stopped.
const (
	Unknown Presence = iota
	Present
	Gone
)
