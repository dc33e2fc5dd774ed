package pmem

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

type fileID struct {
	device, inode uint64
	// generation tells the file from a later one that gets its inode number.
	generation string
}

// generationOf uses both the file's handle and its time of birth, since a file system may lack either.
func generationOf(path string) string {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &stat)
	generation := fmt.Sprint(stat.Btime.Sec, stat.Btime.Nsec)
	if handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0); err == nil {
		generation += string(handle.Bytes())
	}
	return generation
}

// file is what all regions of one file share. After a failed write-back Linux marks the pages
// clean, so a later sync would succeed without storing them: the failure is kept for good.
type file struct {
	id      fileID
	regions int  // under known.mu
	failed  bool // under known.mu

	mu      sync.Mutex
	failure error
}

var known = struct {
	mu    sync.Mutex
	files map[fileID]*file
}{files: map[fileID]*file{}}

func holdFile(id fileID) *file {
	known.mu.Lock()
	defer known.mu.Unlock()
	f := known.files[id]
	if f == nil {
		f = &file{id: id}
		known.files[id] = f
	}
	f.regions++
	return f
}

func (f *file) release() {
	known.mu.Lock()
	defer known.mu.Unlock()
	if f.regions--; f.regions == 0 && !f.failed {
		delete(known.files, f.id)
	}
}

// fail is called with f.mu held.
func (f *file) fail(err error) {
	f.failure = err
	known.mu.Lock()
	defer known.mu.Unlock()
	f.failed = true
	if known.files[f.id] == nil {
		known.files[f.id] = f
	}
}
