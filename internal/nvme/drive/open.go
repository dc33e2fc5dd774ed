package drive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Options says how to open a namespace. What it gives must match a file that exists.
type Options struct {
	// Size is the bytes of data, without metadata. A new file needs it.
	Size int64
	// Format's zero value is the recorded format. A zero BlockSize alone is the recorded one, or 512.
	Format   nvme.Format
	ReadOnly bool
	// RecordPath is where the identity and format are kept, if not beside the file.
	RecordPath string
	// Wrap, if set, puts another Storage over the file, such as a VolatileCache.
	Wrap func(Storage, Info) Storage
	// OnLoss, if set, is called once, on any goroutine, when a command finds that the file has been
	// truncated, deleted or replaced. The command's status can't say that.
	OnLoss func(error)
}

// Open opens the namespace in a file or on a block device. It creates a file that is absent or
// empty, and changes the size of no other.
func Open(path string, options Options) (*Namespace, error) {
	file, created, err := openLocked(path, options)
	if err != nil {
		return nil, err
	}
	namespace, err := openNamespace(file, options)
	if err != nil {
		if created {
			_ = os.Remove(path)
		}
		_ = fds.CloseFile(file)
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return namespace, nil
}

func openLocked(path string, options Options) (file *os.File, created bool, err error) {
	flags, lock := os.O_RDWR, unix.LOCK_EX
	if options.ReadOnly {
		flags = os.O_RDONLY
		lock = unix.LOCK_SH
	}
	switch stat, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) && !options.ReadOnly && options.Size == 0:
		return nil, false, errs.New(unix.ENOENT, "%s doesn't exist; give a size to create it", path)
	case errors.Is(err, fs.ErrNotExist) && !options.ReadOnly:
		flags = flags | os.O_CREATE | os.O_EXCL
		created = true
	case err != nil:
		return nil, false, err
	case stat.Mode().Type() == fs.ModeDevice && !options.ReadOnly:
		flags |= os.O_EXCL // O_EXCL refuses a device that is mounted.
	case stat.Mode().Type()&^fs.ModeDevice != 0:
		return nil, false, errs.Invalid("%s is neither a file nor a block device", path)
	}
	file, err = fds.OpenFile(path, flags, 0o666)
	if err != nil {
		return nil, false, err
	}
	if err := unix.Flock(int(file.Fd()), lock|unix.LOCK_NB); err != nil {
		_ = fds.CloseFile(file)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, false, errs.New(unix.EBUSY, "%s is in use by another target; only read-only ones can share a file", path)
		}
		return nil, false, &fs.PathError{Op: "flock", Path: path, Err: err}
	}
	return file, created, nil
}

func openNamespace(file *os.File, options Options) (*Namespace, error) {
	image, err := inspect(file, options)
	if err != nil {
		return nil, err
	}
	info, err := image.settle()
	if err != nil {
		return nil, err
	}
	info.ReadOnly = options.ReadOnly
	size := int64(info.Blocks) * int64(info.ExtendedSize())
	var storage Storage
	storage, err = newFileStorage(file, size, options.OnLoss)
	if err != nil {
		return nil, err
	}
	if options.Wrap != nil {
		storage = options.Wrap(storage, info)
	}
	namespace, err := NewNamespace(storage, info)
	// Protected blocks must be checked, and a wrapper must see every read.
	if err == nil && image.regular && !info.ReadOnly && info.Protection == 0 && options.Wrap == nil {
		namespace.mapping = mapForLending(file, size)
	}
	return namespace, err
}

func inspect(file *os.File, options Options) (*image, error) {
	stat, err := file.Stat()
	if err != nil {
		return nil, err
	}
	im := &image{Options: options, file: file, regular: stat.Mode().IsRegular()}
	im.length, err = file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	// A symbolic link to a device is kept as given: those under /dev/disk are its only stable names.
	im.path, err = filepath.Abs(file.Name())
	if err != nil || !im.regular {
		return im, err
	}
	im.path, err = filepath.EvalSymlinks(im.path)
	if im.RecordPath == "" {
		im.RecordPath = im.path + RecordSuffix
	}
	return im, err
}
