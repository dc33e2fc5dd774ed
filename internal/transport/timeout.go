package transport

import (
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// A QP's ACK timeout is usually thousands of round trips, so waiting for it after each lost tail would
// ruin throughput. The requester probes early, from the path's round trip, and only time without progress
// counts against the retries. A card answers whether or not its program runs, so time for which the link
// knows that the peer hasn't run doesn't count either.

// timeoutState is a requester's timer, and its account of the time since the last progress.
type timeoutState struct {
	timeouts    uint8         // how many timeouts in a row have probed
	interval    time.Duration // the length of the running timer
	stalled     time.Duration // the intervals that have run out
	silence     time.Duration // those that count against the retries
	probedAfter time.Duration // what stalled was at the last probe
	// mark is for Network.Lagging, and lagging its last answer. ignored counts the timeouts, up to
	// enoughIgnored, at which the peer had read all that was sent.
	mark    link.Mark
	lagging bool
	ignored uint8
}

const (
	minResendInterval   = time.Millisecond
	firstResendInterval = 10 * time.Millisecond // before any round trip is known, and for a FLUSH
	maxResendInterval   = 250 * time.Millisecond
	// minAckTimeout keeps a peer that merely lost its CPU from counting as dead. Cards have a floor too.
	minAckTimeout = 64 * time.Millisecond
	// askLinkAfter spares the link questions about every late ACK.
	askLinkAfter = minAckTimeout / 2
	// enoughIgnored is 2, since a peer may have been stopped between reading a request and answering it.
	enoughIgnored = 2
	// MaxFlushWait is how long a FLUSH may keep its responder busy.
	MaxFlushWait = 10 * time.Minute
	// oldestEvery is how often a timeout resends the oldest packet. The others resend the newest.
	oldestEvery = 4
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
	// A QP that will not resend early still has one early timeout, to give back its part of the
	// congestion window.
	flushing, resends := qp.sq.at(qp.sq.head).Op == verbs.OpFlush, !r.lossless && qp.attributes.Retries > 0
	switch {
	case r.mark != 0 && (r.lagging || qp.isOutOfRetries()):
		r.interval = min(max((r.stalled-r.silence)/4, firstResendInterval), maxResendInterval)
	case flushing || resends || r.bytesInFlight > 0:
		early, doublings := qp.path.rtt.timeout(), qp.path.rtt.doublings
		if flushing || !resends {
			early = max(early, firstResendInterval)
		}
		backedOff := min(early<<min(max(r.timeouts, doublings), 16), r.interval/4, maxResendInterval)
		r.interval = min(max(early, backedOff), r.interval)
	}
	qp.setDeadline(&r.deadline, qp.nic.now+r.interval)
}

func (qp *QP) requesterExpired() {
	r, q := &qp.req, &qp.sq
	switch {
	case r.paused:
		r.paused = false
		qp.wake()
		return
	case r.unacked == r.highest:
		return
	case r.blocked && r.lossless && q.next == q.head && r.next > r.unacked && ops[q.at(q.head).Op].class == carriesData:
		// The link has no room for the rest of the message, so the peer may owe no ACK yet.
		qp.lendWindow()
		return
	}
	justHeard := r.silence == 0
	qp.countSilence()
	if qp.isOutOfRetries() && !r.lagging && (r.mark == 0 || r.ignored == enoughIgnored) {
		qp.nic.Counters.Inc(stats.Timeouts)
		qp.failOldest(verbs.RetryExceeded, fmt.Errorf("QP %#x at %v did not answer for %v: check that it is alive and in RTR or RTS, and that each side has the other's GID, QP number, PSN and MTU",
			qp.route.QPN, qp.route.Addr, r.silence.Round(time.Millisecond)))
		return
	}
	qp.probe(justHeard)
}

// countSilence adds up intervals, which leaves out any time for which this process was itself stopped.
func (qp *QP) countSilence() {
	r := &qp.req
	r.stalled += r.interval
	hasAsked := r.mark != 0
	r.lagging = r.stalled >= askLinkAfter && qp.nic.Network.Lagging(&qp.route, &r.mark)
	if !r.lagging || !hasAsked {
		r.silence += r.interval
	}
	if !r.lagging && hasAsked {
		r.ignored = min(r.ignored+1, enoughIgnored)
	}
}

func (qp *QP) isOutOfRetries() bool {
	a, silence := &qp.attributes, qp.req.silence
	return a.Timeout != 0 && silence/(time.Duration(a.Retries)+1) >= qp.ackTimeout() && silence >= qp.nic.PeerTimeout
}

// probe has the peer show what it lacks, after a timeout. justHeard says that this is the first silent interval.
func (qp *QP) probe(justHeard bool) {
	n, r, p := qp.nic, &qp.req, qp.path
	flushing := qp.sq.at(qp.sq.head).Op == verbs.OpFlush
	isQuiet := !flushing && !r.lossless && p.heardAt <= n.now-r.interval
	// However the path's QPs share the probes, each tries as often as a card's would.
	isOverdue := flushing || r.stalled-r.probedAfter >= qp.ackTimeout()
	// While the path is still answering older packets, this QP's are in a queue behind them.
	isQueued := r.next == r.unacked && qp.queued || !isQuiet && p.answeredSentAt <= r.sentAt
	if isQueued && !isOverdue && !r.lossless {
		qp.startTimer()
		return
	}
	r.probing = true
	p.silent = p.silent || isQuiet
	if !r.lagging && (isOverdue || !r.lossless && (!isQuiet || p.takeProbe())) {
		n.Counters.Inc(stats.Timeouts)
		n.notify(func(o Observer) { o.Resending(qp, true) })
		if rewound := qp.resend(justHeard, isOverdue); rewound {
			return
		}
	}
	qp.lendWindow()
	qp.startTimer()
}

// resend picks what a timeout sends again.
func (qp *QP) resend(justHeard, isOverdue bool) (rewound bool) {
	r, oldest := &qp.req, qp.sq.at(qp.sq.head)
	r.probedAfter = r.stalled
	r.timeouts++
	if r.timeouts == 0 {
		r.timeouts = 16 * oldestEvery
	}
	resends, isOldestDue := qp.attributes.Retries > 0, r.timeouts%oldestEvery == 0
	switch flushing := oldest.Op == verbs.OpFlush; {
	case flushing && (justHeard || !resends || !isOldestDue):
		// The responder has probably deferred what follows the FLUSH, so that is not sent again.
		_ = qp.sendReadLikePacket(oldest, r.unacked) // If there is no room, the next timeout tries again.
	case !resends:
	case isOverdue || r.next == r.unacked || isOldestDue && r.stalled >= minAckTimeout:
		if qp.path.silent {
			qp.path.cwnd.restart()
		}
		qp.rewind()
		return true
	case isOldestDue && ops[oldest.Op].class == carriesData:
		// Other stacks send one NAK for a gap. If that was lost, they ignore all but the missing packet.
		qp.resendPacket(r.unacked)
	default:
		// This is TCP's tail loss probe (RFC 8985). A responder that has everything acknowledges it, and one
		// that doesn't sends a NAK. So an early timeout costs one packet, and not the window.
		qp.resendPacket(r.next - 1)
	}
	return false
}

// resendPacket sends one packet again, without going back.
func (qp *QP) resendPacket(psn extendedPSN) {
	r, q := &qp.req, &qp.sq
	next, index, behindRead := r.next, q.next, r.bytesBehindRead
	q.next = q.head
	for q.at(q.next).end <= psn {
		q.next++
	}
	entry, first := q.at(q.next), psn
	if entry.Op == verbs.OpRead {
		// A READ must ask again for all that it lacks. Once rxe has answered a repeat of only the end, it
		// ignores requests for what lies before that (duplicate_request).
		first = qp.chunkStart(entry, psn)
	}
	r.next = first
	r.timedTwice = r.timedTwice || first <= r.timedPSN && r.timedPSN <= psn
	// Whatever keeps the packet from leaving, a later timeout meets it again.
	if ops[entry.Op].class == carriesData {
		_ = qp.sendData(&turn{budget: 1, segment: qp.mtu}, entry)
	} else if qp.sendReadLikePacket(entry, first) == nil {
		qp.nic.Counters.Inc(stats.Retransmits)
	}
	r.next = next
	q.next = index
	r.bytesBehindRead = behindRead
}

// responderIsWorking takes a repeated ACK for the PSN before a FLUSH as word that its sync is
// still running.
func (qp *QP) responderIsWorking() {
	r := &qp.req
	if r.unacked < r.highest && qp.sq.at(qp.sq.head).Op == verbs.OpFlush && r.stalled < MaxFlushWait {
		r.silence = 0
		r.ignored = 0
	}
}
