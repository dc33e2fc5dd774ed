package transport

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

const (
	ecnMask, ecnCapable, ecnCongested = 3, 2, 3
	// cnpInterval is DCQCN's usual gap between congestion notifications for one flow.
	cnpInterval = 50 * time.Microsecond
)

// Deliver implements link.Receiver: it hands a packet to the QP that it is for.
func (n *NIC) Deliver(p *link.Packet) {
	// An unknown request on a live connection gets a NAK from its responder, so it is not dropped here.
	err := p.Data.Validate()
	if err != nil && (!errors.Is(err, wire.ErrOpcode) || !hasResponder(p.Data.BTH().Opcode().Service())) {
		n.drop(stats.DroppedMalformed, p, "%v", err)
		return
	}
	switch bth := p.Data.BTH(); bth.DestQP() {
	case wire.ManagementQP:
		n.deliverManagement(p)
	case wire.MulticastQP:
		n.deliverMulticast(p)
	default:
		if qp := n.QP(bth.DestQP()); qp != nil {
			qp.deliver(p)
			return
		}
		n.drop(stats.DroppedForeign, p, "there is no QP %#x here: check the QP number that the peer was given, and that the QP still exists", bth.DestQP())
	}
}

// hasResponder says whether a service answers a request that it does not know.
func hasResponder(service wire.Opcode) bool { return service == wire.RC || service == wire.XRC }

// Dropped implements link.Receiver.
func (n *NIC) Dropped(from netip.Addr, cause error) {
	if stream, ok := errors.AsType[link.Reconnected](cause); ok {
		for _, qp := range n.qps {
			if qp.path != nil && qp.path.to == (destination{from, stream.Slot}) {
				qp.reconnected()
			}
		}
	}
	if n.Explain != nil {
		n.Explain(fmt.Errorf("dropped a packet exchanged with %v: %w", from, cause))
	}
}

func (qp *QP) deliver(p *link.Packet) {
	n, opcode := qp.nic, p.Data.BTH().Opcode()
	qp.touch()
	switch {
	case qp.state < verbs.ReadyToReceive || qp.state == verbs.Error:
		n.drop(stats.DroppedForeign, p, "QP %#x is in state %v, and receives only from RTR on", qp.number, qp.state)
	case qp.kind != verbs.UD && p.Source != qp.route.Addr:
		n.drop(stats.DroppedForeign, p, "QP %#x is connected to %v: check the GID that each side was given", qp.number, qp.route.Addr)
	case opcode == wire.CNP:
		n.Counters.Inc(stats.CNPsReceived)
		qp.congested()
	case opcode.Service() != services[qp.kind]:
		n.drop(stats.DroppedForeign, p, "QP %#x is %v, but the packet is a %v", qp.number, qp.kind, opcode)
	case qp.kind == verbs.XRCSend && opcode.Traits()&wire.IsResponse == 0:
		n.drop(stats.DroppedForeign, p, "QP %#x is the sending end of an XRC connection: the peer must send to a receive QP", qp.number)
	case qp.kind == verbs.UD:
		qp.receiveDatagram(p)
	default:
		qp.route.MayBeRxe = !p.Data.BTH().Migrated()
		if p.TrafficClass&ecnMask == ecnCongested {
			qp.notifyCongestion()
			if opcode.Traits()&(wire.IsResponse|wire.HasPayload) == wire.IsResponse|wire.HasPayload {
				qp.congested() // This side's window governs the responses to its READs.
			}
		}
		if opcode == wire.SendOnly || opcode == wire.WriteOnly {
			if executed := qp.executeInOneStep(p, opcode); executed {
				return
			}
		}
		if opcode.Traits()&wire.IsResponse != 0 {
			qp.receiveResponse(p)
		} else {
			qp.receiveRequest(p)
		}
	}
}

// useECN asks routers to mark this QP's packets before they must drop them. It is called for bulk, since
// the option costs each system call a little. rxe ignores the marks.
func (qp *QP) useECN() {
	if qp.path != nil && !qp.route.MayBeRxe && qp.route.TrafficClass&ecnMask == 0 {
		qp.route.TrafficClass |= ecnCapable
	}
}

func (qp *QP) congested() {
	if qp.path != nil {
		qp.path.cwnd.backOff(earlySignal, 0)
	}
}

func (qp *QP) notifyCongestion() {
	n := qp.nic
	if n.now < qp.nextCNP {
		return
	}
	qp.nextCNP = n.now + cnpInterval
	header := wire.BTHFields{Opcode: wire.CNP, DestQP: qp.route.QPN}.Append(n.header[:0])
	header = append(header, make([]byte, wire.CNPPadSize)...)
	if n.Network.Send(&qp.route, header, nil) == nil {
		n.Counters.Inc(stats.CNPsSent)
	}
}

func (n *NIC) deliverManagement(p *link.Packet) {
	if p.Data.BTH().Opcode() != wire.UD|wire.SendOnly || p.Data.DETH().QKey() != wire.ManagementQKey {
		n.drop(stats.DroppedForeign, p, "QP 1 takes management datagrams only")
		return
	}
	n.Host.Management(p.Source, p.Dest, p.Payload())
}

// SendManagement sends a datagram to QP 1 at an address. Its sender repeats it if it is lost.
func (n *NIC) SendManagement(from, to netip.Addr, mad []byte) {
	header := wire.AppendManagementHeader(n.header[:0])
	_ = n.Network.Send(&link.Route{Source: from, Addr: to, QPN: wire.ManagementQP}, header, [][]byte{mad})
}
