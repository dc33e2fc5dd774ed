package durablelog

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// blockSize is that of the page cache's largest folio.
const blockSize = 2 << 20

// pages maps a log twice. A store through a mapping dirties a whole folio, which the next sync then
// writes, so small appends want small folios. But a fault for each small one costs a large append most
// of its time. So whole, aligned blocks go through a mapping that makes large ones. Both show the same
// page cache, and a sync of either stores both.
//
// All advice here is about speed alone, so its errors don't matter.
type pages struct {
	// mu keeps close from unmapping the log under dropAbandoned.
	mu           sync.Mutex
	small, large []byte
	// own has its own record of write-back errors, so that waiting on it hides none from a FLUSH.
	own *os.File
}

func mapPages(file *os.File, size, tail int) (*pages, error) {
	own, err := openRegular(fmt.Sprintf("/proc/self/fd/%d", file.Fd()), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	p := &pages{own: own}
	for _, mapping := range []*[]byte{&p.small, &p.large} {
		*mapping, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			_ = p.close()
			return nil, fmt.Errorf("map: %w", err)
		}
	}
	_ = unix.Madvise(p.large, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(p.large, unix.MADV_RANDOM)
	// Read-ahead makes large folios too. Old records keep it, where it can't reach the tail.
	const readAheadReach = 32 << 20
	for _, part := range [][2]int{{0, min(blockSize, size)}, {max(tail-readAheadReach, 0) &^ (blockSize - 1), size}} {
		p.drop(part[0], part[1])
		_ = unix.Madvise(p.small[part[0]:part[1]], unix.MADV_RANDOM)
	}
	return p, nil
}

// drop takes clean pages out of the cache.
func (p *pages) drop(from, to int) {
	_ = unix.Madvise(p.small[from:to], unix.MADV_DONTNEED)
	_ = unix.Madvise(p.large[from:to], unix.MADV_DONTNEED)
	_ = unix.Fadvise(int(p.own.Fd()), int64(from), int64(to-from), unix.FADV_DONTNEED)
}

// dropAbandoned removes the large folios that an unfinished record has left beyond the tail.
func (p *pages) dropAbandoned() {
	if !p.mu.TryLock() {
		return
	}
	defer p.mu.Unlock()
	if p.small == nil {
		return
	}
	log, err := NewReader(p.own)
	if err != nil {
		return
	}
	if from := (int(log.tail) + blockSize) &^ (blockSize - 1); from < len(p.small) {
		_ = unix.SyncFileRange(int(p.own.Fd()), int64(from), 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
		p.drop(from, len(p.small))
	}
}

func (p *pages) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := errors.Join(unix.Munmap(p.small), unix.Munmap(p.large), p.own.Close())
	p.small = nil
	p.large = nil
	return err
}
