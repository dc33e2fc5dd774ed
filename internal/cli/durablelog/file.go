package durablelog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/pmem"
	"github.com/softverbs/softverbs/internal/sys/backing"
	"github.com/softverbs/softverbs/rdma"
)

// File is a log on a disk, mapped and locked for one server.
type File struct {
	pages *pages
	file  *os.File

	// mu guards the fields below, once the file is open.
	mu sync.Mutex
	// guard fails every FLUSH once the file has been truncated or replaced, until stopChecks is called.
	guard      *backing.Guard
	stopChecks func()
}

// OpenFile opens the log at path, or if nothing is there makes one of this size.
func OpenFile(path string, size int64) (*File, error) {
	file, err := openRegular(path, os.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		// If another server has made it meanwhile, the lock decides between the two.
		if err := create(path, size); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("create %s: %w", path, err)
		}
		file, err = openRegular(path, os.O_RDWR)
	}
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.mapLog(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return f, nil
}

func openRegular(path string, mode int) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: %w, nor a regular file", path, ErrNotLog)
	}
	file, err := os.OpenFile(path, mode, 0)
	if err == nil {
		// Read-ahead would put the pages that appends touch into large folios: see pages.
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM)
	}
	return file, err
}

func (f *File) mapLog() error {
	fd := int(f.file.Fd())
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another server has this log open")
	} else if err != nil {
		return fmt.Errorf("lock: %w", err)
	}
	r, err := NewReader(f.file)
	if errors.Is(err, ErrNotLog) {
		return fmt.Errorf("%w, and left as it is: for a new log, name a file that doesn't exist", err)
	} else if err != nil {
		return err
	}
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	size := int64(r.header.size)
	if info.Size() < size {
		return cutShort(info.Size(), r.header)
	}
	if err := pmem.CheckDurable(f.file.Name()); err != nil {
		return err
	}
	// A copy of a log may have holes, and a killed server may have left a tail that isn't stored.
	if err := allocate(f.file, size); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	if err := f.file.Sync(); err != nil {
		return err
	}
	f.pages, err = mapPages(f.file, int(size), int(r.tail))
	if err != nil {
		return err
	}
	if err := f.watch(size); err != nil {
		return errors.Join(err, f.pages.close())
	}
	return nil
}

func (f *File) watch(size int64) (err error) {
	f.guard, err = backing.Watch(f.file, size)
	if err != nil {
		return err
	}
	f.stopChecks, err = pmem.AfterSync(f.pages.small, f.guard.CheckStored)
	if err != nil {
		f.guard.Close()
	}
	return err
}

// Size returns the size of the log.
func (f *File) Size() int64 { return int64(len(f.pages.small)) }

// Serve exports the log until the context ends. Close the device before the File.
func (f *File) Serve(ctx context.Context, listener *rdma.Listener) error {
	s := &server{memory: f.pages.small, blocks: f.pages.large, afterWriter: f.pages.dropAbandoned, checkFile: f.checkStored}
	return s.run(ctx, listener, func(client func()) { go client() })
}

// checkStored may be called at any time, since a client's goroutine can outlast Serve.
func (f *File) checkStored() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.guard.CheckStored()
	// A reject has no room for a long path.
	for _, cause := range []error{backing.ErrTruncated, backing.ErrDeleted} {
		if errors.Is(err, cause) {
			return fmt.Errorf("its file %w", cause)
		}
	}
	return err
}

// Close unmaps and unlocks the log.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.guard != nil {
		f.stopChecks()
		f.guard.Close()
		f.guard = nil
	}
	return errors.Join(f.pages.close(), f.file.Close())
}

// FileReader is a Reader of a local file.
type FileReader struct {
	*Reader
	file *os.File
}

// OpenReader reads the log at path, whether or not a server has it open.
func OpenReader(path string) (*FileReader, error) {
	file, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	r, err := NewReader(file)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return &FileReader{r, file}, nil
}

// Uncache drops the file's clean pages from memory, so that what follows is read from the disk.
func (r *FileReader) Uncache() { _ = unix.Fadvise(int(r.file.Fd()), 0, 0, unix.FADV_DONTNEED) }

// Close closes the file.
func (r *FileReader) Close() error { return r.file.Close() }
