package fds

import (
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sharedWatch is the process's one thread for descriptors that many processes read. Go's poller would
// wake them all for each message. With EPOLLEXCLUSIVE the kernel wakes one that is waiting, which a
// stopped process is not. That works only for a thread that waits on the epoll set itself.
type sharedWatch struct {
	poller int
	// quit is an eventfd that ends the thread.
	quit  int
	done  chan struct{}
	steps map[int32]func()
}

var shared struct {
	// mu guards watch and its steps, and is held while a step runs.
	mu    sync.Mutex
	watch *sharedWatch
}

// WatchShared calls step whenever a descriptor is readable, until stop returns. Of all processes that
// watch one socket, a message wakes only one. The caller keeps the descriptor, and step must not block.
func WatchShared(fd int, step func()) (stop func(), err error) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	w := shared.watch
	if w == nil {
		w, err = newSharedWatch()
		if err != nil {
			return nil, err
		}
	}
	if err := w.add(fd); err != nil {
		if shared.watch == nil {
			Close(w.poller, w.quit)
		}
		return nil, err
	}
	w.steps[int32(fd)] = step
	if shared.watch == nil {
		shared.watch = w
		go w.run()
	}
	return func() { w.remove(fd) }, nil
}

func newSharedWatch() (w *sharedWatch, err error) {
	w = &sharedWatch{quit: -1, done: make(chan struct{}), steps: map[int32]func(){}}
	w.poller, err = Epoll()
	if err == nil {
		w.quit, err = Eventfd()
	}
	if err == nil {
		err = w.add(w.quit)
	}
	if err != nil {
		Close(w.poller, w.quit)
		return nil, err
	}
	return w, nil
}

func (w *sharedWatch) add(fd int) error {
	return unix.EpollCtl(w.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLEXCLUSIVE, Fd: int32(fd)})
}

// remove ends the thread with the last descriptor.
func (w *sharedWatch) remove(fd int) {
	shared.mu.Lock()
	// A message may have woken this process alone, and no other would learn of it.
	w.steps[int32(fd)]()
	_ = unix.EpollCtl(w.poller, unix.EPOLL_CTL_DEL, fd, nil) // It is in the set.
	delete(w.steps, int32(fd))
	last := len(w.steps) == 0
	if last {
		shared.watch = nil
	}
	shared.mu.Unlock()
	if last {
		_, _ = unix.Write(w.quit, []byte{1, 7: 0}) // The count is 0, so there is room.
		<-w.done
		Close(w.poller, w.quit)
	}
}

func (w *sharedWatch) run() {
	defer close(w.done)
	events := new([8]unix.EpollEvent)
	for {
		count := waitForEvents(w.poller, events)
		for _, event := range events[:count] {
			if int(event.Fd) == w.quit {
				return
			}
			shared.mu.Lock()
			if step := w.steps[event.Fd]; step != nil {
				step()
			}
			shared.mu.Unlock()
		}
	}
}

// waitForEvents gives up the thread's P before it sleeps. After an ordinary system call the runtime
// takes up to 10 ms to do that, and the device's other threads could be left waiting for it.
//
//go:nosplit
//go:norace
//go:nocheckptr
func waitForEvents(poller int, events *[8]unix.EpollEvent) int {
	const forever = ^uintptr(0)
	entersyscallblock()
	count, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(poller), uintptr(unsafe.Pointer(events)), uintptr(len(events)), forever, 0, 0)
	exitsyscall()
	if errno != 0 {
		return 0
	}
	return int(count)
}

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
