package rdmatest

import (
	"container/heap"
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
	"time"
)

// scheduler owns virtual time. It runs events in order of time, and between them the tasks that can
// go on, one at a time.
type scheduler struct {
	now     time.Duration
	events  eventHeap
	made    uint64
	tasks   []*task
	current *task
	// between is called whenever an event or a task has run.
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

func (s *scheduler) Now() time.Duration { return s.now }

func (s *scheduler) At(at time.Duration, f func()) {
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

func (s *scheduler) spawn(host *Host, body func()) *task {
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
func (s *scheduler) wait(ready func() bool) {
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

func (s *scheduler) sleep(d time.Duration) {
	until := s.now + d
	s.At(until, func() {})
	s.wait(func() bool { return s.now >= until })
}

// runTasks runs tasks until none can go on.
func (s *scheduler) runTasks() {
	for ran := true; ran; {
		ran = false
		for i := 0; i < len(s.tasks); i++ {
			if t := s.tasks[i]; !t.done && (t.killed || t.ready()) {
				s.current = t
				ran = true
				t.resume()
				s.current = nil
				s.between(true)
			}
		}
		if ran {
			s.tasks = slices.DeleteFunc(s.tasks, func(t *task) bool { return t.done })
		}
	}
}

// runEvent runs the next event, and returns false if there is none.
func (s *scheduler) runEvent() bool {
	if len(s.events) == 0 {
		return false
	}
	e := heap.Pop(&s.events).(event)
	s.now = e.at
	e.run()
	s.between(false)
	return true
}

func (s *scheduler) kill(matches func(*task) bool) {
	for _, t := range s.tasks {
		t.killed = t.killed || matches(t)
	}
}
