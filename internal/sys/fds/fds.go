// Package fds reports the descriptors that softverbs holds, so that a forked child, which can't
// run Go, can close them. It knows nothing of what they are for.
package fds

import (
	"os"
	"syscall"
)

// OnDescriptor, if not nil, is told of each descriptor just after it opens and just before it
// closes, from any goroutine. Set it before the first device opens.
var OnDescriptor func(fd int, open bool)

func report(fd int, open bool) {
	if OnDescriptor != nil {
		OnDescriptor(fd, open)
	}
}

// Track reports the descriptor that a call opened, unless it failed, and passes its results on.
func Track(fd int, err error) (int, error) {
	if err != nil {
		return -1, err
	}
	report(fd, true)
	return fd, nil
}

// Close closes tracked descriptors in order, skipping negative ones.
func Close(descriptors ...int) {
	for _, fd := range descriptors {
		if fd >= 0 {
			report(fd, false)
			_ = syscall.Close(fd) // the descriptor is gone whatever the result
		}
	}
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
	report(w.fd, false)
	_ = w.file.Close() // as in Close
	<-w.done
}
