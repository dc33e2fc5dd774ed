package pmem

import (
	"fmt"
	"math"

	"github.com/softverbs/softverbs/internal/sys/backing"
)

// extent is the part of a region that maps one file. Its fields are guarded by file.mu.
type extent struct {
	file *file
	path string
	// start and end are addresses, and offset is where start lies in the file.
	start, end, offset uint64
	// size is the file's size when it was last seen.
	size uint64
	// lostFrom is the least size to which the file has been seen to shrink. What the region held
	// beyond it is gone, even if the file has grown again.
	lostFrom uint64
}

func newExtent(m mapping) (*extent, error) {
	held, err := holdFile(m)
	if err != nil {
		return nil, err
	}
	e := &extent{file: held, path: m.Path, start: m.Start, end: m.End, offset: m.Offset, lostFrom: math.MaxUint64}
	if err := e.measure(); err != nil {
		held.release()
		return nil, err
	}
	return e, nil
}

// measure notes the file's size. msync can't stand in for this: it succeeds beyond the end of a file.
func (e *extent) measure() error {
	status, err := backing.StatusOf(e.file.fd)
	if err != nil {
		return fmt.Errorf("find the size of %s: %w", e.path, err)
	}
	size := uint64(status.Size)
	if !status.IsRegular {
		size = math.MaxUint64 // A block device can't be truncated.
	}
	if size < e.size {
		e.lostFrom = min(e.lostFrom, size)
	}
	e.size = size
	return nil
}

// checkHolds fails if any of the addresses from start to end lie in the extent but not in the file.
func (e *extent) checkHolds(start, end uint64) error {
	end = min(end, e.end)
	if max(start, e.start) >= end {
		return nil
	}
	switch needed := e.offset + (end - e.start); {
	case needed > e.lostFrom:
		return fmt.Errorf("%s was truncated to %d bytes, so the range up to byte %d is not stored", e.path, e.lostFrom, needed)
	case needed > e.size:
		return fmt.Errorf("%s has only %d bytes, so the range up to byte %d is not stored", e.path, e.size, needed)
	}
	return nil
}
