package transport

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// CheckAddress refuses a destination that this device can't reach.
func (n *NIC) CheckAddress(a Address) error {
	ip, source := a.IP(), n.sourceOf(a)
	switch {
	case ip.IsUnspecified():
		return errs.Invalid("the destination GID is zero: RoCE needs the peer's GID, with is_global set")
	case n.Caps.Behavior.CardGIDOrder && a.SourceIndex%2 == 0:
		return errs.Invalid("in a card's GID table index %d is RoCE v1, which crosses no router and which softverbs doesn't speak: choose an entry of type RoCE v2", a.SourceIndex)
	case !source.IsValid() && n.Caps.Behavior.CardGIDOrder:
		return errs.Invalid("the device has no GID at index %d: its first address is at 3", a.SourceIndex)
	case !source.IsValid():
		return errs.Invalid("the device has no GID at index %d: use 0", a.SourceIndex)
	case ip.Is4() != source.Is4():
		return errs.Invalid("GID %v and this device's, %v, are of different IP versions: check the GID index on each side", ip, source)
	}
	return nil
}

// sourceOf returns the GID that packets to an address are sent from, which is invalid if there is none.
func (n *NIC) sourceOf(a Address) netip.Addr {
	if int(a.SourceIndex) < len(n.GIDs) {
		return n.GIDs[a.SourceIndex]
	}
	if a.SourceIndex != AnySource {
		return netip.Addr{}
	}
	dest, fallback := a.IP(), n.GIDs[0]
	for _, gid := range n.GIDs {
		if !gid.IsValid() || gid.Is4() != dest.Is4() {
			continue
		}
		if gid.IsLinkLocalUnicast() == dest.IsLinkLocalUnicast() {
			return gid
		}
		fallback = gid
	}
	return fallback
}

// HoldAddress accounts for an address handle, until ReleaseAddress. Requests carry the Address itself.
func (n *NIC) HoldAddress(pd *mr.PD, a Address) error {
	if !n.Caps.UD {
		return n.Caps.Missing(syscall.EOPNOTSUPP, "address handles")
	}
	if err := n.CheckAddress(a); err != nil {
		return err
	}
	if n.open.handles >= n.Caps.MaxAHs {
		return n.Caps.Exhausted("address handles", n.Caps.MaxAHs)
	}
	if err := pd.Hold(mr.UserAddress); err != nil {
		return err
	}
	n.open.handles++
	return nil
}

// ReleaseAddress undoes HoldAddress.
func (n *NIC) ReleaseAddress(pd *mr.PD) {
	n.open.handles--
	pd.Release(mr.UserAddress)
}

func (qp *QP) receiveDatagram(p *link.Packet) {
	n, deth, data := qp.nic, p.Data.DETH(), p.Payload()
	switch {
	case deth.QKey() != qp.attributes.QKey:
		n.drop(stats.DroppedForeign, p, "QP %#x has Q_Key %#x, not %#x", qp.number, qp.attributes.QKey, deth.QKey())
		return
	case len(data) > wire.MaxMTU:
		n.drop(stats.DroppedMalformed, p, "a datagram of %d bytes is longer than any MTU", len(data))
		return
	}
	length := uint64(wire.GRHSize + len(data))
	switch room, posted := qp.nextReceiveLength(); {
	case !posted:
		n.notify(func(o Observer) { o.NoReceive(qp) })
		n.drop(stats.DroppedNoReceive, p, "QP %#x has no receive posted: post receives before the peer sends", qp.number)
		return
	case length > room:
		qp.dropLongDatagram(p, room)
		return
	}
	qp.takeReceive()
	opcode := p.Data.BTH().Opcode()
	failure := qp.fillReceive(0, n.networkHeader(p), false)
	if failure == nil {
		failure = qp.fillReceive(wire.GRHSize, data, true)
	}
	if failure != nil {
		qp.route.Addr = p.Source
		qp.failResponder(opcode, failure)
		return
	}
	c := receiveCompletion(p, opcode.Traits(), length, deth.SourceQP())
	c.Flags |= verbs.WithGRH
	c.IPv6 = p.Source.Is6()
	qp.completeReceive(c, p.Data.BTH().Solicited())
}

// dropLongDatagram handles one that doesn't fit the next receive. Anyone can send it, so it must not
// end the QP.
func (qp *QP) dropLongDatagram(p *link.Packet, room uint64) {
	qp.nic.drop(stats.DroppedNoReceive, p, "a datagram of %d bytes and its %d bytes of GRH don't fit the %d bytes of QP %#x's next receive: post larger buffers",
		len(p.Payload()), wire.GRHSize, room, qp.number)
	var status verbs.Status
	switch rule := qp.nic.Caps.Behavior.LongDatagrams; {
	case rule == verbs.DatagramLengthError:
		status = verbs.LocalLengthError
	case rule == verbs.DatagramErrorOnSRQ && qp.srq != nil:
		status = verbs.RemoteInvalidRequest
	default:
		return
	}
	qp.takeReceive()
	qp.completeReceive(Completion{Status: status, Kind: verbs.CompletedReceive}, false)
}

// networkHeader rebuilds the packet's IP header, which for IPv4 is the second half of the GRH.
func (n *NIC) networkHeader(p *link.Packet) []byte {
	n.bounce = n.bounce[:0]
	if p.Source.Is4() {
		n.bounce = append(n.bounce, make([]byte, wire.GRHSize/2)...)
	}
	n.bounce = wire.AppendIP(n.bounce, p.Source, p.Dest, p.TrafficClass, p.HopLimit, 0, wire.UDPHeaderSize+len(p.Data)+len(p.Detached)+wire.ICRCSize)
	return n.bounce[:wire.GRHSize]
}

func (n *NIC) deliverMulticast(p *link.Packet) {
	members := n.groups[p.Dest]
	if len(members) == 0 {
		n.drop(stats.DroppedForeign, p, "no QP is attached to multicast group %v", p.Dest)
	}
	for _, qp := range members {
		qp.deliver(p)
	}
}

// Attach delivers a multicast group's datagrams to a UD QP.
func (qp *QP) Attach(group netip.Addr) error {
	n, c := qp.nic, qp.nic.Caps
	members := n.groups[group]
	switch {
	case !c.Multicast:
		return c.Missing(syscall.EOPNOTSUPP, "multicast")
	case qp.kind != verbs.UD || qp.destroyed:
		return errs.Invalid("only an open UD QP can join a multicast group")
	case !group.IsMulticast():
		return errs.Invalid("%v is not a multicast address", group)
	case slices.Contains(members, qp):
		return nil
	case len(members) >= c.MaxMulticastQPs:
		return c.Exhausted("QPs in a multicast group", c.MaxMulticastQPs)
	case len(members) == 0:
		if len(n.groups) >= c.MaxMulticastGroups {
			return c.Exhausted("multicast groups", c.MaxMulticastGroups)
		}
		if err := n.Network.Join(group); err != nil {
			return err
		}
	}
	n.groups[group] = append(members, qp)
	qp.groups++
	return nil
}

// Detach undoes Attach.
func (qp *QP) Detach(group netip.Addr) error {
	n := qp.nic
	i := slices.Index(n.groups[group], qp)
	if i < 0 {
		return errs.Invalid("the QP is not attached to multicast group %v", group)
	}
	qp.groups--
	n.groups[group] = slices.Delete(n.groups[group], i, i+1)
	if len(n.groups[group]) == 0 {
		delete(n.groups, group)
		n.Network.Leave(group)
	}
	return nil
}
