package transport

import "time"

// roundTrip is what is known of a path's delay.
type roundTrip struct {
	// smoothed and variation are those of RFC 6298. They are 0 before the first sample.
	smoothed, variation time.Duration
	// doublings counts the timeouts of a silent path since the last sample. Each doubles the timeout until
	// the next, as in Karn's algorithm.
	doublings uint8

	// least is the shortest sample, and jitter the usual difference between two.
	least, jitter, latest time.Duration
	// base is how much of the round trip is taken not to be a queue. A sender that comes to a busy LAN can't
	// measure that, and a guess would give it another target than the rest. So base is 0 until the path has
	// shown itself to be long.
	base time.Duration

	// The delay is judged at most once a round trip: by a packet that was sent after judgeAfter.
	judgeAfter time.Duration
	verdict    verdict
	holdUntil  time.Duration
}

// verdict is how the delay was last judged.
type verdict uint8

const (
	short verdict = iota
	suspect
	// draining keeps the window from growing until the delay is short again.
	draining
)

const (
	// minDelayTarget is far above a LAN's round trip, so that all its senders have the same target.
	minDelayTarget = 5 * time.Millisecond
	// longPath is a round trip that no queue at that target explains.
	longPath     = 4 * minDelayTarget
	maxDoublings = 8
)

func (r *roundTrip) add(sample time.Duration) {
	r.doublings = 0
	if r.smoothed == 0 {
		*r = roundTrip{smoothed: sample, variation: sample / 2, least: sample, latest: sample}
		if sample >= longPath {
			r.base = sample
		}
		return
	}
	r.variation += ((sample - r.smoothed).Abs() - r.variation) / 4
	r.smoothed += (sample - r.smoothed) / 8
	r.jitter += ((sample - r.latest).Abs() - r.jitter) / 8
	r.latest = sample
	r.least = min(r.least, sample)
	r.base = min(r.base, sample)
}

// timeout is RFC 6298's RTO, with a floor that suits a LAN.
func (r *roundTrip) timeout() time.Duration {
	if r.smoothed == 0 {
		return firstResendInterval
	}
	return max(r.smoothed+max(4*r.variation, r.smoothed/4), minResendInterval)
}

// empty is the round trip with no queue, as far as that is known.
func (r *roundTrip) empty() time.Duration { return max(r.base, r.least) }

// target is the longest round trip that is no sign of congestion. Slow start makes its own jitter.
func (r *roundTrip) target(inSlowStart bool) time.Duration {
	target := max(minDelayTarget, r.base+r.base/4)
	if inSlowStart {
		return max(minDelayTarget, r.base+r.base/8)
	}
	if r.jitter > minDelayTarget/8 {
		target = max(target, r.empty()+4*r.jitter)
	}
	return target
}
