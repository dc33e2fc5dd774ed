package rdmatest

import (
	"context"
	"sync"
	"time"

	"github.com/softverbs/softverbs/internal/device"
)

// driver runs a device in virtual time.
type driver struct {
	scheduler scheduler
	device    *device.Shard
	// halted is set by a serialScheduler alone, when the host crashes.
	halted bool

	// mu guards next, which is the time of the earliest step that is scheduled. It is taken after the network's lock.
	mu   sync.Mutex
	next time.Duration
}

const (
	// wakeTime passes between a packet's arrival and its handling, so that packets come in batches.
	wakeTime = 2 * time.Microsecond
	// An empty poll takes longer the longer nothing has happened, so that busy loops get somewhere.
	minPollTime, maxPollTime = time.Microsecond, time.Millisecond
)

func (d *driver) Now() time.Duration      { return d.scheduler.Now() }
func (*driver) Polled(_, _ time.Duration) {}
func (*driver) HandOver(time.Duration)    {}
func (*driver) Spin() time.Duration       { return 0 }
func (*driver) Stop()                     {}

func (d *driver) Schedule() { d.stepBy(d.device.Deadline()) }

func (d *driver) stepBy(at time.Duration) {
	at = max(at, d.Now()+1)
	d.mu.Lock()
	defer d.mu.Unlock()
	if at >= d.next || d.halted {
		return
	}
	d.next = at
	d.scheduler.At(at, func() {
		if d.takeStep(at) {
			d.device.Lock()
			defer d.device.Unlock()
			d.device.Step()
		}
	})
}

// takeStep says whether the step for a time is still wanted.
func (d *driver) takeStep(at time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.next != at || d.halted {
		return false
	}
	d.next = device.Never
	return true
}

func (d *driver) Idle(since time.Duration) {
	d.scheduler.sleep(min(max(since/8, minPollTime), maxPollTime))
}

func (d *driver) Block(ctx context.Context, s *device.Sleeper) error {
	return d.scheduler.block(ctx, s)
}
