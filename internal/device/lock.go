package device

import (
	"structs"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
)

// A shard's lock has two halves. Goroutines queue for a mutex, and the one that has it then takes a word
// that the preloaded library's fast path takes too. C only ever tries for that word, and calls the engine
// if it is taken, so C never waits for a goroutine that has been preempted.

// sharedShard is struct sv_shard in preload/shim/shared.h.
type sharedShard struct {
	_    structs.HostLayout
	gate atomic.Uint32
	// mayPost says that Go will come in time to start a timer. mayPoll says that it has nothing to do
	// for now but read the rings.
	mayPost, mayPoll bool
	// worked says that C has moved a packet since lastWork. The counts are C's own.
	worked            bool
	polls, emptyPolls uint32

	lastStep, lastWork time.Duration
	// clockStart is CLOCK_MONOTONIC at time 0.
	clockStart time.Duration
	// pollCount is the progress thread's.
	pollCount *atomic.Uint64
	// nic is nil unless the shard has a fast path.
	nic, readers unsafe.Pointer
}

// Share gives a real shard a fast path, and returns its struct sv_shard. It returns nil if the link has no
// rings, or the user has turned that path off. It needs the lock.
func (s *Shard) Share() unsafe.Pointer {
	if s.nic == nil {
		s.rings = link.Lend(s.link)
		if s.rings == nil || s.noFastPath {
			return nil
		}
		var monotonic unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic) // Every Linux has this clock.
		s.clockStart = time.Duration(monotonic.Nano()) - s.driver.Now()
		s.pollCount = &s.driver.(*progressThread).polls
		s.gate.Store(1)
		s.readers = s.rings.Readers()
		s.nic = s.NIC.Share()
	}
	return unsafe.Pointer(&s.sharedShard)
}

func (s *Shard) acquire() {
	s.mu.Lock()
	if s.nic != nil {
		s.takeFromFastPath()
	}
}

func (s *Shard) tryAcquire() bool {
	if !s.mu.TryLock() {
		return false
	}
	if s.nic != nil {
		s.takeFromFastPath()
	}
	return true
}

func (s *Shard) release() {
	if s.nic != nil {
		s.giveToFastPath()
	}
	s.mu.Unlock()
}

func (s *Shard) takeFromFastPath() {
	for tries := 0; s.gate.Load() != 0 || !s.gate.CompareAndSwap(0, 1); tries++ {
		waitForHolder(tries)
	}
	if !s.NIC.WasUsed() {
		return
	}
	s.readClock()
	s.NIC.CatchUp(s.rings, s.link.Flush)
	if s.worked {
		s.worked = false
		s.lastWork = s.now
	}
}

// waitForHolder spins at first, since C holds the lock for well under a microsecond unless it loses its CPU.
func waitForHolder(tries int) {
	const spins, yields = 2000, 50
	switch {
	case tries < spins:
	case tries < spins+yields:
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	default:
		time.Sleep(pollGap)
	}
}

func (s *Shard) giveToFastPath() {
	t := s.driver.(*progressThread)
	rings := link.Lend(s.link)
	s.NIC.Publish(rings)
	isOpen := rings != nil && !s.closed
	s.mayPost = isOpen && (t.state != watching || t.sleepUntil <= s.now+lookInterval)
	isPolledBusily := t.state == standingBy && s.now-s.lastWork < yieldAfter
	s.mayPoll = isOpen && isPolledBusily && rings.IsQuiet() && !s.NIC.WaitsForRoom() && s.Deadline() > s.now+ackDelay
	s.gate.Store(0)
}
