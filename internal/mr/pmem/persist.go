// Package pmem takes shared file mappings to storage, for persistent FLUSH. It knows nothing
// of RDMA.
package pmem

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
)

// Files is the mr.Storage of real files.
type Files struct {
	// Msync, if not nil, replaces the system call, so that a test can hold or fail it.
	Msync func(pages []byte) error
}

// Open implements mr.Storage.
func (f Files) Open(memory []byte) (mr.Store, error) {
	mappings, err := mappingsUnder(memory)
	if err != nil {
		return nil, err
	}
	s := &store{msync: f.Msync}
	if s.msync == nil {
		s.msync = func(pages []byte) error { return unix.Msync(pages, unix.MS_SYNC) }
	}
	for _, m := range mappings {
		e, err := newExtent(m)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.extents = append(s.extents, e)
		s.files = append(s.files, e.file)
	}
	slices.SortFunc(s.files, compareFiles)
	s.files = slices.Compact(s.files)
	return s, nil
}

// store syncs one region. Requests that arrive during a sync share the next one.
type store struct {
	msync   func(pages []byte) error
	extents []*extent
	// files holds the file of each extent once, in the order in which they are locked.
	files []*file

	// mu guards running and waiting. It is never held during a sync.
	mu      sync.Mutex
	running bool
	waiting []request
}

// request asks for the addresses from start to end to be stored.
type request struct {
	start, end uint64
	done       func(error)
	result     error
}

func (s *store) Sync(memory []byte, done func(error)) {
	start := dma.Address(memory)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = append(s.waiting, request{start: start, end: start + uint64(len(memory)), done: done})
	if s.running {
		return
	}
	s.running = true
	// The region may be closed before the last sync ends.
	for _, f := range s.files {
		f.hold()
	}
	go s.run()
}

func (s *store) run() {
	for _, f := range s.files {
		defer f.release()
	}
	var group []request
	for {
		clear(group)
		group = s.takeWaiting(group[:0])
		if len(group) == 0 {
			return
		}
		s.syncGroup(group)
		for _, r := range group {
			r.done(r.result)
		}
	}
}

// takeWaiting returns the waiting requests, and gives later ones the spare slice.
func (s *store) takeWaiting(spare []request) []request {
	s.mu.Lock()
	defer s.mu.Unlock()
	group := s.waiting
	s.waiting = spare
	s.running = len(group) > 0
	return group
}

// syncGroup sets the result of each request.
func (s *store) syncGroup(group []request) {
	// Linux reports a write-back error to one caller only. Syncs of a file take turns, so that
	// none can succeed between another's failure and its being recorded.
	for _, f := range s.files {
		f.mu.Lock()
		defer f.mu.Unlock()
	}
	start, end := group[0].start, group[0].end
	for _, r := range group {
		start = min(start, r.start)
		end = max(end, r.end)
	}
	err := s.sync(dma.At(start, end-start))
	for _, e := range s.extents {
		err = cmp.Or(err, e.measure())
	}
	for i := range group {
		r := &group[i]
		r.result = err
		for _, e := range s.extents {
			r.result = cmp.Or(r.result, e.checkHolds(r.start, r.end))
		}
	}
}

// sync is called with the locks of all the files held.
func (s *store) sync(memory []byte) error {
	for _, f := range s.files {
		if f.failure != nil {
			return f.failure
		}
	}
	err := s.msync(dma.WholePages(memory))
	if errors.Is(err, syscall.ENOMEM) {
		return fmt.Errorf("the region is no longer mapped: %w", err)
	}
	if err != nil {
		err = fmt.Errorf("storage failed, and written data may be lost: %w", err)
		for _, f := range s.files {
			f.fail(err)
		}
		return err
	}
	for _, f := range s.files {
		if f.check != nil {
			err = cmp.Or(err, f.check())
		}
	}
	return err
}

func (s *store) Close() {
	for _, e := range s.extents {
		e.file.release()
	}
}
