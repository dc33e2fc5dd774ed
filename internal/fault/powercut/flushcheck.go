package powercut

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/wire"
)

// FlushReporter is told of persistent memory that a QP has left unflushed at an ATOMIC WRITE, or else at
// its disconnect.
type FlushReporter func(cause error, atCommit bool)

// flushCheck looks for missing FLUSHes.
type flushCheck struct {
	transport.NopObserver
	journal   *Journal
	unflushed FlushReporter
	// reported holds the QPs whose end has been checked.
	reported map[wire.QPN]bool
}

// NewFlushCheck returns an observer that reads a journal, which a recorder keeps.
func NewFlushCheck(journal *Journal, unflushed FlushReporter) transport.Observer {
	return &flushCheck{journal: journal, unflushed: unflushed, reported: map[wire.QPN]bool{}}
}

func (c *flushCheck) Storing(qp *transport.QP, memory []byte, commit bool) {
	if commit {
		c.check(qp.Number(), memory)
	}
	delete(c.reported, qp.Number())
}

func (c *flushCheck) QPStopped(qp *transport.QP) {
	if !c.reported[qp.Number()] && c.check(qp.Number(), nil) {
		c.reported[qp.Number()] = true
	}
}

func (c *flushCheck) QPDestroyed(qp *transport.QP) { delete(c.reported, qp.Number()) }

// check is given the word of an ATOMIC WRITE, or nil at a disconnect.
func (c *flushCheck) check(qp wire.QPN, committed []byte) (found bool) {
	all := c.journal.Unflushed(qp, committed)
	if len(all) == 0 {
		return false
	}
	when := "its disconnect"
	if committed != nil {
		when = "an ATOMIC WRITE"
	}
	more := ""
	if len(all) > 1 {
		more = fmt.Sprintf(", and %d more ranges,", len(all)-1)
	}
	first := all[0]
	c.unflushed(fmt.Errorf("QP %#x left bytes %d to %d of the persistent region at %#x%s unflushed at %s: a power cut could lose them; send a persistent FLUSH of them first",
		qp, first.Offset, first.Offset+first.Length, first.Region, more, when), committed != nil)
	return true
}

// recorder tells a journal of remote writes.
type recorder struct {
	transport.NopObserver
	journal *Journal
}

// NewRecorder returns the observer that keeps a journal up to date.
func NewRecorder(journal *Journal) transport.Observer { return recorder{journal: journal} }

func (r recorder) Storing(qp *transport.QP, memory []byte, _ bool) {
	r.journal.Storing(qp.Number(), memory)
}
