package transport

import (
	"structs"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// The preloaded library posts and polls short messages in C, on this package's own queues and PSNs.
// It never resends, refuses, times out or changes a QP's state. This file says when a QP is simple
// enough for it, and does afterwards what it leaves out. preload/shim/shared.h mirrors the structures.

// sharedQPs is how many QPs the fast path can find. QP numbers are consecutive, so few collide.
const sharedQPs = 4096

// sharedNIC is struct sv_nic.
type sharedNIC struct {
	_ structs.HostLayout
	// qps holds QPs by the low bits of their numbers.
	qps  [sharedQPs]*sharedQP
	keys unsafe.Pointer
	// used has the numbers of the usedCount QPs that C has used since the last CatchUp.
	used      [64]wire.QPN
	usedCount uint32
	// ackHolder is the QP whose ACK is held in its ring, or 0, and heldMessages is how many that covers.
	ackHolder    wire.QPN
	heldMessages uint32

	packetsSent, bytesSent, packetsReceived, bytesReceived uint64

	// touched holds the QPs that Go may have changed since the last Publish.
	touched []*QP
}

// sharedQP is struct sv_queue_pair.
type sharedQP struct {
	_                 structs.HostLayout
	sq                *sendQueue
	req               *requester
	resp              *responder
	sendCQ, receiveCQ *CQ
	pd                *mr.PD
	// writer is the ring to the peer, and receives the caller's queue behind NextReceive.
	writer, receives unsafe.Pointer

	peer                   [16]byte
	number, peerNumber     wire.QPN
	maxLength              uint32
	mtuCode                uint8
	trafficClass, hopLimit uint8
	signalAll              bool
	// These say what C may do until Go next changes the QP.
	maySend, mayExecute, mayWrite, mayReceive bool
	// C sets these: the QP is in sharedNIC.used, and an ACK has moved unacked.
	used, acknowledged bool

	touched bool
}

// Share prepares the NIC for a fast path, and returns its struct sv_nic. The caller must then call
// CatchUp whenever it takes the NIC from C, and Publish before it gives it back.
func (n *NIC) Share() unsafe.Pointer {
	n.shared = &sharedNIC{keys: n.Keys.Shared()}
	return unsafe.Pointer(n.shared)
}

// Share lets the NIC's fast path use an RC QP, whose completions then have no Time. receives is the
// struct sv_receives that NextReceive takes from, or nil.
func (qp *QP) Share(receives unsafe.Pointer) {
	// C can't set the pointers that FreeSlotsAtPoll keeps beside completions.
	if qp.nic.Caps.Behavior.FreeSlotsAtPoll {
		return
	}
	qp.shared = &sharedQP{
		sq: &qp.sq, req: &qp.req, resp: &qp.resp, sendCQ: qp.sendCQ, receiveCQ: qp.receiveCQ, pd: qp.pd,
		receives: receives, number: qp.number, signalAll: qp.signalAll,
	}
}

// touch is called wherever Go starts to work on a QP.
func (qp *QP) touch() {
	if s := qp.shared; s != nil && !s.touched {
		s.touched = true
		qp.nic.shared.touched = append(qp.nic.shared.touched, qp)
	}
}

// Publish tells C what it may now do with each QP that Go has worked on.
func (n *NIC) Publish(rings link.Rings) {
	for i, qp := range n.shared.touched {
		n.shared.touched[i] = nil
		qp.shared.touched = false
		qp.publish(rings)
	}
	n.shared.touched = n.shared.touched[:0]
}

func (qp *QP) publish(rings link.Rings) {
	n, s := qp.nic, qp.shared
	place := &n.shared.qps[qp.number%sharedQPs]
	s.writer = nil
	if rings != nil && qp.isPlain() {
		s.writer = rings.Writer(&qp.route)
	}
	if s.writer == nil {
		if *place == s {
			*place = nil
		}
		return
	}
	*place = s
	s.peer = qp.route.Addr.As16()
	s.peerNumber = qp.route.QPN
	s.maxLength = uint32(min(qp.mtu, n.Caps.MaxMessage))
	s.mtuCode = wire.MTUCode(int(qp.mtu))
	s.trafficClass = qp.route.TrafficClass
	s.hopLimit = qp.route.HopLimit
	s.maySend = qp.state == verbs.ReadyToSend && qp.awaitsOnlyAcks()
	s.mayExecute = qp.isBetweenMessages()
	s.mayWrite = qp.attributes.Access&verbs.RemoteWrite != 0
	s.mayReceive = s.receives != nil && qp.rq.count == 0 && !qp.resp.receive.taken
}

// isPlain says that the QP is connected, and that no feature needs to see its packets.
func (qp *QP) isPlain() bool {
	isConnected := qp.state == verbs.ReadyToReceive || qp.state == verbs.ReadyToSend
	// An Offload that has gone may have left the send queue larger than the program may fill.
	hasHadOffload := qp.offload != nil || qp.sq.sizes.SendDepth != qp.sizes.SendDepth
	return isConnected && !qp.queued && !qp.pipelined && !hasHadOffload && !qp.nic.isObserved() && !qp.nic.Relax
}

// awaitsOnlyAcks says that every request has been sent once, outside any congestion window.
func (qp *QP) awaitsOnlyAcks() bool {
	r := &qp.req
	return qp.sq.next == qp.sq.tail && r.next == r.assigned && r.outstandingReads == 0 && r.failure == nil &&
		!r.paused && !r.probing && r.bytesInFlight+r.lentBytes == 0 && r.timedAt == 0 && r.next-r.unacked < maxUnacked
}

func (qp *QP) isBetweenMessages() bool {
	r := &qp.resp
	return r.established && r.message.traits == 0 && !r.suspended() && !r.nakSent && !r.blocked
}

// WaitsForRoom says that a QP has packets which a Transmit may send at any moment.
func (n *NIC) WaitsForRoom() bool { return len(n.blocked)+len(n.waitingPaths) > 0 }

// WasUsed says whether CatchUp has anything to do.
func (n *NIC) WasUsed() bool { return n.shared.usedCount > 0 }

// CatchUp sets the timers and the counters for what C has done, and sends the ACK that it holds. flush
// is that of the link.
func (n *NIC) CatchUp(rings link.Rings, flush func()) {
	s := n.shared
	if s.ackHolder != 0 {
		holder := n.QP(s.ackHolder)
		holder.resp.ackDue = true
		holder.sendAck()
		holder.touch()
		flush()
		s.ackHolder = 0
	}
	for _, number := range s.used[:s.usedCount] {
		qp := n.QP(number)
		qp.catchUp()
		rings.Used(qp.shared.writer)
	}
	s.usedCount = 0
	n.moveCount(stats.PacketsReceived, &s.packetsReceived)
	n.moveCount(stats.BytesReceived, &s.bytesReceived)
	n.Counters.Add(stats.SharedMemoryPacketsSent, int(s.packetsSent))
	n.Counters.Add(stats.FastPathPacketsSent, int(s.packetsSent))
	n.moveCount(stats.PacketsSent, &s.packetsSent)
	n.moveCount(stats.BytesSent, &s.bytesSent)
}

func (n *NIC) moveCount(counter stats.Counter, count *uint64) {
	if *count > 0 {
		n.Counters.Add(counter, int(*count))
		*count = 0
	}
}

func (qp *QP) catchUp() {
	r, s := &qp.req, qp.shared
	s.used = false
	if !s.maySend {
		return
	}
	if s.acknowledged || r.deadline == 0 {
		s.acknowledged = false
		r.lossless = true
		r.sentAt = qp.nic.now
		qp.progressed()
	}
}
