package drive

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/backing"
	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Storage holds a namespace's bytes. It is used concurrently.
type Storage interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Zero makes a range read as zeros, and frees its space if it can.
	Zero(offset, length int64) error
	// Sync returns when all earlier changes would survive a power cut.
	Sync() error
}

// CachedReader is a Storage that can sometimes read without waiting.
type CachedReader interface {
	// ReadCached reports whether it could fill p at once. If not, ReadAt gets the data or the error.
	ReadCached(p []byte, offset int64) bool
}

// fileStorage is a file or a block device, through the page cache. Once the file has been
// truncated every call fails, and once it has been deleted or replaced Sync does.
type fileStorage struct {
	file      *os.File
	fd        int
	readFlags int
	// cannotTell is set if the file system can't say whether a read would wait.
	cannotTell atomic.Bool

	guard *backing.Guard
	// onLoss, if not nil, is told of the guard's first error.
	onLoss   func(error)
	reported sync.Once
}

func newFileStorage(file *os.File, size int64, onLoss func(error)) (*fileStorage, error) {
	guard, err := backing.Watch(file, size)
	if err != nil {
		return nil, err
	}
	f := &fileStorage{file: file, fd: int(file.Fd()), readFlags: unix.RWF_NOWAIT, guard: guard, onLoss: onLoss}
	// tmpfs refuses the flag, but is all cache. A device's node is on tmpfs too; its data isn't.
	var system unix.Statfs_t
	if stat, err := file.Stat(); err == nil && stat.Mode().IsRegular() && unix.Fstatfs(f.fd, &system) == nil && system.Type == unix.TMPFS_MAGIC {
		f.readFlags = 0
	}
	return f, nil
}

// report passes on the result of one of the guard's checks.
func (f *fileStorage) report(err error) error {
	if err != nil && f.onLoss != nil {
		f.reported.Do(func() { f.onLoss(err) })
	}
	return err
}

func (f *fileStorage) ReadAt(p []byte, offset int64) (int, error) {
	count, err := f.file.ReadAt(p, offset)
	if lost := f.report(f.guard.CheckData(offset + int64(len(p)))); lost != nil {
		return 0, lost
	}
	return count, err
}

func (f *fileStorage) WriteAt(p []byte, offset int64) (int, error) {
	err := f.change(offset+int64(len(p)), func() error {
		_, err := f.file.WriteAt(p, offset)
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// change runs a change to the bytes before the offset end, and fails unless the file was whole
// both before and after it.
func (f *fileStorage) change(end int64, do func() error) error {
	if err := f.guard.CheckData(end); err != nil {
		return f.report(err)
	}
	if err := do(); err != nil {
		return err
	}
	return f.report(f.guard.CheckData(end))
}

func (f *fileStorage) ReadCached(p []byte, offset int64) bool {
	if f.cannotTell.Load() {
		return false
	}
	count, err := unix.Preadv2(f.fd, [][]byte{p}, offset, f.readFlags)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENOSYS) {
		f.cannotTell.Store(true)
	}
	return err == nil && count == len(p) && f.guard.CheckData(offset+int64(count)) == nil
}

func (f *fileStorage) Sync() error {
	if err := f.retry("fdatasync", func() error { return unix.Fdatasync(f.fd) }); err != nil {
		return err
	}
	return f.report(f.guard.CheckStored())
}

func (f *fileStorage) Close() error {
	f.guard.Close()
	return fds.CloseFile(f.file)
}

func (f *fileStorage) Zero(offset, length int64) error {
	return f.change(offset+length, func() error { return f.punchHole(offset, length) })
}

func (f *fileStorage) punchHole(offset, length int64) error {
	err := f.retry("fallocate", func() error {
		return unix.Fallocate(f.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	})
	// A block device gives EINVAL for a range that isn't whole sectors.
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) {
		return writeZeros(f.file, offset, length)
	}
	return err
}

func (f *fileStorage) retry(name string, call func() error) error {
	for {
		switch err := call(); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: name, Path: f.file.Name(), Err: err}
		}
	}
}

func writeZeros(to io.WriterAt, offset, length int64) error {
	zeros := bounces.Get().(*bounce)
	defer bounces.Put(zeros)
	clear(zeros[:])
	for end := offset + length; offset < end; offset += int64(len(zeros)) {
		if _, err := to.WriteAt(zeros[:min(end-offset, int64(len(zeros)))], offset); err != nil {
			return err
		}
	}
	return nil
}
