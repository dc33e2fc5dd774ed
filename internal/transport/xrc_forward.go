package transport

import (
	"errors"
	"slices"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// An XRC target may be asked for an SRQ in another process. It keeps the PSNs and sends all
// responses, but forwards each packet to the SRQ's device and suspends until that has executed it.
// This file has the target's side, and xrc_proxy.go the SRQ's.

// XRCPeers reaches the other devices of an XRC domain.
type XRCPeers interface {
	// Forward has the device with a slot pass a request to XRCD.Execute, after all earlier ones. It
	// later calls done, if that is not nil, as it would any other method of the NIC.
	Forward(slot uint8, request *XRCRequest, done func(XRCResult))
}

// XRCRequest is a packet, and what executing it needs to know of its target.
type XRCRequest struct {
	Target, Initiator wire.QPN
	MTU               int
	Access            verbs.Access
	Segmented         bool
	// Packet is empty if the target has stopped, perhaps in the middle of a message.
	Packet wire.Packet
}

// XRCResult is the outcome of an XRCRequest.
type XRCResult struct {
	// Syndrome is wire.Ack, or the NAK to send.
	Syndrome wire.Syndrome
	// Found is what an atomic found.
	Found uint64
	// Data is the start of what a READ asks for, at most MaxXRCPayload bytes. For a NAK it is the cause.
	Data []byte
}

// MaxXRCPayload is how much of a READ one XRCResult carries, and the longest payload of an XRC request.
// It is a multiple of every MTU.
const MaxXRCPayload = 60 << 10

func (r XRCResult) failure() *nak {
	switch {
	case r.Syndrome.IsAck():
		return nil
	case r.Syndrome.IsRNR():
		return notReady
	}
	return &nak{syndrome: r.Syndrome, cause: errors.New(string(r.Data))}
}

// sendToPeer calls done only if the target has not been stopped meanwhile.
func (qp *QP) sendToPeer(srq wire.SRQN, packet wire.Packet, segmented bool, done func(XRCResult)) {
	request := &XRCRequest{
		Target: qp.number, Initiator: qp.route.QPN, MTU: int(qp.mtu), Access: qp.attributes.Access, Segmented: segmented, Packet: packet,
	}
	stops := qp.stops
	qp.xrcd.Peers.Forward(srq.Slot(), request, func(result XRCResult) {
		if qp.stops == stops {
			done(result)
		}
	})
}

func (qp *QP) forward(p *link.Packet) {
	bth := p.Data.BTH()
	packet := slices.Concat(p.Data[:bth.Opcode().HeaderSize()], p.Payload(), make([]byte, bth.Pad()))
	qp.resp.forwarding = true
	qp.sendToPeer(qp.resp.srq, packet, p.Segmented, func(result XRCResult) {
		qp.resp.forwarding = false
		qp.finishForwarded(packet, result)
		qp.runDeferred()
	})
}

func (qp *QP) finishForwarded(packet wire.Packet, result XRCResult) {
	r, opcode := &qp.resp, packet.BTH().Opcode()
	traits := opcode.Traits()
	switch failure := result.failure(); {
	case failure != nil:
		qp.sendNak(opcode, r.expected, failure)
	case traits&wire.HasAtomicETH != 0:
		qp.sendAtomicResult(qp.saveResponse(opcode, result.Found), result.Found)
	default:
		r.message = message{}
		if traits&wire.Ends == 0 {
			r.message.traits = traits & (wire.IsSend | wire.IsWrite)
		}
		qp.dataExecuted(packet.BTH(), int64(len(packet.Payload())))
	}
}

// fetchRead asks the SRQ's device for the next part of the READ that is being answered.
func (qp *QP) fetchRead() {
	r := &qp.resp
	if r.fetching {
		return
	}
	r.fetching = true
	asked := r.read.readRange
	packet := wire.AppendXRCETH(wire.BTHFields{Opcode: wire.XRC | wire.ReadRequest}.Append(nil), asked.srq)
	packet = wire.AppendRETH(packet, asked.address, asked.key, uint32(asked.left))
	qp.sendToPeer(asked.srq, packet, false, func(result XRCResult) {
		r.fetching = false
		// A duplicate may have taken the READ's place meanwhile.
		if r.read.active && r.read.readRange == asked {
			qp.takeFetched(result)
		}
		qp.resumeResponder()
	})
}

func (qp *QP) takeFetched(result XRCResult) {
	read, failure := &qp.resp.read, result.failure()
	if failure == nil && int64(len(result.Data)) != min(read.left, MaxXRCPayload) {
		failure = memoryNak(errors.New("the SRQ's process sent the wrong number of bytes"))
	}
	switch {
	case failure == nil:
		read.fetched = result.Data
	case read.duplicate && !read.started:
		*read = readResponse{} // As in repeatRead, it must not end the connection.
	default:
		qp.sendNak(wire.XRC|wire.ReadRequest, read.psn, failure)
	}
}

// stopForwarding is called as a target stops. The SRQ's device may hold a receive for it.
func (qp *QP) stopForwarding() {
	r := &qp.resp
	if (r.forwarding || r.message.traits != 0) && qp.xrcd.isForeign(r.srq) {
		qp.xrcd.Peers.Forward(r.srq.Slot(), &XRCRequest{Target: qp.number}, nil)
		r.message = message{}
	}
	r.forwarding = false
	r.fetching = false
	qp.stops++
}
