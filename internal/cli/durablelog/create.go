package durablelog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/pmem"
)

// create gives the log its name only once it is whole and stored, and never replaces a file.
func create(path string, size int64) error {
	if err := checkSize(size); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := pmem.CheckDurable(dir.Name()); err != nil {
		return err
	}
	// A file without a name vanishes with a server that is killed here. Not every file system has them.
	file, err := os.OpenFile(dir.Name(), os.O_RDWR|unix.O_TMPFILE, 0o666)
	// A kernel that doesn't know the flag sees a directory that is opened for writing.
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EISDIR) {
		temporary := filepath.Join(dir.Name(), fmt.Sprintf(".softverbs-%x", rand.Uint64()))
		file, err = os.OpenFile(temporary, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			defer os.Remove(temporary)
		}
	}
	if err != nil {
		return errors.Unwrap(err)
	}
	defer file.Close()
	if err := initialize(file, size); err != nil {
		return err
	}
	if err := unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", file.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); err != nil {
		return err
	}
	return dir.Sync()
}

func initialize(file *os.File, size int64) error {
	err := allocate(file, size)
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = writeZeros(file, size)
	}
	if err != nil {
		return err
	}
	if _, err := file.WriteAt(header{uint64(size), rand.Uint32()}.firstPage(), 0); err != nil {
		return err
	}
	return file.Sync()
}

// allocate gives the file all its blocks, so that no append can find the disk full. It looks first,
// since fallocate would fill the disk before it failed.
func allocate(file *os.File, size int64) error {
	var (
		fs   unix.Statfs_t
		stat unix.Stat_t
		fd   = int(file.Fd())
	)
	if err := errors.Join(unix.Fstatfs(fd, &fs), unix.Fstat(fd, &stat)); err != nil {
		return err
	}
	needed := uint64(max(size-stat.Blocks*512, 0))
	free := fs.Bavail * uint64(fs.Bsize)
	if fs.Blocks > 0 && needed > free {
		return fmt.Errorf("%w: the log needs %s, and the disk has %s free", unix.ENOSPC, humanize.IBytes(needed), humanize.IBytes(free))
	}
	if needed == 0 && stat.Size >= size {
		return nil
	}
	for {
		if err := unix.Fallocate(fd, 0, 0, size); err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("allocate %s: %w", humanize.IBytes(uint64(size)), err)
		}
	}
}

func writeZeros(file *os.File, size int64) error {
	zeros := make([]byte, min(size, 1<<20))
	for offset := int64(0); offset < size; offset += int64(len(zeros)) {
		if _, err := file.WriteAt(zeros[:min(int64(len(zeros)), size-offset)], offset); err != nil {
			return err
		}
	}
	return nil
}
