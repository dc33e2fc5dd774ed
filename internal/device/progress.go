package device

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// progressThread is the real Driver: a background goroutine that makes progress when the application
// doesn't, as one-sided operations need.
//
// While the application polls, the goroutine stands by and doesn't watch the link, since waking
// for each packet would cost more than the packet. If the application then stops without saying
// so, a packet waits until the next look. That counts as a miss, and for a while after a miss the
// goroutine watches regardless.
type progressThread struct {
	shard   *Shard
	kickFD  int
	linkFD  int
	spin    time.Duration
	stopped chan struct{}
	// A thread that stands by waits on these. A system call would lose it its P each time, and the
	// runtime answers that by waking every 20 µs for a while, on the application's CPU.
	nudge chan struct{}
	look  *time.Timer
	polls atomic.Uint64
	// attendedUntil is how long the thread can count on one of the program's to attend.
	attendedUntil atomic.Int64

	// The rest is guarded by Shard.mu.
	state      threadState
	sleepUntil time.Duration
	lastPoll   time.Duration
	watchUntil time.Duration
	penalty    time.Duration
	spinner    spinner
	attendant  attendant
}

type threadState uint8

const (
	running threadState = iota
	standingBy
	watching
)

const (
	// pollGap is the longest pause after which the application still counts as polling.
	pollGap = 50 * time.Microsecond
	// shortPoll is about the longest that a poll takes unless it moves bulk.
	shortPoll = 10 * time.Microsecond
	// lookInterval is how often a thread that stands by looks, and how late a timer may run.
	lookInterval           = time.Millisecond
	minPenalty, maxPenalty = 2 * time.Millisecond, 256 * time.Millisecond
	// activeWindow is how long after activity the thread wakes regularly, to spare posters a kick.
	activeWindow = 10 * time.Millisecond
	spinTime     = 100 * time.Microsecond
	// yieldAfter is how long an application polls in vain before it lets others have its CPU.
	yieldAfter = 30 * time.Microsecond
)

// epoch is shared, so that all shards agree on the time.
var epoch = time.Now().Add(-time.Second)

func newProgressThread(linkFD int) (*progressThread, error) {
	kickFD, err := fds.Eventfd()
	if err != nil {
		return nil, fmt.Errorf("create an eventfd: %w", err)
	}
	t := &progressThread{kickFD: kickFD, linkFD: linkFD, stopped: make(chan struct{})}
	t.nudge = make(chan struct{}, 1)
	t.look = time.NewTimer(lookInterval)
	if runtime.NumCPU() > 1 && runtime.GOMAXPROCS(0) > 1 {
		t.spin = spinTime
	}
	return t, nil
}

func (t *progressThread) Now() time.Duration  { return time.Since(epoch) }
func (t *progressThread) Spin() time.Duration { return t.spin }

// Polled counts a long poll as the short ones that would have filled its time.
func (t *progressThread) Polled(from, to time.Duration) {
	t.lastPoll = to
	t.polls.Add(1 + uint64((to-from)/shortPoll))
}

func (t *progressThread) Schedule() {
	if t.state == watching && t.shard.Deadline() < t.sleepUntil-lookInterval {
		t.kick()
	}
	if t.attendant.sleepsUntil != 0 && t.shard.Deadline() < t.attendant.sleepsUntil-lookInterval {
		t.endAttendance()
	}
}

func (t *progressThread) HandOver(now time.Duration) {
	t.lastPoll = 0
	t.watchUntil = max(t.watchUntil, now+pollGap*2)
	if t.state == standingBy {
		t.kick()
	}
}

func (t *progressThread) Idle(since time.Duration) {
	if since > yieldAfter {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

func (t *progressThread) Block(ctx context.Context, sleeper *Sleeper) error {
	select {
	case <-sleeper.Woken:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *progressThread) Stop() {
	t.shard.acquire()
	t.kick()
	t.shard.release()
	<-t.stopped
	fds.Close(t.kickFD)
}

func (t *progressThread) kick() {
	if t.state == watching {
		_, _ = unix.Write(t.kickFD, []byte{1, 7: 0}) // it can't fail: the count is read before it could fill
	} else if len(t.nudge) == 0 {
		t.nudge <- struct{}{}
	}
	t.state = running
}

func (t *progressThread) run() {
	defer close(t.stopped)
	shard := t.shard
	for shard.Lock(); !shard.closed; shard.Lock() {
		shard.readied = false
		next := t.turn()
		t.state = next
		timeout, readied := t.sleepUntil-shard.now, shard.readied
		shard.release()
		if readied {
			runtime.Gosched() // it runs sooner on this thread than on one that must first be woken
		}
		switch next {
		case watching:
			t.watch(timeout)
		case standingBy:
			t.standBy()
		}
	}
	shard.release()
}

// turn does what is to be done now, and says what to do next.
func (t *progressThread) turn() threadState {
	shard := t.shard
	wasStandingBy := t.state == standingBy
	t.state = running
	if t.isAttended(shard.now) && shard.now >= t.watchUntil {
		return standingBy
	}
	if shard.now-t.lastPoll < pollGap && shard.now >= t.watchUntil {
		shard.link.Unpark(true)
		return standingBy
	}
	shard.link.Unpark(false)
	if shard.Step() {
		if wasStandingBy {
			t.missed(shard.now)
		}
		t.spinner.foundWork()
		return running
	}
	next := shard.Deadline()
	// An application that has just polled is running, perhaps on this CPU, and so is a sync.
	if next <= shard.now || shard.now-t.lastPoll > lookInterval && shard.syncs.Load() == 0 && t.spinner.keepOn(shard.now, t.spin) || !shard.link.Park() {
		return running
	}
	t.sleepUntil = next
	if shard.now-max(shard.lastWork, t.lastPoll) < activeWindow {
		t.sleepUntil = min(next, shard.now+lookInterval)
	}
	return watching
}

func (t *progressThread) missed(now time.Duration) {
	if now-t.watchUntil > 4*t.penalty {
		t.penalty = 0
	}
	t.penalty = min(max(2*t.penalty, minPenalty), maxPenalty)
	t.watchUntil = now + t.penalty
}

// standBy returns when the application has all but stopped polling. It goes by the count of polls,
// since the last one is bound to look old to a thread that has just taken the poller's CPU.
func (t *progressThread) standBy() {
	for {
		before := t.polls.Load()
		t.look.Reset(lookInterval)
		select {
		case <-t.nudge:
			return
		case <-t.look.C:
		}
		if t.polls.Load()-before < uint64(lookInterval/pollGap) && !t.isAttended(t.Now()) {
			return
		}
	}
}

func (t *progressThread) watch(timeout time.Duration) {
	watched := [2]unix.PollFd{{Fd: int32(t.kickFD), Events: unix.POLLIN}, {Fd: int32(t.linkFD), Events: unix.POLLIN}}
	limit := unix.NsecToTimespec(int64(min(timeout, time.Hour)))
	_, _ = unix.Ppoll(watched[:], &limit, nil) // an interrupted sleep is only an early look
	if watched[0].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(t.kickFD, count[:])
	}
}
