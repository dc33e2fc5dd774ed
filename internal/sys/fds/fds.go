// Package fds marks the descriptors that softverbs holds. Inside another's program they must keep
// out of its way, and a forked child, which can't run Go, must close them. The package knows nothing
// of what they are for.
package fds

import (
	"os"
	"syscall"
)

// Adopt is given each new descriptor, and returns the number that it has from then on. Disown is
// told just before one closes. Any goroutine may call them, so replace them before a device opens.
var (
	Adopt  = func(fd int) int { return fd }
	Disown = func(int) {}
)

// Track adopts the descriptor that a call opened, unless it failed. Only the number that it returns is valid.
func Track(fd int, err error) (int, error) {
	if err != nil {
		return -1, err
	}
	return Adopt(fd), nil
}

// Close closes tracked descriptors in order, skipping negative ones.
func Close(descriptors ...int) {
	for _, fd := range descriptors {
		if fd >= 0 {
			Disown(fd)
			_ = syscall.Close(fd) // the descriptor is gone whatever the result
		}
	}
}

// OpenFile is os.OpenFile for a file that stays open. Close it with CloseFile.
func OpenFile(path string, flags int, mode os.FileMode) (*os.File, error) {
	fd, err := Track(syscall.Open(path, flags|syscall.O_CLOEXEC, uint32(mode.Perm())))
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// CloseFile closes a file from OpenFile.
func CloseFile(file *os.File) error {
	Disown(int(file.Fd()))
	return file.Close()
}

// Watcher serves a descriptor from Go's poller.
type Watcher struct {
	fd   int
	file *os.File
	done chan struct{}
}

// Watch takes over a tracked, non-blocking descriptor. While it is readable, one goroutine calls
// step again and again; step returns false once it finds nothing to read.
func Watch(fd int, step func() bool) *Watcher {
	w := &Watcher{fd, os.NewFile(uintptr(fd), "softverbs"), make(chan struct{})}
	go func() {
		defer close(w.done)
		conn, err := w.file.SyscallConn()
		for err == nil {
			err = conn.Read(func(uintptr) bool { return step() })
		}
	}()
	return w
}

// Close waits for the last step and closes the descriptor.
func (w *Watcher) Close() {
	Disown(w.fd)
	_ = w.file.Close() // as in Close
	<-w.done
}
