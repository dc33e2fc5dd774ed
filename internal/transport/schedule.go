package transport

// qpQueue is a FIFO of QPs. A QP is in at most one.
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
	q.last, qp.queued = qp, true
	q.length++
}

func (q *qpQueue) pop() *QP {
	qp := q.first
	if q.first = qp.nextInQueue; q.first == nil {
		q.last = nil
	}
	qp.nextInQueue, qp.queued = nil, false
	q.length--
	return qp
}

// wake gives the QP a turn if it has anything to send.
func (qp *QP) wake() {
	if qp.sq.next != qp.sq.tail {
		qp.nic.runnable.push(qp)
	}
}

// Transmit gives each QP that has work one turn at sending, and reports whether any sent.
func (n *NIC) Transmit() (sent bool) {
	for range n.blocked.length {
		sent = n.blocked.pop().turn(false) || sent
	}
	// Those that have waited for the window go first.
	for n.starved.length > 0 && n.window.room() > 0 {
		sent = n.starved.pop().turn(true) || sent
	}
	for range n.runnable.length {
		sent = n.runnable.pop().turn(false) || sent
	}
	return sent
}

// Runnable reports whether another Transmit has work to do at once.
func (n *NIC) Runnable() bool {
	return n.runnable.length > 0 || n.starved.length > 0 && n.window.room() > 0
}

func (qp *QP) turn(waited bool) (sent bool) {
	if qp.doomed != nil {
		qp.Abort(qp.doomed)
	}
	if qp.resp.blocked {
		qp.resp.blocked = false
		qp.resumeResponder()
	}
	if qp.state != ReadyToSend && qp.state != Draining {
		return false
	}
	return qp.runRequester(waited)
}

// OwesAcks reports whether SendAcks has work to do.
func (n *NIC) OwesAcks() bool { return len(n.owingAcks) > 0 }

// SendAcks sends one ACK for each QP that owes any. The later it is called, the more each covers.
func (n *NIC) SendAcks() {
	for i, qp := range n.owingAcks {
		qp.owesAck, n.owingAcks[i] = false, nil
		qp.sendAck()
	}
	n.owingAcks = n.owingAcks[:0]
}
