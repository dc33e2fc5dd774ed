// Package bench measures package rdma between a client and a peer, and checks the data that moved.
// It starts no process and parses no flag.
//
// The client describes a run in the private data of a control connection, connects the run's QPs,
// warms up and measures. Then it tells the peer what it did, and the peer checks its memory.
package bench

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/rdma"
)

// Op is what is measured.
type Op uint8

// The operations.
const (
	Write  Op = iota
	Read      // READ
	Send      // SEND
	Atomic    // fetch-and-add
	Flush     // a WRITE and a persistent FLUSH of it
	Append    // a record of the durable log
)

var opNames = [...]string{Write: "write", Read: "read", Send: "send", Atomic: "atomic", Flush: "flush", Append: "append"}

func (o Op) String() string { return opNames[o] }

// Spec describes a run. Depth, Batch and QPs have defaults.
type Spec struct {
	Op      Op
	Size    int
	Latency bool
	// Depth is how many operations are outstanding on each QP, and Batch how many go in one Post, of
	// which only the last is signalled.
	Depth, Batch, QPs int
	Duration          time.Duration
}

const (
	maxSize        = 1 << 31
	maxQPs         = 1 << 14
	maxDepth       = 1 << 13
	maxOutstanding = 1 << 20
	maxDuration    = 24 * time.Hour
	wordSize       = 8
)

// Complete fills in the defaults, and refuses a run that makes no sense.
func (s *Spec) Complete() error {
	s.QPs = cmp.Or(s.QPs, 1)
	s.Batch = cmp.Or(s.Batch, 1)
	switch {
	case s.Size < 1 || s.Size > maxSize:
		return fmt.Errorf("--size must be from 1 B to %s", config.FormatSize(maxSize))
	case s.Op == Atomic && s.Size != wordSize:
		return errors.New("an atomic operation has 8 bytes")
	case s.Duration <= 0 || s.Duration > maxDuration:
		return errors.New("--duration must be above 0 and at most 24h, such as 5s")
	case s.QPs < 1 || s.QPs > maxQPs:
		return fmt.Errorf("--qps must be from 1 to %d", maxQPs)
	case s.Depth < 0 || s.Depth > maxDepth || s.Batch < 1 || s.Batch > maxDepth:
		return fmt.Errorf("--depth and --batch must be from 1 to %d", maxDepth)
	case s.Latency && max(s.Depth, s.Batch, s.QPs) > 1:
		return errors.New("--latency runs one operation at a time: leave out --depth, --batch and --qps")
	}
	if s.Depth == 0 {
		s.Depth = max(s.defaultDepth(), s.Batch)
	}
	switch {
	case s.Batch > s.Depth:
		return fmt.Errorf("--batch %d doesn't fit --depth %d: raise the depth", s.Batch, s.Depth)
	case s.Depth*s.QPs > maxOutstanding:
		return fmt.Errorf("--depth times --qps must be at most %d", maxOutstanding)
	}
	return nil
}

// defaultDepth keeps the link busy, without so much outstanding that the run ends late.
func (s *Spec) defaultDepth() int {
	if s.Latency || s.Op == Flush || s.Op == Append {
		return 1
	}
	return max(min(max(128, 4*s.Batch), maxDepth, 32<<20/(s.Size*s.QPs), 1<<16/s.QPs), 1)
}

// pingPong says that the peer answers each operation with one of its own.
func (s *Spec) pingPong() bool { return s.Latency && (s.Op == Write || s.Op == Send) }

// Small operations take turns among the cache lines of a page, as in perftest.
func (s *Spec) stride() int { return (s.Size + 63) &^ 63 }

func (s *Spec) slots() int {
	if s.Op == Send || s.Op == Atomic || s.pingPong() {
		return 1
	}
	return max(4096/s.stride(), 1)
}

// memorySize has room for the slots, and in a ping-pong for an outgoing message behind them.
func (s *Spec) memorySize() int {
	if s.pingPong() {
		return 2 * s.stride()
	}
	return s.slots() * s.stride()
}

func (s *Spec) queueSizes() rdma.QueueSizes {
	sizes := rdma.QueueSizes{SendDepth: s.Depth, ReceiveDepth: 1}
	switch {
	case s.pingPong():
		sizes = rdma.QueueSizes{SendDepth: pingDepth, ReceiveDepth: 4}
	case s.Op == Flush:
		sizes.SendDepth *= 2
	case s.Op == Send:
		// The peer reposts a receive after the sender has seen its SEND complete, so the peer needs more
		// receives than the sender's depth.
		sizes.ReceiveDepth = 4 * s.Depth
	}
	return sizes
}
