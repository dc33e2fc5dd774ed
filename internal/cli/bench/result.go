package bench

import (
	"fmt"
	"maps"
	"runtime"
	"time"

	"github.com/softverbs/softverbs/internal/device/config"
)

// Result is what a run measured.
type Result struct {
	Op         string  `json:"op"`
	Size       int     `json:"size"`
	Latency    bool    `json:"latency"`
	Depth      int     `json:"depth"`
	Batch      int     `json:"batch"`
	QPs        int     `json:"qps"`
	Operations uint64  `json:"ops"`
	Seconds    float64 `json:"seconds"`
	Gbit       float64 `json:"gbit_per_s"`
	Rate       float64 `json:"ops_per_s"`
	P50        float64 `json:"p50_us"`
	P99        float64 `json:"p99_us"`
	// Allocations are those of the client's whole process.
	Allocations float64 `json:"allocs_per_op"`
	// For Append, these are the times of a local write and fdatasync done twice.
	LocalP50 float64 `json:"local_p50_us,omitempty"`
	LocalP99 float64 `json:"local_p99_us,omitempty"`
	// Counters holds those of the client's device that are not 0.
	Counters map[string]uint64 `json:"counters"`
}

func (r Result) String() string {
	text := fmt.Sprintf("%s %s: %.3f Gb/s, %.0f ops/s, p50 %.2f µs, p99 %.2f µs, %.2f allocs/op (%d operations in %.2f s, data checked)",
		r.Op, config.FormatSize(int64(r.Size)), r.Gbit, r.Rate, r.P50, r.P99, r.Allocations, r.Operations, r.Seconds)
	if r.LocalP50 > 0 {
		text += fmt.Sprintf("\nlocal write and fdatasync, twice: p50 %.2f µs, p99 %.2f µs; an append takes %.2f times that", r.LocalP50, r.LocalP99, r.P50/r.LocalP50)
	}
	return text
}

func (s *Spec) result(operations uint64, took time.Duration, times *histogram, allocations uint64, counters map[string]uint64) Result {
	maps.DeleteFunc(counters, func(_ string, count uint64) bool { return count == 0 })
	rate := float64(operations) / took.Seconds()
	return Result{
		Op: s.Op.String(), Size: s.Size, Latency: s.Latency, Depth: s.Depth, Batch: s.Batch, QPs: s.QPs,
		Operations: operations, Seconds: took.Seconds(), Gbit: rate * float64(s.Size) * 8 / 1e9, Rate: rate,
		P50: times.microseconds(0.5), P99: times.microseconds(0.99),
		Allocations: float64(allocations) / float64(operations), Counters: counters,
	}
}

func allocations() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}
