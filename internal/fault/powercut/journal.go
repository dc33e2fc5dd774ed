// Package powercut knows which remote writes to persistent memory no FLUSH has covered, and what a
// power cut could make of them. It knows nothing of packets or of time.
package powercut

import (
	"slices"
	"sync"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
)

// Journal is a mr.Storage that keeps what each unflushed write replaced.
type Journal struct {
	under mr.Storage

	// mu guards the fields below it.
	mu      sync.Mutex
	writes  []write // oldest first
	bytes   int
	made    uint64
	changes uint64
	regions []*store
}

type write struct {
	qp      wire.QPN
	order   uint64
	address uint64
	old     []byte
}

func (w write) end() uint64 { return w.address + uint64(len(w.old)) }

// Past these bounds the oldest writes count as stored, as the kernel would have written them back.
const (
	maxWrites = 1 << 14
	maxBytes  = 256 << 20
)

// NewJournal returns a journal in front of the real storage.
func NewJournal(under mr.Storage) *Journal { return &Journal{under: under} }

// Storing records that a request on a QP is about to change memory.
func (j *Journal) Storing(qp wire.QPN, memory []byte) {
	old := make([]byte, len(memory))
	if dma.Copy(old, memory) != nil {
		return // the write will fail too
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changes++
	j.bytes += len(old)
	// A message's packets are one write, unless a sync has started between them.
	if last := len(j.writes) - 1; last >= 0 && j.writes[last].order == j.made && j.writes[last].qp == qp && j.writes[last].end() == dma.Address(memory) {
		j.writes[last].old = append(j.writes[last].old, old...)
	} else {
		j.made++
		j.writes = append(j.writes, write{qp, j.made, dma.Address(memory), old})
	}
	for len(j.writes) > maxWrites || j.bytes > maxBytes {
		j.bytes -= len(j.writes[0].old)
		j.writes[0] = write{}
		j.writes = j.writes[1:]
	}
}

// Changes grows whenever the set of unflushed writes changes.
func (j *Journal) Changes() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.changes
}

// forget drops memory's part of the writes that were made before this order.
func (j *Journal) forget(memory []byte, before uint64) {
	start := dma.Address(memory)
	end := start + uint64(len(memory))
	var kept []write
	for _, w := range j.writes {
		if w.order >= before || w.end() <= start || end <= w.address {
			kept = append(kept, w)
			continue
		}
		j.bytes -= int(min(end, w.end()) - max(start, w.address))
		if w.address < start {
			kept = append(kept, write{w.qp, w.order, w.address, slices.Clip(w.old[:start-w.address])})
		}
		if end < w.end() {
			kept = append(kept, write{w.qp, w.order, end, w.old[end-w.address:]})
		}
	}
	j.writes = kept
	j.changes++
}

// Open implements mr.Storage.
func (j *Journal) Open(memory []byte) (mr.Store, error) {
	under, err := j.under.Open(memory)
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	s := &store{under, j, memory}
	j.regions = append(j.regions, s)
	return s, nil
}

type store struct {
	mr.Store
	journal *Journal
	memory  []byte
}

func (s *store) Sync(memory []byte, done func(error)) {
	j := s.journal
	j.mu.Lock()
	j.made++
	started := j.made
	j.mu.Unlock()
	s.Store.Sync(memory, func(err error) {
		if err == nil {
			j.mu.Lock()
			j.forget(memory, started)
			j.mu.Unlock()
		}
		done(err)
	})
}

func (s *store) Close() {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.regions = slices.DeleteFunc(j.regions, func(other *store) bool { return other == s })
	s.Store.Close()
}

// regionOf returns the open region that holds an address, or nil.
func (j *Journal) regionOf(address uint64) []byte {
	for _, s := range j.regions {
		if address-dma.Address(s.memory) < uint64(len(s.memory)) {
			return s.memory
		}
	}
	return nil
}

// Span is a run of bytes, by offset.
type Span struct{ Offset, Length int }

// Unflushed is a write that no FLUSH has covered.
type Unflushed struct {
	// Region is where the persistent region starts in this process; Span lies in it.
	Region uint64
	Span
}

// Unflushed returns what a QP has written to open regions and not flushed, but for one word.
func (j *Journal) Unflushed(qp wire.QPN, except []byte) (all []Unflushed) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, w := range j.writes {
		region := j.regionOf(w.address)
		if w.qp == qp && region != nil && (w.address != dma.Address(except) || len(w.old) != len(except)) {
			all = append(all, Unflushed{dma.Address(region), Span{int(w.address - dma.Address(region)), len(w.old)}})
		}
	}
	return all
}
