package drive

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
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

// fileStorage is a file or a block device, through the page cache.
type fileStorage struct {
	*os.File
	fd         int
	readFlags  int
	cannotTell atomic.Bool // the file system can't say whether a read would wait
}

func newFileStorage(file *os.File) *fileStorage {
	f := &fileStorage{File: file, fd: int(file.Fd()), readFlags: unix.RWF_NOWAIT}
	// tmpfs refuses the flag, but is all cache. A device's node is on tmpfs too; its data isn't.
	var system unix.Statfs_t
	if stat, err := file.Stat(); err == nil && stat.Mode().IsRegular() && unix.Fstatfs(f.fd, &system) == nil && system.Type == unix.TMPFS_MAGIC {
		f.readFlags = 0
	}
	return f
}

func (f *fileStorage) ReadCached(p []byte, offset int64) bool {
	if f.cannotTell.Load() {
		return false
	}
	count, err := unix.Preadv2(f.fd, [][]byte{p}, offset, f.readFlags)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENOSYS) {
		f.cannotTell.Store(true)
	}
	return err == nil && count == len(p)
}

func (f *fileStorage) Sync() error {
	return f.retry("fdatasync", func() error { return unix.Fdatasync(f.fd) })
}

func (f *fileStorage) Zero(offset, length int64) error {
	err := f.retry("fallocate", func() error {
		return unix.Fallocate(f.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	})
	// A block device gives EINVAL for a range that isn't whole sectors.
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL) {
		return writeZeros(f, offset, length)
	}
	return err
}

func (f *fileStorage) retry(name string, call func() error) error {
	for {
		switch err := call(); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: name, Path: f.Name(), Err: err}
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
