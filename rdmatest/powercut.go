package rdmatest

import (
	"fmt"
	"strings"
	"time"

	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/transport"
)

// PowerCut is Crash for the whole machine. Of what peers have written to its files and no persistent
// FLUSH has covered, a random part is lost, torn at 8 bytes. The host's own stores count as durable.
func (h *Host) PowerCut() {
	h.Crash()
	for _, f := range h.disk.files {
		h.journal.Cut(f.memory, h.fabric.rand)
	}
}

// Span is a run of a file's bytes.
type Span struct{ Offset, Length int }

// CutError is a power cut that a file does not recover from.
type CutError struct {
	// At is the earliest virtual time at which a cut was found to fail.
	At time.Duration
	// Lost is as little as could be found to lose, of what was unflushed then.
	Lost []Span
	// Err is what the recovery check said.
	Err error
}

func (e *CutError) Error() string {
	lost := make([]string, len(e.Lost))
	for i, span := range e.Lost {
		lost[i] = fmt.Sprintf("%d to %d", span.Offset, span.Offset+span.Length)
	}
	if len(lost) == 0 {
		return fmt.Sprintf("a power cut at %v fails even though it loses nothing: %v", e.At, e.Err)
	}
	return fmt.Sprintf("a power cut at %v that loses the unflushed bytes %s fails: %v", e.At, strings.Join(lost, ", "), e.Err)
}

func (e *CutError) Unwrap() error { return e.Err }

// CutEverywhere runs workload, and at every point of it gives check the images that a power cut
// could leave of the file. It returns a *CutError for the first that check refuses, or nil.
//
// The workload runs once, undisturbed. check is called between its steps, so it can read the
// workload's variables to learn what has been acknowledged by then. It may change the image, and
// must not wait. Up to 8 unflushed words it sees every subset lost; past that, each recent write
// lost and kept alone, and some 64 samples.
func (f *File) CutEverywhere(workload func(), check func(image []byte) error) error {
	var (
		failure error
		checked uint64
	)
	fabric, journal := f.host.fabric, f.host.journal
	random := fabric.newRand()
	cut := func(tasksRan bool) {
		if failure != nil || !tasksRan && journal.Changes() == checked {
			return
		}
		checked = journal.Changes()
		if lost, err := powercut.Search(f.memory, journal.Pieces(f.memory), random, check); err != nil {
			found := &CutError{At: fabric.Now(), Err: err}
			for _, span := range lost {
				found.Lost = append(found.Lost, Span(span))
			}
			failure = found
		}
	}
	var outer func(bool)
	outer = fabric.scheduler.swapBetween(func(tasksRan bool) {
		cut(tasksRan)
		if outer != nil {
			outer(tasksRan)
		}
	})
	defer fabric.scheduler.swapBetween(outer)
	workload()
	cut(true)
	return failure
}

// journalObserver tells a host's journal of remote writes.
type journalObserver struct {
	transport.NopObserver
	journal *powercut.Journal
}

func (o journalObserver) Storing(qp *transport.QP, memory []byte, _ bool) {
	o.journal.Storing(qp.Number(), memory)
}
