package transport

import (
	"cmp"
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// recovery is how a requester deals with loss, and with a responder that is not ready.
type recovery struct {
	timeoutState
	sentAt   time.Duration // of the newest packet
	timedPSN extendedPSN
	timedAt  time.Duration // 0 when no packet is being timed
	// timedTwice says that the timed packet has been sent again, so its answer tells nothing.
	timedTwice bool
	// probing says that the QP sends only probes until its peer takes one: after a timeout or an RNR NAK.
	probing bool
	// lossless says that the timed packets went over a link that loses none.
	lossless bool
	// lentBytes are in flight, but left out of the congestion window until the peer answers.
	lentBytes int64

	rnrRetries uint8
	rnrSince   time.Duration // when the RNR NAKs for the oldest packet began, or 0
	rewoundPSN extendedPSN
	rewoundAt  time.Duration
	lastGap    extendedPSN // the newest response that came after a missing one, or 0
}

const (
	unlimitedRNR = 7
	// A QP that retries for ever waits a rnrBackoffShare of the time so far, up to maxRNRBackoff, if that is
	// longer than the NAK asks. Many such QPs would otherwise keep both ends busy.
	rnrBackoffShare = 8
	maxRNRBackoff   = 16 * time.Millisecond
)

// progressed is called when unacked has moved.
func (qp *QP) progressed() {
	r := &qp.req
	if r.timedAt != 0 && r.unacked > r.timedPSN {
		if !r.timedTwice {
			qp.path.measured(r.timedAt)
		}
		r.timedAt = 0
	}
	r.timeoutState = timeoutState{}
	r.rnrRetries = 0
	r.rnrSince = 0
	r.lastGap = 0
	r.probing = false
	r.paused = false
	r.deadline = 0
	if r.unacked < r.next {
		qp.startTimer()
	}
}

// lendWindow lets other QPs have the part of the congestion window that a stuck one holds.
func (qp *QP) lendWindow() {
	r := &qp.req
	if r.bytesInFlight > 0 {
		qp.path.release(r.bytesInFlight)
	}
	r.lentBytes += r.bytesInFlight
	r.bytesInFlight = 0
}

// reclaimWindow undoes lendWindow, since the packets were only late.
func (qp *QP) reclaimWindow() {
	r := &qp.req
	qp.path.charge(r.lentBytes)
	r.bytesInFlight += r.lentBytes
	r.lentBytes = 0
}

// releaseWindow takes the QP's packets out of the congestion window for good.
func (qp *QP) releaseWindow() {
	qp.lendWindow()
	qp.req.lentBytes = 0
	qp.req.timedAt = 0
}

// rewind goes back to the oldest unacknowledged packet.
func (qp *QP) rewind() {
	r := &qp.req
	qp.releaseWindow()
	r.next = r.unacked
	qp.sq.next = qp.sq.head
	r.outstandingReads = 0
	r.deadline = 0
	r.rewoundPSN = r.unacked
	r.rewoundAt = qp.nic.now
	qp.wake()
}

// reconnected sends again what a broken stream has lost. That is no retry, since the QP's link is lossless.
func (qp *QP) reconnected() {
	qp.path.hasReconnected = true
	if r := &qp.req; r.unacked < r.highest && !r.paused && qp.state != verbs.Error {
		r.probing = false
		qp.rewind()
	}
}

// responseMissing handles a response that came after one that was lost. The rest of that round
// follows with rising PSNs, so only a falling one shows that the resent request lost it again.
func (qp *QP) responseMissing(psn extendedPSN) {
	r := &qp.req
	if qp.state == verbs.Error {
		return
	}
	qp.nic.Counters.Inc(stats.OutOfSequence)
	isNewLoss := r.lastGap == 0 || psn < r.lastGap-1
	r.lastGap = psn + 1
	if isNewLoss {
		qp.recoverLoss()
	}
}

// recoverLoss resends from unacked, since the responder has shown that a packet was lost.
func (qp *QP) recoverLoss() {
	r := &qp.req
	tooSoon := !r.lossless && r.rewoundPSN == r.unacked && qp.nic.now-r.rewoundAt < qp.path.rtt.smoothed/2
	if r.paused || tooSoon {
		return
	}
	if qp.attributes.Retries == 0 && !qp.path.hasReconnected {
		qp.failOldest(verbs.RetryExceeded, fmt.Errorf("a packet exchanged with %v was lost, and the QP's retry count is 0", qp.route.Addr))
		return
	}
	if !r.lossless {
		qp.path.lost()
	}
	r.probing = false
	qp.nic.notify(func(o Observer) { o.Resending(qp, false) })
	// The timer runs on, so that NAKs without progress can't keep the QP busy for ever.
	deadline := r.deadline
	qp.rewind()
	r.deadline = deadline
}

// receiverNotReady handles an RNR NAK: it probes with one packet after the delay that the NAK asks for.
func (qp *QP) receiverNotReady(syndrome wire.Syndrome) {
	r, limit := &qp.req, qp.attributes.RNRRetries
	qp.nic.Counters.Inc(stats.RNRReceived)
	if r.paused {
		return
	}
	if limit != unlimitedRNR {
		if r.rnrRetries >= limit {
			qp.failOldest(verbs.RNRRetryExceeded, fmt.Errorf("QP %#x at %v has no receive posted: post one before the message is sent, or raise the RNR retry count from %d",
				qp.route.QPN, qp.route.Addr, limit))
			return
		}
		r.rnrRetries++
	}
	qp.rewind()
	r.paused = true
	r.probing = true
	r.timeoutState = timeoutState{}
	r.rnrSince = cmp.Or(r.rnrSince, qp.nic.now)
	pause := syndrome.RNRDelay()
	if limit == unlimitedRNR {
		pause = max(pause, min((qp.nic.now-r.rnrSince)/rnrBackoffShare, maxRNRBackoff))
	}
	qp.path.acknowledged(0)
	qp.nic.notify(func(o Observer) { o.Waiting(qp, pause) })
	qp.setDeadline(&r.deadline, qp.nic.now+pause)
}
