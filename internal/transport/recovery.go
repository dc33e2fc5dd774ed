package transport

import (
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// recovery is how a requester notices loss and when it gives up.
//
// A QP's ACK timeout is usually thousands of round trips, so waiting for it after each lost tail
// would ruin throughput. The requester resends early, from its measured round trip, and only time
// without progress counts against the retries.
type recovery struct {
	smoothedRTT, rttVariation time.Duration
	timedPSN                  extendedPSN
	timedAt                   time.Duration // 0 when no packet is being timed

	timeouts uint8         // how often the timer has run out in a row
	interval time.Duration // the length of the running timer
	silence  time.Duration // the intervals that have run out since the last sign of life
	stalled  time.Duration // the same since the last progress
	// timedOut says that the peer has not answered since the last timeout.
	timedOut bool
	// lossless says that the timed packets went over a link that loses none.
	lossless bool

	rnrRetries uint8
	rewoundPSN extendedPSN
	rewoundAt  time.Duration
	lastGap    extendedPSN // the newest response that came after a missing one, or 0
}

const (
	minResendInterval   = time.Millisecond
	firstResendInterval = 10 * time.Millisecond // before any round trip is known, and for a FLUSH
	maxResendInterval   = 250 * time.Millisecond
	// minAckTimeout keeps a peer that merely lost its CPU from counting as dead. Cards have a floor too.
	minAckTimeout = 64 * time.Millisecond
	// MaxFlushWait is how long a FLUSH may keep its responder busy.
	MaxFlushWait = 10 * time.Minute
	// burstResendEvery is how often a timeout resends a burst, not one packet: rxe answers only what
	// follows a repeated FLUSH.
	burstResendEvery = 4
	unlimitedRNR     = 7
)

// ackTimeout is twice the QP's nominal timeout, since a peer in software answers less promptly than
// a card.
func (qp *QP) ackTimeout() time.Duration {
	return 2 * max(wire.Timeout(qp.attributes.Timeout), minAckTimeout)
}

func (qp *QP) startTimer() {
	r := &qp.req
	r.interval = qp.ackTimeout()
	// A FLUSH is always resent early, so that a responder that is syncing can say so in time.
	// A QP that may not resend still has one early timeout, to give back its part of the
	// congestion window.
	flushing, resends := qp.sq.at(qp.sq.head).Op == verbs.OpFlush, qp.attributes.Retries > 0
	if flushing || !r.lossless && (resends || r.timeouts == 0) {
		early := max(r.smoothedRTT+4*r.rttVariation, minResendInterval)
		if r.smoothedRTT == 0 || flushing || !resends {
			early = max(early, firstResendInterval)
		}
		backedOff := min(early<<min(r.timeouts, 16), r.interval/4, maxResendInterval)
		r.interval = min(max(early, backedOff), r.interval)
	}
	qp.setDeadline(&r.deadline, qp.nic.now+r.interval)
}

// progressed is called when unacked has moved.
func (qp *QP) progressed() {
	r := &qp.req
	if r.timedAt != 0 && r.unacked > r.timedPSN {
		r.measured(max(qp.nic.now-r.timedAt, 1))
		r.timedAt = 0
	}
	r.timeouts = 0
	r.silence = 0
	r.stalled = 0
	r.rnrRetries = 0
	r.lastGap = 0
	r.timedOut = false
	r.paused = false
	r.deadline = 0
	if r.unacked < r.next {
		qp.startTimer()
	}
}

// measured smooths the round trip as TCP does (RFC 6298).
func (r *recovery) measured(rtt time.Duration) {
	if r.smoothedRTT == 0 {
		r.smoothedRTT = rtt
		r.rttVariation = rtt / 2
		return
	}
	r.rttVariation += ((rtt - r.smoothedRTT).Abs() - r.rttVariation) / 4
	r.smoothedRTT += (rtt - r.smoothedRTT) / 8
}

// forgetInFlight takes the QP's packets out of the congestion window.
func (qp *QP) forgetInFlight() {
	qp.nic.cwnd.release(qp.req.bytesInFlight)
	qp.req.bytesInFlight = 0
	qp.req.timedAt = 0
}

// rewind goes back to the oldest unacknowledged packet.
func (qp *QP) rewind() {
	r := &qp.req
	qp.forgetInFlight()
	r.next = r.unacked
	qp.sq.next = qp.sq.head
	r.outstandingReads = 0
	r.deadline = 0
	r.rewoundPSN = r.unacked
	r.rewoundAt = qp.nic.now
	qp.wake()
}

func (qp *QP) requesterExpired() {
	r, a := &qp.req, &qp.attributes
	if r.paused {
		r.paused = false
		qp.wake()
		return
	}
	if r.unacked == r.highest {
		return
	}
	qp.nic.Counters.Inc(stats.Timeouts)
	// Adding up the intervals leaves out any time for which this process was itself stopped.
	r.silence += r.interval
	r.stalled += r.interval
	if a.Timeout != 0 && r.silence/(time.Duration(a.Retries)+1) >= qp.ackTimeout() {
		qp.failOldest(verbs.RetryExceeded, fmt.Errorf("QP %#x at %v did not answer for %v: check that it is alive and in RTR or RTS, and that each side has the other's GID, QP number, PSN and MTU",
			qp.route.QPN, qp.route.Addr, r.silence.Round(time.Millisecond)))
		return
	}
	qp.nic.notify(func(o Observer) { o.Resending(qp, true) })
	qp.resendOldest(r.silence == r.interval)
}

// resendOldest resends the oldest request after a timeout. justHeard says that this is the first silent interval.
func (qp *QP) resendOldest(justHeard bool) {
	r, oldest := &qp.req, qp.sq.at(qp.sq.head)
	if r.timeouts == 0 && oldest.Op != verbs.OpFlush && !r.lossless {
		qp.nic.cwnd.backOff()
	}
	r.timeouts++
	if r.timeouts == 0 {
		r.timeouts = 16 * burstResendEvery
	}
	r.timedOut = true
	resends := qp.attributes.Retries > 0
	switch {
	case oldest.Op == verbs.OpFlush && (justHeard || !resends || r.timeouts%burstResendEvery != 0):
		// The responder has probably deferred what follows the FLUSH, so that is not sent again.
		_ = qp.sendReadLikePacket(oldest, r.unacked) // If there is no room, the next timeout tries again.
	case resends:
		qp.rewind()
		return
	}
	qp.forgetInFlight()
	qp.startTimer()
}

// responderIsWorking takes a repeated ACK for the PSN before a FLUSH as word that its sync is
// still running.
func (qp *QP) responderIsWorking() {
	r := &qp.req
	if r.unacked < r.highest && qp.sq.at(qp.sq.head).Op == verbs.OpFlush && r.stalled < MaxFlushWait {
		r.silence = 0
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
	tooSoon := !r.lossless && r.rewoundPSN == r.unacked && qp.nic.now-r.rewoundAt < r.smoothedRTT/2
	if r.paused || tooSoon {
		return
	}
	if qp.attributes.Retries == 0 {
		qp.failOldest(verbs.RetryExceeded, fmt.Errorf("a packet exchanged with %v was lost, and the QP's retry count is 0", qp.route.Addr))
		return
	}
	qp.nic.cwnd.backOff()
	r.timedOut = false
	qp.nic.notify(func(o Observer) { o.Resending(qp, false) })
	// The timer runs on, so that NAKs without progress can't keep the QP busy for ever.
	deadline := r.deadline
	qp.rewind()
	r.deadline = deadline
}

// receiverNotReady handles an RNR NAK: it retries after the delay that the NAK asks for.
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
	r.timedOut = false
	r.timeouts = 0
	r.silence = 0
	qp.nic.notify(func(o Observer) { o.Waiting(qp, syndrome.RNRDelay()) })
	qp.setDeadline(&r.deadline, qp.nic.now+syndrome.RNRDelay())
}
