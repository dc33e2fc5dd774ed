package transport

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// message is the SEND or WRITE that is arriving.
type message struct {
	traits wire.Traits // IsSend or IsWrite; 0 between messages
	placed uint64
	// offloaded says that the QP's Offload has taken the SEND.
	offloaded bool
	// These come from a WRITE's RETH.
	address, length uint64
	key             wire.Key
}

func (m *message) checkOrder(traits wire.Traits) *nak {
	starts := traits&wire.Starts != 0
	switch {
	case starts && m.traits != 0:
		return invalidRequest("the previous message has not ended")
	case !starts && m.traits&traits == 0:
		return invalidRequest("no such message has started")
	}
	return nil
}

// executeData places a packet of a SEND or a WRITE.
func (qp *QP) executeData(p *link.Packet, traits wire.Traits) *nak {
	r, data := &qp.resp, p.Payload()
	length, ends := int64(len(data)), traits&wire.Ends != 0
	if !qp.fitsMTU(p, length, traits&wire.Starts != 0, ends) {
		return invalidRequest("%d bytes don't fit the QP's path MTU of %d: both sides must set the same MTU", length, qp.mtu)
	}
	m := r.message
	if traits&wire.Starts != 0 {
		m = message{traits: traits & (wire.IsSend | wire.IsWrite)}
	}
	var failure *nak
	switch {
	case qp.offload != nil:
		failure = qp.placeOnOffloadedQP(p, &m, data, traits)
	case traits&wire.IsSend != 0:
		failure = qp.placeSend(p, &m, data, traits)
	default:
		failure = qp.placeWrite(p, &m, data, traits)
	}
	if failure != nil {
		return failure
	}
	m.placed += uint64(length)
	r.message = m
	if ends {
		r.message = message{}
	}
	qp.dataExecuted(p.Data.BTH(), length)
	if ends && traits&(wire.IsSend|wire.HasImmediate) != 0 && !m.offloaded {
		qp.completeReceive(receiveCompletion(p, traits, m.placed, qp.route.QPN), p.Data.BTH().Solicited())
	}
	return nil
}

// dataExecuted moves past a packet of a SEND or a WRITE that has this many bytes.
func (qp *QP) dataExecuted(bth wire.BTH, length int64) {
	ends := bth.Opcode().Traits()&wire.Ends != 0
	qp.executed(qp.packets(length), ends)
	if qp.kind.Reliable() && !qp.isProxy && (ends || bth.AckRequest()) {
		qp.scheduleAck()
	}
}

func receiveCompletion(p *link.Packet, traits wire.Traits, length uint64, source wire.QPN) Completion {
	c := Completion{Kind: verbs.CompletedReceive, Length: uint32(length), SourceQP: source}
	if traits&wire.IsWrite != 0 {
		c.Kind = verbs.CompletedReceiveWrite
	}
	switch {
	case traits&wire.HasImmediate != 0:
		c.Flags = verbs.WithImmediate
		c.Immediate = p.Data.Immediate()
	case traits&wire.HasInvalidate != 0:
		c.Flags = verbs.WithInvalidate
		c.Immediate = p.Data.Immediate()
	}
	return c
}

func (qp *QP) placeSend(p *link.Packet, m *message, data []byte, traits wire.Traits) *nak {
	if !qp.takeReceive() {
		return qp.noReceive()
	}
	if failure := qp.fillReceive(m.placed, data, traits&wire.Ends != 0); failure != nil {
		return failure
	}
	if traits&wire.HasInvalidate != 0 {
		if err := qp.pd.InvalidateForPeer(wire.Key(p.Data.Immediate()), qp.number); err != nil {
			return &nak{wire.NakAccess, verbs.LocalAccessError, err}
		}
	}
	return nil
}

func (qp *QP) noReceive() *nak {
	qp.nic.notify(func(o Observer) { o.NoReceive(qp) })
	return notReady
}

// fillReceive places a payload in the receive that the responder holds.
func (qp *QP) fillReceive(offset uint64, data []byte, endsMessage bool) *nak {
	buffers := &qp.resp.receive
	if end := offset + uint64(len(data)); end > min(buffers.length, maxWireLength) {
		return qp.badReceive(wire.NakInvalidRequest, verbs.LocalLengthError,
			fmt.Errorf("the message has at least %d bytes, but the receive holds %d: post larger buffers", end, buffers.length))
	}
	if err := qp.scatter(buffers.sges, true, offset, data, endsMessage); err != nil {
		return qp.badReceive(wire.NakOperation, verbs.LocalProtectionError, fmt.Errorf("the receive's buffer is bad: %w", err))
	}
	return nil
}

func (qp *QP) placeWrite(p *link.Packet, m *message, data []byte, traits wire.Traits) *nak {
	if failure := qp.checkRight(verbs.RemoteWrite); failure != nil {
		return failure
	}
	if traits&wire.Starts != 0 {
		reth := p.Data.RETH()
		m.address = reth.Address()
		m.key = reth.RKey()
		m.length = uint64(reth.Length())
	}
	length, left, ends := uint64(len(data)), m.length-m.placed, traits&wire.Ends != 0
	if m.length > uint64(qp.nic.Caps.MaxMessage) || length > left || ends != (length == left) {
		return invalidRequest("its packets don't add up to the %d bytes announced, or those are too many", m.length)
	}
	if traits&wire.HasImmediate != 0 && !qp.takeReceive() {
		return qp.noReceive()
	}
	if length == 0 {
		// An empty WRITE needs no valid key or address (IBA C9-88).
		return nil
	}
	// All that is left is checked, so that a bad range changes no byte.
	view, err := qp.pd.Remote(m.key, qp.number, m.address+m.placed, left, verbs.RemoteWrite)
	if err != nil {
		failure := accessError(err)
		if traits&wire.HasImmediate != 0 && qp.kind.Reliable() {
			failure.status = verbs.LocalAccessError
		}
		return failure
	}
	return memoryNak(qp.store(view, m.address+m.placed, data, traits))
}

// memoryNak is the answer to an error in memory that a key did grant.
func memoryNak(err error) *nak {
	if err == nil {
		return nil
	}
	return &nak{syndrome: wire.NakOperation, cause: err}
}
