package transport

import "github.com/softverbs/softverbs/internal/link"

// congestionWindow is the one budget that all of a NIC's reliable traffic shares: the bytes on their way to
// a receive buffer, the peer's or, for READs, this one's. It halves on loss and on congestion
// notifications, and grows back steadily.
type congestionWindow struct {
	limit    int64 // what the receive buffer holds
	size     int64
	inFlight int64
	// recovering counts down the bytes that were in flight at the last back-off: their losses
	// are the same event.
	recovering int64
}

const (
	// A congestion window below limit/floorShare would cost more in idle time than it saves in resent packets.
	floorShare = 5
	// growthShare makes size grow by limit/growthShare each time that size bytes are acknowledged.
	growthShare = 32
	// burst is what one system call moves with segmentation offload.
	burst = 15 * (4096 + link.PacketOverhead)
)

func newCongestionWindow(limit int) congestionWindow {
	return congestionWindow{limit: int64(limit), size: int64(limit)}
}

// room returns how much may be sent now. It comes in whole batches.
func (w *congestionWindow) room() int64 {
	batch := w.batch()
	return max(w.size-w.inFlight, 0) / batch * batch
}

func (w *congestionWindow) batch() int64 { return max(min(burst, w.size/2), 1) }

// stride is how much is sent for each ACK, and asked for in each READ.
func (w *congestionWindow) stride() int64 { return max(w.size/4/burst, 1) * w.batch() }

func (w *congestionWindow) release(cost int64) {
	w.inFlight -= cost
	w.recovering = max(w.recovering-cost, 0)
}

func (w *congestionWindow) acknowledged(cost int64) {
	w.release(cost)
	if w.size < w.limit {
		w.size = min(w.size+max(cost*(w.limit/growthShare)/w.size, 1), w.limit)
	}
}

func (w *congestionWindow) backOff() {
	if w.recovering == 0 {
		w.size = max(w.size/2, w.limit/floorShare)
		w.recovering = w.inFlight
	}
}
