package transport

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// An extended reliable connection (XRC) is an RC connection that goes one way, from an XRCSend QP to
// an XRCReceive QP, the target. The target has no queues and no protection domain. Each request names
// an SRQ of the target's XRC domain, and uses that SRQ's receives, CQ and protection domain.

// XRCD is this NIC's part of an XRC domain.
type XRCD struct {
	// Peers is nil unless other devices at this address may have SRQs in the domain.
	Peers XRCPeers

	nic     *NIC
	targets map[wire.QPN]*QP
	// proxies stand for the targets of other devices that are in the middle of a message.
	proxies map[wire.QPN]*QP
}

// NewXRCD returns an empty domain.
func (n *NIC) NewXRCD() (*XRCD, error) {
	if !n.Caps.HasXRC() {
		return nil, n.Caps.Missing(syscall.EOPNOTSUPP, "XRC")
	}
	return &XRCD{nic: n, targets: map[wire.QPN]*QP{}, proxies: map[wire.QPN]*QP{}}, nil
}

// CreateSRQ makes an SRQ of the domain, whose receives complete on a CQ.
func (d *XRCD) CreateSRQ(pd *mr.PD, cq *CQ, depth, maxSGEs int) (*SRQ, error) {
	n := d.nic
	if !n.mayUseCQ(cq) {
		return nil, errs.Invalid("an XRC SRQ needs an open completion queue of its own device")
	}
	s, err := n.CreateSRQ(pd, depth, maxSGEs)
	if err != nil {
		return nil, err
	}
	s.xrcd = d
	s.cq = cq
	s.number = n.newSRQNumber()
	cq.nic = n
	cq.qps++
	n.xrcSRQs[s.number] = s
	return s, nil
}

// newSRQNumber is newQPNumber for an SRQ. The slot tells a target which device has the SRQ.
func (n *NIC) newSRQNumber() wire.SRQN {
	for {
		n.nextSRQN++
		if number := wire.NewSRQN(n.slot, n.nextSRQN); n.xrcSRQs[number] == nil {
			return number
		}
	}
}

// Number returns the number by which XRC requests name the SRQ, or 0 if it is an ordinary one.
func (s *SRQ) Number() wire.SRQN { return s.number }

// removeSRQ lets go of an SRQ that is being destroyed. A message that has begun on it gets a NAK.
func (d *XRCD) removeSRQ(s *SRQ) {
	for _, qps := range []map[wire.QPN]*QP{d.targets, d.proxies} {
		for _, qp := range qps {
			if qp.rq == s.queue {
				qp.resp.receive.taken = false
				qp.useNoSRQ()
			}
		}
	}
	s.cq.qps--
	delete(d.nic.xrcSRQs, s.number)
}

// CreateTarget makes an XRCReceive QP of the domain, in the Reset state.
func (d *XRCD) CreateTarget() (*QP, error) {
	n := d.nic
	if n.open.qps >= n.Caps.MaxQPs {
		return nil, n.Caps.Exhausted("QPs", n.Caps.MaxQPs)
	}
	qp := d.newTarget(n.newQPNumber())
	qp.startFlow()
	n.open.qps++
	n.qps[qp.number] = qp
	d.targets[qp.number] = qp
	return qp, nil
}

func (d *XRCD) newTarget(number wire.QPN) *QP {
	qp := &QP{nic: d.nic, number: number, kind: verbs.XRCReceive, xrcd: d, sq: newSendQueue(QPSizes{})}
	qp.useNoSRQ()
	return qp
}

func (qp *QP) useNoSRQ() {
	qp.pd = nil
	qp.rq = newReceiveQueue(nil, 0, 0)
	qp.receiveCQ = nil
}

// isForeign says whether an SRQ can only be another device's.
func (d *XRCD) isForeign(number wire.SRQN) bool { return d.Peers != nil && number.Slot() != d.nic.slot }

func (d *XRCD) findSRQ(number wire.SRQN) (*SRQ, *nak) {
	s := d.nic.xrcSRQs[number]
	if s == nil || s.xrcd != d {
		return nil, invalidRequest("the QP's XRC domain has no SRQ %#x: check the SRQ number that the peer was given", number)
	}
	return s, nil
}

// useSRQ gives a target the queues and the protection domain of the SRQ that a request names.
func (qp *QP) useSRQ(number wire.SRQN) *nak {
	s, failure := qp.xrcd.findSRQ(number)
	if failure != nil {
		return failure
	}
	qp.pd = s.queue.pd
	qp.rq = s.queue
	qp.receiveCQ = s.cq
	return nil
}

// chooseSRQ prepares a target for a packet of a SEND, a WRITE or an atomic. It reports whether the
// packet has gone to another device instead.
func (qp *QP) chooseSRQ(p *link.Packet) (forwarded bool, failure *nak) {
	r, number := &qp.resp, p.Data.XRCETH().SRQ()
	if r.message.traits != 0 && number != r.srq {
		return false, invalidRequest("the message began on SRQ %#x, and goes on to %#x", r.srq, number)
	}
	r.srq = number
	if qp.xrcd.isForeign(number) {
		qp.forward(p)
		return true, nil
	}
	return false, qp.useSRQ(number)
}
