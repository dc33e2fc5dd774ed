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
	// forAgent says that the QP's Agent has taken the SEND.
	forAgent bool
	// A WRITE's RETH:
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
	var refused *nak
	switch {
	case qp.agent != nil:
		refused = qp.placeBesideAgent(p, &m, data, traits)
	case traits&wire.IsSend != 0:
		refused = qp.placeSend(p, &m, data, traits)
	default:
		refused = qp.placeWrite(p, &m, data, traits)
	}
	if refused != nil {
		return refused
	}
	m.placed += uint64(length)
	if r.message = m; ends {
		r.message = message{}
	}
	qp.executed(qp.packets(length), ends)
	if qp.kind == verbs.RC && (ends || p.Data.BTH().AckRequest()) {
		if qp.oweAck(); traits&wire.IsSend != 0 {
			qp.noteAwaitedAck(p)
		}
	}
	if ends && traits&(wire.IsSend|wire.HasImmediate) != 0 && !m.forAgent {
		qp.completeReceive(receiveCompletion(p, traits, m.placed, qp.route.QPN), p.Data.BTH().Solicited())
	}
	return nil
}

func receiveCompletion(p *link.Packet, traits wire.Traits, length uint64, source wire.QPN) Completion {
	c := Completion{Kind: verbs.CompletedReceive, Length: uint32(length), SourceQP: source}
	if traits&wire.IsWrite != 0 {
		c.Kind = verbs.CompletedReceiveWrite
	}
	switch {
	case traits&wire.HasImmediate != 0:
		c.Flags, c.Immediate = verbs.WithImmediate, p.Data.Immediate()
	case traits&wire.HasInvalidate != 0:
		c.Flags, c.Immediate = verbs.WithInvalidate, p.Data.Immediate()
	}
	return c
}

func (qp *QP) placeSend(p *link.Packet, m *message, data []byte, traits wire.Traits) *nak {
	if !qp.takeReceive() {
		return notReady
	}
	if refused := qp.fillReceive(m.placed, data, traits&wire.Ends != 0); refused != nil {
		return refused
	}
	if traits&wire.HasInvalidate != 0 {
		if err := qp.domain.Invalidate(wire.Key(p.Data.Immediate()), qp.number); err != nil {
			return &nak{wire.NakAccess, verbs.LocalAccessError, err}
		}
	}
	return nil
}

// fillReceive places a payload in the receive that the responder holds.
func (qp *QP) fillReceive(offset uint64, data []byte, endsMessage bool) *nak {
	buffers := &qp.resp.receive
	if end := offset + uint64(len(data)); end > min(buffers.length, maxWireLength) {
		return &nak{wire.NakInvalidRequest, verbs.LocalLengthError,
			fmt.Errorf("the message has at least %d bytes, but the receive holds %d: post larger buffers", end, buffers.length)}
	}
	if err := scatter(qp.rq.domain, buffers.sges, offset, data, endsMessage); err != nil {
		return &nak{wire.NakOperation, verbs.LocalProtectionError, fmt.Errorf("the receive's buffer is bad: %w", err)}
	}
	return nil
}

func (qp *QP) placeWrite(p *link.Packet, m *message, data []byte, traits wire.Traits) *nak {
	if refused := qp.checkRight(verbs.RemoteWrite); refused != nil {
		return refused
	}
	if traits&wire.Starts != 0 {
		reth := p.Data.RETH()
		m.address, m.key, m.length = reth.Address(), reth.RKey(), uint64(reth.Length())
	}
	length, left, ends := uint64(len(data)), m.length-m.placed, traits&wire.Ends != 0
	if m.length > uint64(qp.nic.Caps.MaxMessage) || length > left || ends != (length == left) {
		return invalidRequest("its packets don't add up to the %d bytes announced, or those are too many", m.length)
	}
	if traits&wire.HasImmediate != 0 && !qp.takeReceive() {
		return notReady
	}
	if length == 0 {
		return nil
	}
	// All that is left is checked, so that a bad range changes no byte.
	view, err := qp.domain.Remote(m.key, qp.number, m.address+m.placed, left, verbs.RemoteWrite)
	if err != nil {
		refused := accessError(err)
		if traits&wire.HasImmediate != 0 && qp.kind == verbs.RC {
			refused.status = verbs.LocalAccessError
		}
		return refused
	}
	return memoryRefusal(qp.store(view, m.address+m.placed, data, traits))
}

// memoryRefusal is the answer to an error in memory that a key did grant.
func memoryRefusal(err error) *nak {
	if err == nil {
		return nil
	}
	return &nak{syndrome: wire.NakOperation, cause: err}
}
