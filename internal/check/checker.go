// Package check finds the mistakes of RDMA programs that a forgiving device would hide. A Checker
// watches every post, poll and byte of a process's devices, and knows who owns which memory.
//
// It knows nothing of C: a front end gives it stacks, and tells it of what only the front end sees.
package check

import (
	"fmt"
	"sync"
	"time"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/mr/spans"
	"github.com/softverbs/softverbs/internal/transport"
)

// Stack is where a call was made. Equal values stand for the same place, and nil for none.
type Stack interface{ Frames() []report.Frame }

// Config is what a Checker needs from its front end. None of the functions may call the Checker.
type Config struct {
	// Stack returns that of the program's call on this thread, or nil on one of the device's own.
	Stack func() Stack
	// Emit takes each record.
	Emit func(report.Record)
	// Now returns the time since any fixed start.
	Now func() time.Duration
	// Poison, if not nil, has a sanitizer report the program's accesses to memory, or stop doing so.
	// It returns false if it did nothing.
	Poison func(memory spans.Span, poisoned bool) bool
}

// Checker watches the devices of one process, as their transport.Observer, transport.Delayer and
// mr.Observer. Any goroutine may call it.
type Checker struct {
	transport.NopObserver
	config Config

	// mu guards all below. Its holder may hold shards' locks, and never takes one.
	mu              sync.Mutex
	qps             map[*transport.QP]*queuePair
	cqs             map[*transport.CQ]*completionQueue
	receiveQueues   map[*transport.ReceiveQueue]*receiveQueue
	regions         map[*mr.MKey]region
	lockedBytes     uint64
	warnedOfLocking bool

	snapshots     spans.Set[*snapshot]
	snapshotBytes int
	held          spans.Set[*heldData]
	heldBytes     int
	spare         bufferPool
	poisoned      spans.Set[*request]
	freed         spans.Set[release]
	unmapped      recentUnmaps

	suspicions  map[any]*suspicion
	lastPending int
	// eagerTime is the sum of each CQ's.
	eagerTime time.Duration
	reported  map[site]bool
	needs     map[need]bool
	// maxReadDepth is the limit that the device reports for READs and atomics.
	maxReadDepth int
}

// New returns a checker that watches no device yet.
func New(config Config) *Checker {
	return &Checker{
		config:        config,
		qps:           map[*transport.QP]*queuePair{},
		cqs:           map[*transport.CQ]*completionQueue{},
		receiveQueues: map[*transport.ReceiveQueue]*receiveQueue{},
		regions:       map[*mr.MKey]region{},
		suspicions:    map[any]*suspicion{},
		reported:      map[site]bool{},
		needs:         map[need]bool{},
	}
}

// Place is a stack with what happened there.
type Place struct {
	Label string
	Stack Stack
}

// Mistake is a finding before it is written out, which most never are.
type Mistake struct {
	Kind    report.Kind
	Warning bool
	// Places holds the offending call first. Those without a stack are left out.
	Places [3]Place
	// Text is called at most once, with the checker's lock held.
	Text func() string
}

// site tells mistakes apart within a process.
type site struct {
	kind             report.Kind
	warning, pending bool
	places           [3]Place
}

func (m *Mistake) site(pending bool) site { return site{m.Kind, m.Warning, pending, m.Places} }

// maxSites bounds what a program with endless call paths can make the checker keep and print.
const maxSites = 4096

func (m *Mistake) finding() *report.Finding {
	f := &report.Finding{Kind: m.Kind, Warning: m.Warning, Text: m.Text()}
	for _, place := range m.Places {
		if place.Stack != nil {
			f.Stacks = append(f.Stacks, report.Stack{Label: place.Label, Frames: place.Stack.Frames()})
		}
	}
	return f
}

// isNew says, once, that a mistake has not been reported. Past the bound, each kind gets one more report.
func (c *Checker) isNew(m *Mistake, pending bool) bool {
	at := m.site(pending)
	if len(c.reported) >= maxSites && !c.reported[at] {
		at.places = [3]Place{}
	}
	if c.reported[at] {
		return false
	}
	c.reported[at] = true
	return true
}

func (c *Checker) report(m Mistake) {
	if c.isNew(&m, false) {
		c.config.Emit(report.Record{Finding: m.finding()})
	}
}

// Report takes a mistake that the front end has found.
func (c *Checker) Report(m Mistake) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report(m)
}

// Stack returns that of the call on this thread, for the front end's own Mistakes.
func (c *Checker) Stack() Stack { return c.config.Stack() }

// Textf returns a Mistake's Text.
func Textf(format string, args ...any) func() string {
	return func() string { return fmt.Sprintf(format, args...) }
}

func spanOf(memory []byte) spans.Span {
	start := dma.Address(memory)
	return spans.Span{Start: start, End: start + uint64(len(memory))}
}

func bytesOf(span spans.Span) []byte { return dma.At(span.Start, span.Len()) }

// ListSite passes on a place from which the program makes a call, for a sweep.
func (c *Checker) ListSite(site report.Site) { c.config.Emit(report.Record{Site: &site}) }
