package transport

import (
	"encoding/binary"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// sendNext sends the packet with PSN req.next, of the request at sq.next.
func (qp *QP) sendNext(t *turn) error {
	entry := qp.sq.at(qp.sq.next)
	if ops[entry.Op].class == carriesData {
		return qp.sendData(t, entry)
	}
	return qp.sendReadLike(t, entry)
}

// sendData sends a packet of a SEND or a WRITE.
func (qp *QP) sendData(t *turn, entry *sendEntry) error {
	n, r := qp.nic, &qp.req
	offset := r.next.sub(entry.first) * qp.mtu
	length := min(entry.length-offset, t.segment)
	last := offset+length == entry.length
	if err := qp.gatherPayload(entry, offset, length); err != nil {
		return err
	}

	// An ACK is asked for wherever sending may stop, and often enough to keep the congestion window open.
	// A lossless peer acknowledges every message in time, and takes the request to mean at once.
	cost, awaited := length+link.PacketOverhead, last && (!t.lossless || qp.signals(&entry.WorkRequest))
	bth := wire.BTHFields{
		Opcode:     services[qp.kind] | ops[entry.Op].packets[position(offset == 0, last)],
		Solicited:  last && entry.Flags&verbs.Solicited != 0 && entry.Op != verbs.OpWrite,
		AckRequest: qp.kind.Reliable() && (awaited || cost >= t.budget || r.sinceAckRequest+cost >= qp.stride(t)),
		Pad:        uint8(wire.Padding(int(length))),
		DestQP:     qp.route.QPN,
		PSN:        r.next.onWire(),
		SegmentMTU: qp.segmentMTU(t.lossless),
	}
	if qp.kind == verbs.UD {
		qp.route = link.Route{
			Source: qp.nic.sourceOf(entry.Dest), Addr: entry.Dest.IP(), QPN: entry.DestQP & wire.MaxQPN,
			TrafficClass: entry.Dest.TrafficClass, HopLimit: entry.Dest.HopLimit, Flow: qp.route.Flow,
		}
		bth.DestQP = qp.route.QPN
	}
	if err := n.Network.Send(&qp.route, qp.appendDataHeaders(bth, entry), n.gather.Parts); err != nil {
		return err
	}
	r.sinceAckRequest += cost
	if bth.AckRequest {
		r.sinceAckRequest = 0
	}
	qp.sent(t, entry, qp.packets(length))
	return nil
}

// gatherPayload makes part of the request at sq.next the outgoing payload.
func (qp *QP) gatherPayload(entry *sendEntry, offset, length int64) (err error) {
	n, q := qp.nic, &qp.sq
	n.gather.Reset()
	var whole []byte
	switch {
	case entry.Flags&verbs.Inline != 0:
		whole = q.inlineAt(q.next)
	case entry.lent:
		whole, err = qp.offload.Lent(&entry.WorkRequest)
	default:
		return n.gatherList(qp.pd, q.sgesAt(q.next), uint64(offset), uint64(length))
	}
	n.gather.Parts = append(n.gather.Parts, whole[offset:][:length])
	return err
}

func (qp *QP) appendDataHeaders(bth wire.BTHFields, entry *sendEntry) []byte {
	const ownQKey = 1 << 31 // in a request, stands for the QP's own Q_Key
	header, traits := bth.Append(qp.nic.header[:0]), bth.Opcode.Traits()
	if traits&wire.HasDETH != 0 {
		qkey := entry.QKey
		if qkey&ownQKey != 0 {
			qkey = qp.attributes.QKey
		}
		header = wire.AppendDETH(header, qkey, qp.number)
	}
	if traits&wire.HasXRCETH != 0 {
		header = wire.AppendXRCETH(header, entry.SRQ)
	}
	if traits&wire.HasRETH != 0 {
		header = wire.AppendRETH(header, entry.Address, entry.Key, uint32(entry.length))
	}
	if traits&(wire.HasImmediate|wire.HasInvalidate) != 0 {
		header = binary.BigEndian.AppendUint32(header, entry.Immediate)
	}
	return header
}

// sendReadLike sends a request that has a response of its own: a READ, an atomic, a FLUSH or an
// ATOMIC WRITE.
func (qp *QP) sendReadLike(t *turn, entry *sendEntry) error {
	r := &qp.req
	qp.cutRead(t, entry)
	if err := qp.sendReadLikePacket(entry, r.next); err != nil {
		return err
	}
	r.outstandingReads++
	qp.sent(t, entry, qp.chunkEnd(entry, r.next).sub(r.next))
	return nil
}

// sendReadLikePacket sends the packet with this PSN of a request that has a response of its own.
func (qp *QP) sendReadLikePacket(entry *sendEntry, psn extendedPSN) error {
	n := qp.nic
	// The response acknowledges a READ anyway, so the bit can mark its first request: see needsResource.
	begin := func(opcode wire.Opcode) []byte {
		bth := wire.BTHFields{Opcode: services[qp.kind] | opcode, AckRequest: psn == entry.first, DestQP: qp.route.QPN, PSN: psn.onWire()}
		if qp.kind == verbs.XRCSend {
			return wire.AppendXRCETH(bth.Append(n.header[:0]), entry.SRQ)
		}
		return bth.Append(n.header[:0])
	}
	var header []byte
	switch entry.Op {
	case verbs.OpRead:
		offset := psn.sub(entry.first) * qp.mtu
		length := min(qp.chunkEnd(entry, psn).sub(psn)*qp.mtu, entry.length-offset)
		header = wire.AppendRETH(begin(wire.ReadRequest), entry.Address+uint64(offset), entry.Key, uint32(length))
	case verbs.OpCompareSwap:
		header = wire.AppendAtomicETH(begin(wire.CompareSwap), entry.Address, entry.Key, entry.Operand, entry.Compare)
	case verbs.OpFetchAdd:
		header = wire.AppendAtomicETH(begin(wire.FetchAdd), entry.Address, entry.Key, entry.Operand, 0)
	case verbs.OpFlush:
		header = wire.AppendFETH(begin(wire.Flush), entry.Placement, entry.Selectivity)
		header = wire.AppendRETH(header, entry.Address, entry.Key, uint32(min(entry.Length, maxWireLength)))
	default:
		header = wire.AppendRETH(begin(wire.AtomicWrite), entry.Address, entry.Key, 8)
	}
	n.gather.Reset()
	if entry.Op == verbs.OpAtomicWrite {
		n.gather.Parts = append(n.gather.Parts, binary.NativeEndian.AppendUint64(n.word[:0], entry.Operand))
	}
	return n.Network.Send(&qp.route, header, n.gather.Parts)
}
