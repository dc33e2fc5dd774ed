package device

import (
	"context"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/transport"
)

// Signal is something that goroutines wait for, under a shard's lock.
type Signal struct{ sleepers []*Sleeper }

// Broadcast wakes everyone who waits.
func (s *Signal) Broadcast() {
	for _, sleeper := range s.sleepers {
		sleeper.Woken <- struct{}{}
		sleeper.shard.readied = true
	}
	s.sleepers = s.sleepers[:0]
}

// Sleeper is one blocked goroutine.
type Sleeper struct {
	// Woken gets one value when the goroutine should run.
	Woken chan struct{}

	shard *Shard
}

type sleeperPool []*Sleeper

func (p *sleeperPool) get() *Sleeper {
	last := len(*p) - 1
	if last < 0 {
		return &Sleeper{Woken: make(chan struct{}, 1)}
	}
	sleeper := (*p)[last]
	*p = (*p)[:last]
	return sleeper
}

// Waiter waits for a condition that only progress can bring about:
//
//	for w := s.Waiter(ctx, signal); !condition; {
//		if err := w.Wait(); err != nil { … }
//	}
//
// The lock is held throughout, except inside Wait.
type Waiter struct {
	shard     *Shard
	ctx       context.Context
	signal    *Signal
	spinUntil time.Duration
}

// Waiter returns a waiter for something that takes about a round trip, so it spins at first.
func (s *Shard) Waiter(ctx context.Context, signal *Signal) Waiter {
	return Waiter{s, ctx, signal, s.now + s.driver.Spin()}
}

// SlowWaiter returns a waiter that blocks at once.
func (s *Shard) SlowWaiter(ctx context.Context, signal *Signal) Waiter {
	return Waiter{s, ctx, signal, 0}
}

// Wait returns when the condition is worth testing again, or with the context's error.
func (w *Waiter) Wait() error {
	s := w.shard
	switch {
	case s.closed:
		return ErrClosed
	case w.ctx.Err() != nil:
		return context.Cause(w.ctx)
	case s.now >= w.spinUntil || s.spinning:
		return s.block(w.ctx, w.signal)
	}
	// One spinner serves all who wait on this shard.
	s.spinning = true
	s.Unlock()
	s.Lock()
	s.spinning = false
	if s.poll() {
		s.readClock()
		w.spinUntil = s.now + s.driver.Spin()
	}
	return nil
}

func (s *Shard) block(ctx context.Context, signal *Signal) error {
	sleeper := s.sleepers.get()
	sleeper.shard = s
	signal.sleepers = append(signal.sleepers, sleeper)
	s.awaited[signal] = struct{}{}
	if !s.spinning {
		s.driver.HandOver(s.now)
	}
	s.Unlock()
	// A simulator ends a goroutine by unwinding it from Block, and its callers expect the lock.
	defer s.wakeUp(signal, sleeper)
	return s.driver.Block(ctx, sleeper)
}

func (s *Shard) wakeUp(signal *Signal, sleeper *Sleeper) {
	s.Lock()
	if i := slices.Index(signal.sleepers, sleeper); i >= 0 {
		signal.sleepers = slices.Delete(signal.sleepers, i, i+1)
	}
	if len(signal.sleepers) == 0 {
		delete(s.awaited, signal)
	}
	select {
	case <-sleeper.Woken:
	default:
	}
	s.sleepers = append(s.sleepers, sleeper)
}

// poll is Step on a thread of the program. A step that moves bulk outlasts pollGap. Its end is noted, or
// the progress thread would take the program to have stopped polling, and compete with it for the shard.
func (s *Shard) poll() (worked bool) {
	const bulkBytes = 32 << 10
	began, movedBefore := s.now, s.bytesMoved()
	worked = s.Step()
	if s.bytesMoved()-movedBefore >= bulkBytes {
		s.readClock()
		s.lastWork = s.now
	}
	s.driver.Polled(began, s.now)
	return worked
}

func (s *Shard) bytesMoved() uint64 {
	return s.Counters.Get(stats.BytesSent) + s.Counters.Get(stats.BytesReceived)
}

// BeginPoll makes one step of progress on the caller's thread, unless cq has completions already.
// If it returns true, cq has completions or an error, and the caller must UnlockQuietly.
func (s *Shard) BeginPoll(cq *transport.CQ) bool {
	if cq.Len() > 0 {
		// A loop whose requests complete at once would otherwise never read the link.
		s.Lock()
		if s.now-s.lastStep > pollGap/2 && !cq.Draining {
			s.poll()
		} else {
			s.driver.Polled(s.now, s.now)
		}
		return true
	}
	if !s.tryAcquire() {
		s.driver.Idle(Never) // another thread is making the progress, and may need this CPU
		return false
	}
	s.readClock()
	idle := time.Duration(0)
	if cq.Draining {
		cq.Draining = false
		s.driver.Polled(s.now, s.now)
	} else {
		s.poll()
		idle = s.now - s.lastWork
	}
	if cq.Len() > 0 || cq.Err() != nil || s.closed {
		return true
	}
	s.UnlockQuietly()
	s.driver.Idle(idle)
	return false
}

// Expect makes steps on the caller's thread until something has arrived, for as long as a Waiter
// would spin. It takes the lock itself.
func (s *Shard) Expect(arrived func() bool) {
	s.Lock()
	defer s.Unlock()
	for start := s.now; !arrived(); s.poll() {
		waited := s.now - start
		if waited >= s.driver.Spin() {
			return
		}
		s.UnlockQuietly()
		s.driver.Idle(waited)
		s.Lock()
	}
}

// Arm asks for the queue's next notification. The application will now sleep, not poll.
func (s *Shard) Arm(cq *transport.CQ, solicitedOnly bool) {
	cq.Arm(solicitedOnly)
	t, isReal := s.driver.(*progressThread)
	if !isReal || !t.isAttended(s.now) {
		s.HandOver()
		return
	}
	// An event loop is working through its events. Its next wait will read all that has come in one
	// step, so the polls that empty this queue make none.
	cq.Draining = true
	t.attendedUntil.Store(max(t.attendedUntil.Load(), int64(s.now+lookInterval)))
}

// HandOver says that the application is about to sleep.
func (s *Shard) HandOver() { s.driver.HandOver(s.now) }
