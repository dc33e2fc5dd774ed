// Package trace writes what devices do as one timeline, in Chrome's JSON trace format, which Perfetto
// opens. A process has a track for each QP, one for its connection manager and one for faults.
// Requests are spans, and packets are arrows between processes.
package trace

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/wire"
)

// Variable names the file.
const Variable = "SOFTVERBS_TRACE"

// The tracks that belong to no QP. A QP's has its number.
const (
	cmTrack    = wire.ManagementQP
	faultTrack = 2
)

// Tracer records one device. Any goroutine may use it.
type Tracer struct {
	path string
	pid  int

	// mu guards the fields below it. It is taken after a shard's lock.
	mu      sync.Mutex
	file    file
	stopped bool
	shards  int
	// forget takes the tracer out of what a power cut reaches.
	forget func()
}

// New returns a tracer that appends to a file, once its Instrument has been given a device.
// For an empty path it returns nil.
func New(path string) *Tracer {
	if path == "" {
		return nil
	}
	return &Tracer{path: path, pid: uniquePID()}
}

// uniquePID keeps apart the processes of different PID namespaces, which may have the same ID.
func uniquePID() int {
	const firstNamespace, pidBits, spareBits = 0xeffffffc, 22, 9
	var namespace unix.Stat_t
	if unix.Stat("/proc/self/ns/pid", &namespace) != nil || namespace.Ino == firstNamespace {
		return os.Getpid()
	}
	return int(namespace.Ino%(1<<spareBits))<<pidBits | os.Getpid()
}

// Instrument is the device.Instrument behind --trace. It goes above any that inject faults.
func (t *Tracer) Instrument(parts *device.Parts) (attach func(*device.Shard), err error) {
	if parts.Sibling == nil {
		if err := t.start(parts.Link.Info().Addr.String()); err != nil {
			return nil, fmt.Errorf("start the trace: %w", err)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shards++
	parts.Link = &tracedLink{Link: parts.Link, tracer: t, counters: parts.Counters, addr: parts.Link.Info().Addr, sent: map[uint64]bool{}}
	parts.Observers = append(parts.Observers, newObserver(t))
	return func(shard *device.Shard) {
		shard.TraceFault = t.Fault
		shard.TraceCM = t.cmEvent
		shard.TraceEvent = t.asyncEvent
	}, nil
}

func (t *Tracer) start(host string) error {
	t.mu.Lock()
	err := t.file.open(t.path)
	t.mu.Unlock()
	if err != nil {
		return err
	}
	t.forget = powercut.OnCut(func(uint64) { t.flush() })
	program, _ := os.ReadFile("/proc/self/comm") // A trace can do without the name.
	t.add(event{name: "process_name", phase: phaseMetadata, tid: t.pid, args: map[string]any{"name": host + " " + strings.TrimSpace(string(program))}})
	t.nameTrack(cmTrack, "connection manager")
	t.nameTrack(faultTrack, "faults")
	t.flush()
	return nil
}

func (t *Tracer) nameTrack(track int, name string) {
	t.add(event{name: "thread_name", phase: phaseMetadata, tid: track, args: map[string]any{"name": name}})
}

func now() int64 {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // It fails only for a clock that doesn't exist.
	return clock.Nano()
}

// add records an event, at the present time unless it has one.
func (t *Tracer) add(e event) {
	if e.time == 0 {
		e.time = now()
	}
	e.pid = t.pid
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped {
		return
	}
	t.file.add(&e)
	if len(t.file.batch) > maxBatch {
		t.write()
	}
}

func (t *Tracer) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.write()
}

func (t *Tracer) write() {
	if err := t.file.write(); err != nil {
		t.stopped = true
		fmt.Fprintln(os.Stderr, "softverbs: the trace has stopped:", errors.Join(err, t.file.close()))
	}
}

func (t *Tracer) closeShard() error {
	t.mu.Lock()
	t.write()
	t.shards--
	t.stopped = t.stopped || t.shards == 0
	isLast := t.shards == 0
	t.mu.Unlock()
	if !isLast {
		return nil
	}
	t.forget()
	return t.file.close()
}

// Fault records a fabric's command or an injected fault. A nil Tracer does nothing.
func (t *Tracer) Fault(text string) {
	if t != nil {
		t.add(event{name: text, category: "fault", phase: phaseSlice, tid: faultTrack})
		t.flush()
	}
}

func (t *Tracer) cmEvent(e cm.Event) {
	args := map[string]any{"local": e.ID.Local().String(), "remote": e.ID.Remote().String()}
	if e.Err != nil {
		args["cause"] = e.Err.Error()
	}
	t.add(event{name: e.Kind.String(), category: "cm", phase: phaseSlice, tid: cmTrack, args: args})
}

func (t *Tracer) asyncEvent(e transport.Event) {
	track := faultTrack
	if e.QP != nil {
		track = int(e.QP.Number())
	}
	t.add(event{name: e.Type.String(), category: "event", phase: phaseSlice, tid: track})
}
