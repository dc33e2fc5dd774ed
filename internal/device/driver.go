package device

import (
	"context"
	"time"
)

// Driver gives a shard its time and its threads: the real ones, or a simulator's.
type Driver interface {
	// Now returns the time since any fixed start. It is never 0.
	Now() time.Duration
	// Schedule is called at every Unlock, with the lock held: Step should run by the Deadline.
	Schedule()
	// Polled is called, with the lock held, when the application has polled from one time to another.
	Polled(from, to time.Duration)
	// HandOver is called, with the lock held, when the application is about to stop making steps.
	HandOver(now time.Duration)
	// Spin is how long a waiting goroutine should make steps itself before it blocks.
	Spin() time.Duration
	// Idle is called, without the lock, after a poll that found nothing; the polls before it have
	// found nothing for this long.
	Idle(since time.Duration)
	// Block waits, without the lock, until the sleeper is woken or the context ends.
	Block(ctx context.Context, s *Sleeper) error
	// Stop is called last, without the lock.
	Stop()
}
