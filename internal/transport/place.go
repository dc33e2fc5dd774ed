package transport

import (
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

var _ link.Placer = (*NIC)(nil)

// Destination implements link.Placer. Like the one-step path, it makes the checks of the general code, and
// leaves to that every packet which is unusual or would fail.
func (n *NIC) Destination(p *link.Packet, length int) []byte {
	if p.Data.Validate() != nil || n.Relax || n.isObserved() || n.Delayer != nil || n.OnStore != nil {
		return nil
	}
	qp, opcode := n.QP(p.Data.BTH().DestQP()), p.Data.BTH().Opcode()
	if qp == nil || qp.kind != verbs.RC || opcode.Service() != wire.RC || qp.offload != nil ||
		qp.state < verbs.ReadyToReceive || qp.state == verbs.Error || p.Source != qp.route.Addr {
		return nil
	}
	if opcode.Traits()&wire.IsResponse != 0 {
		return qp.responseDestination(p, int64(length))
	}
	return qp.requestDestination(p, uint64(length))
}

func (qp *QP) requestDestination(p *link.Packet, length uint64) []byte {
	r, traits := &qp.resp, p.Data.BTH().Opcode().Traits()
	m, starts, ends := r.message, traits&wire.Starts != 0, traits&wire.Ends != 0
	if p.Data.BTH().PSN() != r.expected || r.suspended() || m.checkOrder(traits) != nil || !qp.fitsMTU(p, int64(length), starts, ends) {
		return nil
	}
	if traits&wire.IsSend != 0 {
		if !qp.takeReceive() || m.placed+length > min(r.receive.length, maxWireLength) {
			return nil
		}
		return lookupSingleSGE(qp.rq.pd, r.receive.sges, m.placed, length, verbs.LocalWrite)
	}
	if traits&wire.IsWrite == 0 || qp.attributes.Access&verbs.RemoteWrite == 0 {
		return nil
	}
	if starts {
		reth := p.Data.RETH()
		m = message{address: reth.Address(), key: reth.RKey(), length: uint64(reth.Length())}
	}
	left := m.length - m.placed
	if m.length > uint64(qp.nic.Caps.MaxMessage) || length > left || ends != (length == left) || traits&wire.HasImmediate != 0 && !qp.takeReceive() {
		return nil
	}
	if memory := qp.pd.LookupMR(m.key, m.address+m.placed, left, verbs.RemoteWrite); memory != nil {
		return memory[:length]
	}
	return nil
}

func (qp *QP) responseDestination(p *link.Packet, length int64) []byte {
	r, q := &qp.req, &qp.sq
	if r.unacked == r.highest || p.Data.BTH().PSN() != r.unacked.onWire() || q.at(q.head).Op != verbs.OpRead {
		return nil
	}
	hasAETH := p.Data.BTH().Opcode().Traits()&wire.HasAETH != 0
	if hasAETH && !p.Data.AETH().Syndrome().IsAck() || !qp.fitsRead(p, length) {
		return nil
	}
	offset := r.unacked.sub(q.at(q.head).first) * qp.mtu
	return lookupSingleSGE(qp.pd, q.sgesAt(q.head), uint64(offset), uint64(length), verbs.LocalWrite)
}
