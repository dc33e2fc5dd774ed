package check

import (
	"os"
	"sync"
	"time"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/verbs"
)

// Harshen makes a shard's parts as harsh as the rules allow, and has the checker watch them. It is a
// device.Instrument.
func (c *Checker) Harshen(parts *device.Parts) (attach func(*device.Shard), err error) {
	parts.Observers = append(parts.Observers, c)
	parts.Delayer = c
	parts.Relax = true
	behavior := &parts.Caps.Behavior
	behavior.FreeSlotsAtPoll = true
	behavior.EnforceReadDepth = true
	behavior.ErrorCompletions = verbs.FieldsJunk
	c.mu.Lock()
	c.maxReadDepth = parts.Caps.MaxReadsAndAtomics
	c.mu.Unlock()
	c.config.Emit(report.Record{})
	return func(shard *device.Shard) { shard.NIC.Keys.Observer = c }, nil
}

// FollowFlushes is the device.Instrument that finds missing FLUSHes, on a shard that has no journal yet.
func (c *Checker) FollowFlushes(parts *device.Parts) (attach func(*device.Shard), err error) {
	journal := powercut.NewJournal(parts.Storage)
	parts.Storage = journal
	parts.Observers = append(parts.Observers, powercut.NewRecorder(journal), powercut.NewFlushCheck(journal, c.Unflushed))
	return nil, nil
}

// startTicking makes a checker in real time, and calls afterTick on a goroutine of its own. stop ends
// that goroutine, and waits for it.
func startTicking(config Config, afterTick func(now time.Duration)) (c *Checker, stop func()) {
	start := time.Now()
	config.Now = func() time.Duration { return time.Since(start) }
	c = New(config)
	stopping := make(chan struct{})
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for ticks := time.Tick(TickInterval); ; {
			select {
			case <-stopping:
				return
			case <-ticks:
				c.Tick()
				afterTick(config.Now())
			}
		}
	})
	return c, func() {
		close(stopping)
		ticker.Wait()
	}
}

// NewDirect returns a checker for a Go program that takes the findings itself. They are told on a
// goroutine of the checker's, and the last by finish.
func NewDirect(tell func(*report.Finding)) (c *Checker, finish func()) {
	records := &report.Direct{Tell: tell}
	c, stop := startTicking(Config{Stack: GoStack, Emit: records.Emit}, func(now time.Duration) { records.News(now, false) })
	return c, sync.OnceFunc(func() {
		stop()
		c.Finish(false)
		records.News(c.config.Now(), true)
	})
}

// FrontEnd is the part of the process's Config that only a front end can give. Set it before Process is called.
var FrontEnd = struct {
	Stack  func() Stack
	Poison func(memory spans.Span, poisoned bool) bool
}{Stack: GoStack}

// Process returns the checker for all devices of a process that `softverbs check` has started, or else nil.
var Process = sync.OnceValues(func() (*Checker, error) {
	path := os.Getenv(report.Variable)
	if path == "" {
		return nil, nil
	}
	emit, err := report.FileSink(path)
	if err != nil {
		return nil, err
	}
	c, _ := startTicking(Config{Stack: FrontEnd.Stack, Poison: FrontEnd.Poison, Emit: emit}, func(time.Duration) {})
	return c, nil
})
