package transport

import (
	"math"
	"time"

	"github.com/softverbs/softverbs/internal/link"
)

// congestionWindow is how many bytes may be on their way to one destination, or from it for READs. Each
// packet counts as its payload and link.PacketOverhead.
//
// This is CUBIC (RFC 9438): slow start, and a multiplicative decrease at each congestion event. On a short
// path the window then grows by a fixed step each round trip, which soon gives senders equal shares. On a
// long one it follows a cubic curve, which returns to where the event came and lingers there.
//
// A round trip above a target is a congestion event too, as in Swift (Kumar and others, SIGCOMM 2020), so
// a deep queue doesn't fill. After a loss the step is small, since go-back-N pays for one lost packet with
// a whole window.
type congestionWindow struct {
	size, inFlight int64
	// used is the most that has been in flight since the last event.
	used int64
	// packet is the cost of the largest packet.
	packet int64
	// threshold is where slow start ends.
	threshold int64

	// Since the last event, elapsed seconds have been spent growing. The window is the larger of linear,
	// which gains step bytes each round trip, and peak + steepness × (elapsed − plateau)³ packets.
	elapsed, linear, step, peak, plateau float64

	// recovering counts down the bytes that were in flight at the last event: their signals are the same event.
	recovering int64
	// growing counts down those that were in flight when the window was last well used. Only their ACKs
	// show that it could be larger.
	growing int64
}

// signal is a kind of congestion event.
type signal uint8

const (
	lossSignal signal = iota
	// earlySignal is a long round trip or an ECN mark.
	earlySignal
)

const (
	initialPackets = 10
	minPackets     = 2
	// decrease is CUBIC's β.
	decrease = 0.7
	// steepness is CUBIC's C. It makes the curve four times as fast as the RFC's.
	steepness = 0.4 * 4 * 4 * 4
	// lossStep and earlyStep are in packets.
	lossStep, earlyStep = 0.25, 1
	// burst is what one system call moves with segmentation offload.
	burst = 15 * (4096 + link.PacketOverhead)
)

func newCongestionWindow(packet int64) congestionWindow {
	return congestionWindow{size: initialPackets * packet, packet: packet, threshold: math.MaxInt64}
}

func (w *congestionWindow) inSlowStart() bool { return w.size < w.threshold }

func (w *congestionWindow) isLeast() bool { return w.size <= minPackets*w.packet }

func (w *congestionWindow) sent(cost int64) {
	w.inFlight += cost
	w.used = max(w.used, w.inFlight)
	if 2*w.inFlight >= w.size {
		w.growing = w.inFlight
	}
}

func (w *congestionWindow) release(cost int64) {
	w.inFlight -= cost
	w.recovering = max(w.recovering-cost, 0)
	w.growing = max(w.growing-cost, 0)
}

// grow is called for acknowledged bytes, before they are released.
func (w *congestionWindow) grow(cost, most int64, rtt time.Duration) {
	switch {
	case w.growing == 0 || w.recovering > 0 || w.size >= most:
	case w.inSlowStart():
		w.size = min(w.size+cost, w.threshold)
	default:
		rounds := float64(cost) / float64(w.size)
		w.linear += rounds * w.step
		w.elapsed += rounds * rtt.Seconds()
		past := w.elapsed - w.plateau
		curve := w.peak + steepness*past*past*past*float64(w.packet)
		w.size = min(max(int64(max(curve, w.linear)), w.size), w.size+cost/2)
	}
	w.size = min(w.size, most)
}

// backOff answers a congestion event. It leaves a window that is above least no smaller than that.
func (w *congestionWindow) backOff(cause signal, least int64) {
	if w.recovering > 0 {
		return
	}
	w.recovering = w.inFlight
	w.peak = float64(min(w.size, max(w.used, w.size/2)))
	w.used = 0
	size := w.peak * decrease
	if w.threshold == math.MaxInt64 {
		size *= decrease // The window has doubled while the signal travelled.
	}
	w.size = max(int64(size), min(least, w.size), minPackets*w.packet)
	w.threshold = w.size
	w.linear = float64(w.size)
	w.step = lossStep * float64(w.packet)
	if cause == earlySignal {
		// The queue still has bytes in it, so there is no hurry to return, and all senders grow alike.
		w.step = earlyStep * float64(w.packet)
		w.peak = w.linear
	}
	w.elapsed = 0
	w.plateau = math.Cbrt(max(w.peak-w.linear, 0) / float64(w.packet) / steepness)
}

// restart answers a silence, after which nothing is known of the path.
func (w *congestionWindow) restart() {
	if !w.inSlowStart() || w.size > initialPackets*w.packet {
		w.backOff(earlySignal, 0)
		w.size = min(w.size, initialPackets*w.packet)
	}
}
