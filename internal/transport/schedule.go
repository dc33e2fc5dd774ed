package transport

import (
	"errors"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// qpQueue is a FIFO of QPs. A QP is in at most one qpQueue at a time.
type qpQueue struct {
	first, last *QP
	length      int
}

func (q *qpQueue) push(qp *QP) {
	if qp.queued {
		return
	}
	if q.last == nil {
		q.first = qp
	} else {
		q.last.nextInQueue = qp
	}
	q.last = qp
	qp.queued = true
	q.length++
}

func (q *qpQueue) pop() *QP {
	qp := q.first
	q.first = qp.nextInQueue
	if q.first == nil {
		q.last = nil
	}
	qp.nextInQueue = nil
	qp.queued = false
	q.length--
	return qp
}

// wake gives the QP a turn if it has anything to send.
func (qp *QP) wake() {
	if qp.sq.next != qp.sq.tail {
		qp.nic.runnable.push(qp)
	}
}

// blockedPeer holds the QPs that wait for the link to have room towards one device, or towards any if
// to is zero.
type blockedPeer struct {
	to      destination
	waiting qpQueue
}

// blockedRetry is how often blocked QPs try again when the link gives no word.
const blockedRetry = 50 * time.Millisecond

// block queues a QP that the link has given a link.ErrBusy.
func (n *NIC) block(qp *QP, busy error) {
	to := destinationOf(&qp.route)
	if errors.Is(busy, link.ErrAllBusy) {
		to = destination{}
	}
	i := slices.IndexFunc(n.blocked, func(p *blockedPeer) bool { return p.to == to })
	if i < 0 {
		i = len(n.blocked)
		n.blocked = slices.Grow(n.blocked, 1)[:i+1]
		if n.blocked[i] == nil {
			n.blocked[i] = new(blockedPeer)
		}
		n.blocked[i].to = to
	}
	n.blocked[i].waiting.push(qp)
}

// unblock gives turns until one finds no room. That QP keeps its place, so that all get their share.
func (n *NIC) unblock(q *qpQueue) {
	for range q.length {
		qp, before := q.pop(), n.packetsOut
		last := q.last
		qp.turn(false)
		if n.packetsOut != before || q.last != qp {
			continue
		}
		if last != nil {
			// The turn put the QP at the back. Move it to the front again.
			last.nextInQueue = nil
			q.last = last
			qp.nextInQueue = q.first
			q.first = qp
		}
		return
	}
}

// Transmit gives each QP that has work one turn at sending, and reports whether any sent data,
// then or by PostFinal since the last call.
func (n *NIC) Transmit() (sent bool) {
	if n.runnable.length+len(n.waitingPaths)+len(n.blocked) > 0 {
		sent = n.takeTurns()
	}
	sent = sent || n.sentInOneStep
	n.sentInOneStep = false
	return sent
}

func (n *NIC) takeTurns() (sent bool) {
	before := n.packetsOut
	for i := len(n.blocked) - 1; i >= 0; i-- {
		n.unblock(&n.blocked[i].waiting)
		if n.blocked[i].waiting.length == 0 {
			last := len(n.blocked) - 1
			n.blocked[i], n.blocked[last] = n.blocked[last], n.blocked[i] // The entry is reused later.
			n.blocked = n.blocked[:last]
		}
	}
	// The QPs that have waited for the congestion window go first.
	n.serveWaitingPaths()
	for range n.runnable.length {
		n.runnable.pop().turn(false)
	}
	return n.packetsOut != before
}

// Runnable reports whether another Transmit has work to do at once. Deadline covers the QPs that wait
// for their paths.
func (n *NIC) Runnable() bool { return n.runnable.length > 0 }

// turn lets the QP do what it was queued for. waited says that it has waited for the congestion window.
func (qp *QP) turn(waited bool) {
	qp.touch()
	if qp.pendingError != nil {
		qp.Abort(qp.pendingError)
	}
	if qp.resp.blocked {
		qp.resp.blocked = false
		qp.sendRefusedResult()
		qp.resumeResponder()
	}
	if qp.state == verbs.ReadyToSend || qp.state == verbs.Draining {
		qp.runRequester(waited)
	}
}

// OwesAcks reports whether SendAcks has work to do.
func (n *NIC) OwesAcks() bool { return len(n.scheduledAcks) > 0 }

// AckUrgent reports that a scheduled ACK is for a message that has completed a receive.
func (n *NIC) AckUrgent() bool { return n.ackUrgent }

// OnlyAck returns the packet that SendAcks would send now, if there is just one and a datagram would
// carry it to a device of this host. Otherwise it returns nil. The packet is valid until the NIC's next call.
func (n *NIC) OnlyAck() (*link.Route, []byte) {
	if len(n.scheduledAcks) != 1 {
		return nil, nil
	}
	qp := n.scheduledAcks[0]
	if !qp.mayAck() || qp.resp.delayedWriteLost || qp.path == nil || !qp.path.local || n.Network.Segment(&qp.route) != 0 {
		return nil, nil
	}
	return &qp.route, qp.responseHeader(wire.Acknowledge, qp.resp.expected.Add(-1), wire.Ack)
}

// SendAcks sends one ACK for each QP that has scheduled any. The later it is called, the more
// packets each ACK covers.
func (n *NIC) SendAcks() {
	for i, qp := range n.scheduledAcks {
		qp.ackScheduled = false
		n.scheduledAcks[i] = nil
		qp.sendAck()
	}
	n.scheduledAcks = n.scheduledAcks[:0]
	n.ackUrgent = false
}
