package drive

import "sync"

// syncer lets concurrent flushes share a sync, and remembers a failure.
type syncer struct {
	storage Storage

	// mu guards the fields below. It is released during a sync.
	mu      sync.Mutex
	changed sync.Cond
	// started and finished count syncs. At most one runs at a time.
	started, finished uint64
	err               error
}

func (s *syncer) init(storage Storage) {
	s.storage = storage
	s.changed.L = &s.mu
}

func (s *syncer) sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A sync that is already running may have missed the caller's writes.
	for needed := s.started + 1; s.err == nil && s.finished < needed; {
		if s.started > s.finished {
			s.changed.Wait()
			continue
		}
		s.started++
		s.mu.Unlock()
		err := s.storage.Sync()
		s.mu.Lock()
		s.finished = s.started
		s.err = err
		s.changed.Broadcast()
	}
	return s.err
}
