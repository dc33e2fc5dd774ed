package check

import (
	"slices"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/mr/spans"
)

// snapshot is a copy of memory that outstanding requests send. Requests for the same bytes share one,
// as benchmarks post one buffer many times. What the device itself writes there is copied in.
type snapshot struct {
	// entry is nil once the snapshot is no longer compared.
	entry *spans.Entry[*snapshot]
	bytes []byte
	// users holds the requests, oldest first.
	users []*request
}

// Past maxSnapshotBytes in all, only the start of a buffer is copied. Past twice that, nothing is.
const (
	maxSnapshotBytes = 128 << 20
	shortSnapshot    = 4096
)

// takeSnapshot is called for each buffer of a new SEND or WRITE.
func (c *Checker) takeSnapshot(r *request, span spans.Span) *snapshot {
	if c.snapshotBytes+int(span.Len()) > maxSnapshotBytes {
		span.End = min(span.End, span.Start+shortSnapshot)
	}
	// A buffer is most often spoiled just before it is posted again, so this is where that shows.
	const mostCompared = 8
	var overlapping [mostCompared]*snapshot
	found := overlapping[:0]
	for entry := range c.snapshots.Overlapping(span) {
		found = append(found, entry.Value)
		if len(found) == mostCompared {
			break
		}
	}
	var shared *snapshot
	for _, s := range found {
		c.verifyPart(s, s.entry.Intersect(span), "The buffer was posted again")
		if s.entry != nil && s.entry.Span == span {
			shared = s
		}
	}
	if shared == nil {
		shared = c.newSnapshot(span)
	}
	if shared != nil {
		shared.users = append(shared.users, r)
	}
	return shared
}

func (c *Checker) newSnapshot(span spans.Span) *snapshot {
	if c.snapshotBytes > 2*maxSnapshotBytes {
		return nil
	}
	s := &snapshot{bytes: c.spare.get(int(span.Len()))}
	if dma.Copy(s.bytes, bytesOf(span)) != nil {
		return nil // The request will fail.
	}
	s.entry = c.snapshots.Add(span, s)
	c.snapshotBytes += len(s.bytes)
	return s
}

func (c *Checker) dropSnapshot(r *request, b *buffer) {
	s := b.snapshot
	if s == nil {
		return
	}
	b.snapshot = nil
	if s.users[0] == r {
		s.users = s.users[1:]
	} else {
		i := slices.Index(s.users, r)
		s.users = slices.Delete(s.users, i, i+1)
	}
	if len(s.users) == 0 {
		c.stopComparing(s)
	}
}

func (c *Checker) stopComparing(s *snapshot) {
	if s.entry == nil {
		return
	}
	c.snapshots.Remove(s.entry)
	c.snapshotBytes -= len(s.bytes)
	c.spare.put(s.bytes)
	s.entry = nil
	s.bytes = nil
}

func (s *snapshot) part(span spans.Span) []byte {
	return s.bytes[span.Start-s.entry.Start:][:span.Len()]
}

// verify reports a snapshot that no longer matches the memory. label says what the program is doing.
func (c *Checker) verify(s *snapshot, label string) {
	if s != nil && s.entry != nil {
		c.verifyPart(s, s.entry.Span, label)
	}
}

func (c *Checker) verifyPart(s *snapshot, span spans.Span, label string) {
	was := s.part(span)
	at, now, err := dma.FirstDifference(bytesOf(span), was)
	if err == nil && at == len(was) {
		return
	}
	// The newest request that could still be harmed decides how bad it is.
	var victim *request
	for _, r := range s.users {
		if !r.qp.stopped && (victim == nil || !r.answered) {
			victim = r
		}
	}
	if err == nil && victim != nil {
		c.reportChange(victim, span.Start+uint64(at)-s.entry.Start, s.entry.Start, was[at], now, label)
	}
	c.stopComparing(s)
}

func (c *Checker) reportChange(r *request, offset, start uint64, was, now byte, label string) {
	m := Mistake{Kind: report.BufferChanged, Warning: r.answered, Places: [3]Place{{}, r.place()}}
	if label != "" {
		m.Places[0] = Place{label, c.config.Stack()}
	}
	when := "before its completion was polled"
	if r.answered {
		when = "after the peer had answered, but before its completion was polled"
	}
	m.Text = Textf("byte %d of the buffer at %#x, which %v sends, changed from %#02x to %#02x %s", offset, start, r, was, now, when)
	c.report(m)
}

// copyIntoSnapshots keeps what the device is about to write from counting as the program's. Without
// data, the new bytes are unknown.
func (c *Checker) copyIntoSnapshots(span spans.Span, data []byte) {
	if c.snapshots.First(span) == nil {
		return
	}
	for _, entry := range slices.Collect(c.snapshots.Overlapping(span)) {
		s, shared := entry.Value, entry.Intersect(span)
		c.verifyPart(s, shared, "")
		switch {
		case s.entry == nil:
		case data == nil:
			c.stopComparing(s)
		default:
			copy(s.part(shared), data[shared.Start-span.Start:])
		}
	}
}
