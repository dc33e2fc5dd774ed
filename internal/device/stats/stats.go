// Package stats holds a device's counters.
package stats

import "sync/atomic"

// Counter names one count.
type Counter int

// The counters. Their names, below, appear in JSON and metrics and never change.
const (
	PacketsSent Counter = iota
	PacketsReceived
	BytesSent
	BytesReceived
	SharedMemoryPacketsSent
	FastPathPacketsSent
	SendErrors
	DroppedMalformed
	DroppedICRC
	DroppedForeign
	DroppedOverflow
	DroppedNoReceive
	DroppedInjected
	DroppedNotAllowed
	Duplicates
	OutOfSequence
	Retransmits
	Timeouts
	NaksSent
	NaksReceived
	RNRSent
	RNRReceived
	CNPsSent
	CNPsReceived
	ErrorCompletions
	FlushedCompletions
	Syncs
	SyncErrors
	CMSent
	CMReceived
	CMRetries
	CMRefused
	OffloadedReads
	OffloadedWrites
	OffloadedFlushes
	count
)

var names = [count]string{
	PacketsSent: "packets_sent", PacketsReceived: "packets_received",
	BytesSent: "bytes_sent", BytesReceived: "bytes_received",
	SharedMemoryPacketsSent: "shm_packets_sent", FastPathPacketsSent: "fast_path_packets_sent", SendErrors: "send_errors",
	DroppedMalformed: "dropped_malformed", DroppedICRC: "dropped_icrc", DroppedForeign: "dropped_foreign",
	DroppedOverflow: "dropped_overflow", DroppedNoReceive: "dropped_no_receive", DroppedInjected: "dropped_injected",
	DroppedNotAllowed: "dropped_not_allowed",
	Duplicates:        "duplicates", OutOfSequence: "out_of_sequence", Retransmits: "retransmits", Timeouts: "timeouts",
	NaksSent: "naks_sent", NaksReceived: "naks_received", RNRSent: "rnr_sent", RNRReceived: "rnr_received",
	CNPsSent: "cnps_sent", CNPsReceived: "cnps_received", ErrorCompletions: "error_completions",
	FlushedCompletions: "flushed_completions", Syncs: "syncs", SyncErrors: "sync_errors",
	CMSent: "cm_sent", CMReceived: "cm_received", CMRetries: "cm_retries", CMRefused: "cm_refused",
	OffloadedReads: "offloaded_reads", OffloadedWrites: "offloaded_writes", OffloadedFlushes: "offloaded_flushes",
}

// Counters is one of each count. Any goroutine may use it.
type Counters [count]atomic.Uint64

// Inc adds one to a count.
func (c *Counters) Inc(counter Counter) { c[counter].Add(1) }

// Add adds n to a count.
func (c *Counters) Add(counter Counter, n int) { c[counter].Add(uint64(n)) }

// Get returns a count.
func (c *Counters) Get(counter Counter) uint64 { return c[counter].Load() }

// Snapshot returns every count by name.
func (c *Counters) Snapshot() map[string]uint64 {
	snapshot := make(map[string]uint64, count)
	for counter, name := range names {
		snapshot[name] = c[counter].Load()
	}
	return snapshot
}
