package shm

import (
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// A record of its own for an ACK would cost a request and its answer a third crossing between their
// cores. So the fast path in C holds an ACK in the ring's control page, where the reader finds it even if
// the writer's process dies. It withdraws the ACK once the descriptor of its next packet has carried it.

// heldAck is a QP number, and the last PSN that is acknowledged. It follows every record that was
// published before it. Zero stands for none.
type heldAck uint64

func (a heldAck) qp() wire.QPN  { return wire.QPN(a >> 32) }
func (a heldAck) psn() wire.PSN { return wire.NewPSN(uint32(a)) }

// receiveHeldAck returns how many ACKs it has delivered.
func (r *reader) receiveHeldAck(to link.Receiver) (packets int) {
	held := r.control.heldAck.Load()
	if held == 0 || r.hasRecord() || !r.control.heldAck.CompareAndSwap(held, 0) {
		return 0
	}
	r.deliverAck(to, heldAck(held).qp(), heldAck(held).psn())
	return 1
}

// deliverAck makes a packet of an ACK that has no record.
func (r *reader) deliverAck(to link.Receiver, qp wire.QPN, psn wire.PSN) {
	header := wire.BTHFields{Opcode: wire.Acknowledge, DestQP: qp, PSN: psn}.Append(r.ackHeader[:0])
	r.ack = link.Packet{
		Data: wire.AppendAETH(header, wire.Ack, 0), Source: r.packet.Source, Dest: r.packet.Dest, MayRepeat: true,
	}
	to.Deliver(&r.ack)
}
