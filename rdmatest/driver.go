package rdmatest

import (
	"context"
	"time"

	"github.com/softverbs/softverbs/internal/device"
)

// driver runs a device in virtual time.
type driver struct {
	host      *Host
	scheduler *scheduler
	device    *device.Shard
	next      time.Duration // of the earliest step that is scheduled
}

const (
	// wakeTime passes between a packet's arrival and its handling, so that packets come in batches.
	wakeTime = 2 * time.Microsecond
	// An empty poll takes longer the longer nothing has happened, so that busy loops get somewhere.
	minPollTime, maxPollTime = time.Microsecond, time.Millisecond
)

func (d *driver) Now() time.Duration   { return d.scheduler.now }
func (*driver) Polled(time.Duration)   {}
func (*driver) HandOver(time.Duration) {}
func (*driver) Spin() time.Duration    { return 0 }
func (*driver) Stop()                  {}

func (d *driver) Schedule() { d.stepBy(d.device.Deadline()) }

func (d *driver) stepBy(at time.Duration) {
	at = max(at, d.Now()+1)
	if at >= d.next || d.host.crashed {
		return
	}
	d.next = at
	d.scheduler.At(at, func() {
		if d.next != at || d.host.crashed {
			return
		}
		d.next = device.Never
		d.device.Lock()
		defer d.device.Unlock()
		d.device.Step()
	})
}

func (d *driver) Idle(since time.Duration) {
	d.scheduler.sleep(min(max(since/8, minPollTime), maxPollTime))
}

func (d *driver) Block(ctx context.Context, s *device.Sleeper) error {
	d.scheduler.wait(func() bool { return len(s.Woken) > 0 || ctx.Err() != nil })
	if len(s.Woken) > 0 {
		return nil
	}
	return context.Cause(ctx)
}
