package rdmatest

import (
	"container/heap"
	"context"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/link"
)

// RunConcurrent is [Run] for code that has goroutines, channels and timers of its own, such as package
// nvmf. It calls body in a bubble of package synctest, where package time tells the virtual time.
//
// The seed decides what the network does, but Go's scheduler orders the goroutines that wake at one
// moment, so a replay need not be exact. Time stands still while a goroutine waits for a mutex or a
// system call. All goroutines must end once body has returned and the devices have closed. Call
// NewHost, Rand and Host.PowerCut on one goroutine at a time, and leave synctest.Wait to the fabric.
func RunConcurrent(t *testing.T, options Options, body func(*testing.T, *Fabric)) {
	t.Helper()
	seed := chooseSeed(t, options.Seed)
	synctest.Test(t, func(t *testing.T) {
		s := &concurrentScheduler{epoch: time.Now(), added: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
		f := newFabric(t, seed, options, s)
		hung := time.AfterFunc(options.timeLimit(), func() {
			t.Errorf("rdmatest: still waiting after the time limit of %v", options.timeLimit())
			f.closeDevices()
		})
		go s.run(f.checker.tickIfDue)
		// This runs after the test's own cleanups, which may need the network.
		t.Cleanup(func() {
			f.checker.finish(!hung.Stop())
			if t.Failed() {
				f.logSeed(seed)
			}
			f.closeDevices()
			close(s.stop)
			<-s.stopped
		})
		body(t, f)
	})
}

func (f *Fabric) closeDevices() {
	var closing sync.WaitGroup
	for _, h := range f.allHosts() {
		closing.Go(func() { _ = h.device.Close() }) // The test is over, whatever is left open.
	}
	closing.Wait()
}

// concurrentScheduler runs each event when all of a bubble's other goroutines wait.
type concurrentScheduler struct {
	epoch                time.Time
	added, stop, stopped chan struct{}
	// networkLock guards the network. It is taken after a shard's lock, and before mu.
	networkLock sync.Mutex

	// mu guards the fields below it.
	mu      sync.Mutex
	events  eventHeap
	made    uint64
	between func(tasksRan bool)
}

func (s *concurrentScheduler) Now() time.Duration    { return start + time.Since(s.epoch) }
func (s *concurrentScheduler) sleep(d time.Duration) { time.Sleep(d) }
func (s *concurrentScheduler) network() sync.Locker  { return &s.networkLock }

func (s *concurrentScheduler) At(at time.Duration, f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.made++
	heap.Push(&s.events, event{max(at, s.Now()), s.made, f})
	if len(s.added) == 0 {
		s.added <- struct{}{}
	}
}

func (s *concurrentScheduler) start(_ *Host, body func()) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		body()
	}()
	return func() { <-done }
}

func (s *concurrentScheduler) block(ctx context.Context, sleeper *device.Sleeper) error {
	select {
	case <-sleeper.Woken:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// crash can't end goroutines, so it closes the device beneath them.
func (s *concurrentScheduler) crash(h *Host) {
	go func() { _ = h.device.Close() }() // Its disconnects take time, and reach nobody.
}

func (s *concurrentScheduler) swapBetween(between func(bool)) (old func(bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old = s.between
	s.between = between
	return old
}

func (s *concurrentScheduler) run(whenQuiet func()) {
	defer close(s.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		synctest.Wait()
		whenQuiet()
		due, wait, between := s.next()
		if between != nil {
			between(true)
		}
		if due != nil {
			due()
			continue
		}
		timer.Reset(wait)
		select {
		case <-s.stop:
			return
		case <-s.added:
		case <-timer.C:
		}
	}
}

// next takes an event that is due, or else says how long it is until one.
func (s *concurrentScheduler) next() (due func(), wait time.Duration, between func(bool)) {
	const longestWait = 24 * time.Hour
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case len(s.events) == 0:
		return nil, longestWait, s.between
	case s.events[0].at > s.Now():
		return nil, s.events[0].at - s.Now(), s.between
	}
	return heap.Pop(&s.events).(event).run, 0, s.between
}

// networkClock runs the network's events with its lock.
type networkClock struct{ scheduler }

func (c networkClock) At(at time.Duration, f func()) {
	c.scheduler.At(at, func() {
		c.network().Lock()
		defer c.network().Unlock()
		f()
	})
}

// lockedLink makes the calls that touch the network with its lock.
type lockedLink struct {
	link.Link
	lock sync.Locker
}

func (l lockedLink) Send(to *link.Route, header []byte, payload [][]byte) error {
	l.lock.Lock()
	defer l.lock.Unlock()
	return l.Link.Send(to, header, payload)
}

func (l lockedLink) Receive(r link.Receiver) int {
	l.lock.Lock()
	defer l.lock.Unlock()
	return l.Link.Receive(unlockedReceiver{r, l.lock})
}

func (l lockedLink) Join(group netip.Addr) error {
	l.lock.Lock()
	defer l.lock.Unlock()
	return l.Link.Join(group)
}

func (l lockedLink) Leave(group netip.Addr) {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.Link.Leave(group)
}

func (l lockedLink) Close() error {
	l.lock.Lock()
	defer l.lock.Unlock()
	return l.Link.Close()
}

// unlockedReceiver lets go of the network's lock for a delivery, which may send.
type unlockedReceiver struct {
	link.Receiver
	lock sync.Locker
}

func (r unlockedReceiver) Deliver(p *link.Packet) {
	r.lock.Unlock()
	defer r.lock.Lock()
	r.Receiver.Deliver(p)
}
