// Package fds marks the descriptors that softverbs holds. Inside another's program they must keep
// out of its way, and a forked child, which can't run Go, must close them. The package knows nothing
// of what they are for.
package fds

import (
	"os"
	"syscall"
)

// The front end for C programs replaces these before a device opens. Any goroutine may call them.
var (
	// Adopt is given each new descriptor, and returns the number that it has from then on. It is then "tracked".
	Adopt = func(fd int) int { return fd }
	// Disown is told just before a tracked descriptor closes.
	Disown = func(int) {}
	// BorrowNumbers and ReturnNumbers surround the time for which a new descriptor has a low number.
	BorrowNumbers, ReturnNumbers = func() {}, func() {}
)

// Close closes tracked descriptors in order, skipping negative ones.
func Close(descriptors ...int) {
	for _, fd := range descriptors {
		if fd >= 0 {
			Disown(fd)
			_ = syscall.Close(fd) // the descriptor is gone whatever the result
		}
	}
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
