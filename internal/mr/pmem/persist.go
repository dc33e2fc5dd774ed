// Package pmem takes shared file mappings to storage, for persistent FLUSH. It knows nothing
// of RDMA.
package pmem

import (
	"errors"
	"fmt"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
)

// Files is the mem.Storage of real files.
type Files struct {
	// Msync, if not nil, replaces the system call, so that a test can hold or fail it.
	Msync func(pages []byte) error
}

// Open implements mem.Storage.
func (f Files) Open(memory []byte) (mr.Store, error) {
	files, err := filesUnder(memory)
	if err != nil {
		return nil, err
	}
	s := &store{msync: f.Msync}
	if s.msync == nil {
		s.msync = func(pages []byte) error { return unix.Msync(pages, unix.MS_SYNC) }
	}
	for _, id := range files {
		s.files = append(s.files, holdFile(id))
	}
	return s, nil
}

// store syncs one region. Requests that arrive during a sync share the next one.
type store struct {
	msync func(pages []byte) error
	files []*file

	mu         sync.Mutex
	running    bool
	start, end uint64 // spans the waiting requests
	waiting    []func(error)
}

func (s *store) Sync(memory []byte, done func(error)) {
	start := dma.Address(memory)
	end := start + uint64(len(memory))
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) > 0 {
		start, end = min(start, s.start), max(end, s.end)
	}
	s.start, s.end, s.waiting = start, end, append(s.waiting, done)
	if !s.running {
		s.running = true
		go s.run()
	}
}

func (s *store) run() {
	var group []func(error)
	for {
		s.mu.Lock()
		clear(group)
		group, s.waiting = s.waiting, group[:0]
		memory := dma.At(s.start, s.end-s.start)
		s.running = len(group) > 0
		s.mu.Unlock()
		if len(group) == 0 {
			return
		}
		err := s.sync(memory)
		for _, done := range group {
			done(err)
		}
	}
}

func (s *store) sync(memory []byte) error {
	// Linux reports a write-back error to one caller only. Syncs of a file take turns, so that
	// none can succeed between another's failure and its being recorded.
	for _, f := range s.files {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.failure != nil {
			return f.failure
		}
	}
	err := s.msync(dma.WholePages(memory))
	if err == nil {
		return nil
	}
	if errors.Is(err, syscall.ENOMEM) {
		return fmt.Errorf("the region is no longer mapped: %w", err)
	}
	err = fmt.Errorf("storage failed, and written data may be lost: %w", err)
	for _, f := range s.files {
		f.fail(err)
	}
	return err
}

func (s *store) Close() {
	for _, f := range s.files {
		f.release()
	}
}
