package rdmatest

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/softverbs/softverbs/internal/device"
)

// scheduler owns virtual time, and the test's goroutines.
type scheduler interface {
	Now() time.Duration
	// At runs f at a time. Calls for one time run in the order in which they were made.
	At(at time.Duration, f func())
	sleep(time.Duration)
	// start starts a goroutine on a host, which may be nil.
	start(host *Host, body func()) (wait func())
	// block is device.Driver's Block.
	block(context.Context, *device.Sleeper) error
	// crash ends what a host is doing.
	crash(*Host)
	// swapBetween sets what is called, unless it is nil, whenever an event or a goroutine has run.
	swapBetween(between func(taskRan bool)) (old func(bool))
	// network returns the lock that guards the network.
	network() sync.Locker
}

// serialScheduler runs events in order of time, and between them the tasks that can go on, one at a time.
type serialScheduler struct {
	now     time.Duration
	events  eventHeap
	made    uint64
	tasks   []*task
	current *task
	between func(taskRan bool)
}

// start is the first moment; to a device, a time of 0 means none.
const start = time.Second

type event struct {
	at    time.Duration
	order uint64
	run   func()
}

type eventHeap []event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *eventHeap) Push(x any)   { *h = append(*h, x.(event)) }

func (h eventHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].order < h[j].order
}

func (h *eventHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (s *serialScheduler) Now() time.Duration { return s.now }

func (s *serialScheduler) At(at time.Duration, f func()) {
	s.made++
	heap.Push(&s.events, event{max(at, s.now), s.made, f})
}

// task is a goroutine of the test's, run as a coroutine.
type task struct {
	host   *Host
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	// ready says whether it can go on.
	ready        func() bool
	killed, done bool
}

// errKilled unwinds a task whose host has crashed, or that is still there when the test ends.
var errKilled = errors.New("rdmatest: this goroutine's host has crashed or its test has ended")

func (s *serialScheduler) spawn(host *Host, body func()) *task {
	t := &task{host: host, ready: func() bool { return true }}
	t.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			t.done = true
			if cause := recover(); cause != nil && cause != any(errKilled) {
				panic(fmt.Sprintf("%v\n\n%s", cause, debug.Stack())) // or its stack would be lost
			}
		}()
		t.yield = yield
		if !t.killed {
			body()
		}
	})
	s.tasks = append(s.tasks, t)
	return t
}

// wait suspends the running task until ready.
func (s *serialScheduler) wait(ready func() bool) {
	t := s.current
	if t == nil {
		panic("rdmatest: a call blocked outside the fabric's goroutines: start it with Host.Go or Fabric.Go")
	}
	t.ready = ready
	if !t.killed {
		t.yield(struct{}{})
	}
	if t.killed {
		panic(errKilled)
	}
}

func (s *serialScheduler) sleep(d time.Duration) {
	until := s.now + d
	s.At(until, func() {})
	s.wait(func() bool { return s.now >= until })
}

// runTasks runs tasks until none can go on.
func (s *serialScheduler) runTasks() {
	for ran := true; ran; {
		ran = false
		for i := 0; i < len(s.tasks); i++ {
			if t := s.tasks[i]; !t.done && (t.killed || t.ready()) {
				s.current = t
				ran = true
				t.resume()
				s.current = nil
				s.ran(true)
			}
		}
		if ran {
			s.tasks = slices.DeleteFunc(s.tasks, func(t *task) bool { return t.done })
		}
	}
}

// runEvent runs the next event, and returns false if there is none.
func (s *serialScheduler) runEvent() bool {
	if len(s.events) == 0 {
		return false
	}
	e := heap.Pop(&s.events).(event)
	s.now = e.at
	e.run()
	s.ran(false)
	return true
}

func (s *serialScheduler) kill(matches func(*task) bool) {
	for _, t := range s.tasks {
		t.killed = t.killed || matches(t)
	}
}

func (s *serialScheduler) ran(task bool) {
	if s.between != nil {
		s.between(task)
	}
}

func (s *serialScheduler) swapBetween(between func(bool)) (old func(bool)) {
	old = s.between
	s.between = between
	return old
}

func (s *serialScheduler) start(host *Host, body func()) (wait func()) {
	t := s.spawn(host, body)
	t.killed = host != nil && host.crashed.Load()
	return func() { s.wait(func() bool { return t.done }) }
}

func (s *serialScheduler) block(ctx context.Context, sleeper *device.Sleeper) error {
	s.wait(func() bool { return len(sleeper.Woken) > 0 || ctx.Err() != nil })
	if len(sleeper.Woken) > 0 {
		return nil
	}
	return context.Cause(ctx)
}

func (s *serialScheduler) crash(h *Host) {
	h.driver.halted = true
	s.kill(func(t *task) bool { return t.host == h })
}

func (*serialScheduler) network() sync.Locker { return noLock{} }

// noLock stands for a lock where one goroutine runs at a time.
type noLock struct{}

func (noLock) Lock()   {}
func (noLock) Unlock() {}
