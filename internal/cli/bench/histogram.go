package bench

import (
	"math/bits"
	"time"
)

// histogram counts times in buckets less than 1% wide, so that recording one allocates nothing.
type histogram struct {
	buckets [64 << precision]uint64
	count   uint64
}

const precision = 7

func (h *histogram) add(d time.Duration) {
	ns := uint64(max(d, 0))
	shift := max(bits.Len64(ns)-precision-1, 0)
	h.buckets[uint64(shift)<<precision+ns>>shift]++
	h.count++
}

// microseconds returns the time that this share of the samples doesn't exceed.
func (h *histogram) microseconds(share float64) float64 {
	var seen uint64
	for i, count := range h.buckets {
		seen += count
		if count > 0 && float64(seen) >= share*float64(h.count) {
			shift := max(i>>precision-1, 0)
			lowest := (i - shift<<precision) << shift
			return float64(lowest+1<<shift/2) / 1e3
		}
	}
	return 0
}
