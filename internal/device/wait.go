package device

import (
	"context"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/transport"
)

// Signal is something that goroutines wait for, under the device's lock.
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
//	for w := d.Waiter(ctx, signal); !condition; {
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
func (d *Shard) Waiter(ctx context.Context, signal *Signal) Waiter {
	return Waiter{d, ctx, signal, d.now + d.driver.Spin()}
}

// SlowWaiter returns a waiter that blocks at once.
func (d *Shard) SlowWaiter(ctx context.Context, signal *Signal) Waiter {
	return Waiter{d, ctx, signal, 0}
}

// Wait returns when the condition is worth testing again, or with the context's error.
func (w *Waiter) Wait() error {
	d := w.shard
	switch {
	case d.closed:
		return ErrClosed
	case w.ctx.Err() != nil:
		return context.Cause(w.ctx)
	case d.now >= w.spinUntil || d.spinning:
		return d.block(w.ctx, w.signal)
	}
	// One spinner serves all who wait on this device.
	d.spinning = true
	d.Unlock()
	d.Lock()
	d.spinning = false
	d.driver.Polled(d.now)
	if d.Step() {
		d.readClock()
		w.spinUntil = d.now + d.driver.Spin()
	}
	return nil
}

func (d *Shard) block(ctx context.Context, signal *Signal) error {
	sleeper := d.sleepers.get()
	sleeper.shard = d
	signal.sleepers = append(signal.sleepers, sleeper)
	d.awaited[signal] = struct{}{}
	if !d.spinning {
		d.driver.HandOver(d.now)
	}
	d.Unlock()
	// A simulator ends a goroutine by unwinding it from Block, and its callers expect the lock.
	defer d.wakeUp(signal, sleeper)
	return d.driver.Block(ctx, sleeper)
}

func (d *Shard) wakeUp(signal *Signal, sleeper *Sleeper) {
	d.Lock()
	if i := slices.Index(signal.sleepers, sleeper); i >= 0 {
		signal.sleepers = slices.Delete(signal.sleepers, i, i+1)
	}
	if len(signal.sleepers) == 0 {
		delete(d.awaited, signal)
	}
	select {
	case <-sleeper.Woken:
	default:
	}
	d.sleepers = append(d.sleepers, sleeper)
}

// BeginPoll makes one step of progress on the caller's thread, unless cq has completions already.
// If it returns true, cq has completions or an error, and the caller must UnlockQuietly.
func (d *Shard) BeginPoll(cq *transport.CQ) bool {
	if cq.Len() > 0 {
		// A loop whose requests complete at once would otherwise never read the link.
		if d.Lock(); d.now-d.lastStep > pollGap/2 {
			d.Step()
		}
		d.driver.Polled(d.now)
		return true
	}
	if !d.mu.TryLock() {
		d.driver.Idle(Never) // another thread is making the progress, and may need this CPU
		return false
	}
	d.readClock()
	d.driver.Polled(d.now)
	d.Step()
	if cq.Len() > 0 || cq.Err() != nil || d.closed {
		return true
	}
	idle := d.now - d.lastWork
	d.UnlockQuietly()
	d.driver.Idle(idle)
	return false
}

// Expect makes steps on the caller's thread until something has arrived, for as long as a Waiter
// would spin. It takes the lock itself.
func (d *Shard) Expect(arrived func() bool) {
	d.Lock()
	defer d.Unlock()
	for start := d.now; !arrived(); d.Step() {
		waited := d.now - start
		if waited >= d.driver.Spin() {
			return
		}
		d.UnlockQuietly()
		d.driver.Idle(waited)
		d.Lock()
		d.driver.Polled(d.now)
	}
}

// Arm asks for the queue's next notification. The application will now sleep, not poll.
func (d *Shard) Arm(cq *transport.CQ, solicitedOnly bool) {
	cq.Arm(solicitedOnly)
	d.HandOver()
}

// HandOver says that the application is about to sleep.
func (d *Shard) HandOver() { d.driver.HandOver(d.now) }
