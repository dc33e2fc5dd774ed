package transport

import (
	"iter"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
)

// slice yields the parts of a scatter list that cover length bytes from offset.
func slice(sges []SGE, offset, length uint64) iter.Seq[SGE] {
	return func(yield func(SGE) bool) {
		for _, sge := range sges {
			if length == 0 {
				return
			}
			if offset >= uint64(sge.Length) {
				offset -= uint64(sge.Length)
				continue
			}
			part := min(uint64(sge.Length)-offset, length)
			if !yield(SGE{sge.Address + offset, uint32(part), sge.Key}) {
				return
			}
			offset = 0
			length -= part
		}
	}
}

// lookupSingleSGE returns that part of a scatter list if it has one entry, in an ordinary region.
func lookupSingleSGE(pd *mr.PD, sges []SGE, offset, length uint64, need verbs.Access) []byte {
	if len(sges) != 1 || length == 0 {
		return nil
	}
	return pd.LookupMR(sges[0].Key, sges[0].Address+offset, length, need)
}

// gatherList adds part of a scatter list to the outgoing payload. Keys are checked for each
// packet, since a region can go in the middle of a message.
func (n *NIC) gatherList(pd *mr.PD, sges []SGE, offset, length uint64) error {
	if memory := lookupSingleSGE(pd, sges, offset, length, 0); memory != nil && !n.isObserved() {
		n.gather.Parts = append(n.gather.Parts, memory)
		return nil
	}
	for part := range slice(sges, offset, length) {
		view, err := pd.Local(part.Key, part.Address, uint64(part.Length), 0)
		if err != nil {
			return err
		}
		if err := n.gather.Add(view); err != nil {
			return err
		}
	}
	return nil
}

// scatter places a payload in the scatter list of the responder's receive, or else of the oldest
// request. The caller knows the list to be long enough.
func (qp *QP) scatter(sges []SGE, forReceive bool, offset uint64, data []byte, endsMessage bool) error {
	pd := qp.pd
	if forReceive {
		pd = qp.rq.pd
	}
	for part := range slice(sges, offset, uint64(len(data))) {
		view, err := pd.Local(part.Key, part.Address, uint64(part.Length), verbs.LocalWrite)
		if err != nil {
			return err
		}
		piece := data[:part.Length]
		data = data[part.Length:]
		if qp.nic.Delayer != nil && qp.offerToDelayer(view, forReceive, piece) {
			continue
		}
		if err := view.Write(piece, endsMessage && len(data) == 0); err != nil {
			return err
		}
	}
	return nil
}

// offerToDelayer keeps back only what no FLUSH and no Offload could wait for.
func (qp *QP) offerToDelayer(view mr.View, forReceive bool, data []byte) (held bool) {
	isOffloads := !forReceive && qp.sq.at(qp.sq.head).fromOffload
	if isOffloads || view.Key().Kind() != mr.Region || view.Store() != nil {
		return false
	}
	return qp.nic.Delayer.Hold(qp, forReceive, view.Bytes(), data)
}

// segmentMTU is what this QP's packets say of its path MTU. On a wire, their lengths show it.
func (qp *QP) segmentMTU(lossless bool) int {
	if lossless {
		return int(qp.mtu)
	}
	return 0
}

// senderMTU returns the path MTU that a packet names, or else this QP's.
func (qp *QP) senderMTU(p *link.Packet) int64 {
	if named := p.Data.BTH().SegmentMTU(); p.Segmented && named != 0 {
		return int64(named)
	}
	return qp.mtu
}

// fitsMTU checks a payload's length against its place in its message (IBA C9-92).
func (qp *QP) fitsMTU(p *link.Packet, length int64, starts, ends bool) bool {
	switch senderMTU := qp.senderMTU(p); {
	case length > qp.mtu && !p.Segmented:
		return false
	case senderMTU != qp.mtu && length > min(senderMTU, qp.mtu):
		// On a wire this would have been a packet that is too long, or a first one that is too short.
		return false
	case ends:
		return starts || length > 0
	}
	return length > 0 && length&(qp.mtu-1) == 0
}
