// Package ready makes descriptors that tell a C program when something waits for it. It knows
// nothing of what that is.
package ready

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Flag is a descriptor that is readable from Raise to Lower. It is an eventfd, which costs an event half
// of what a socket does. The program only polls it, and chooses whether it has O_NONBLOCK. The zero Flag
// is closed, and ignores both calls. It is not safe for concurrent use.
type Flag struct {
	// program is the descriptor that the program waits on, and may close. ours is a copy of it.
	program, ours int
	open, raised  bool
}

// Open makes the descriptor.
func (f *Flag) Open() error {
	program, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("create an event descriptor: %w", err)
	}
	// A forked child keeps the program's descriptor, whose number the program knows.
	ours, err := fds.Open(func() (int, error) { return unix.FcntlInt(uintptr(program), unix.F_DUPFD_CLOEXEC, 0) })
	if err != nil {
		_ = unix.Close(program)
		return fmt.Errorf("create an event descriptor: %w", err)
	}
	*f = Flag{program: program, ours: ours, open: true}
	return nil
}

// FD returns the descriptor.
func (f *Flag) FD() int { return f.program }

// Blocks says that the program has not set O_NONBLOCK.
func (f *Flag) Blocks() bool {
	flags, err := unix.FcntlInt(uintptr(f.ours), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

// Raise makes the descriptor readable. Each call is an edge for epoll.
func (f *Flag) Raise() {
	if f.open {
		one := uint64(1)
		// The count can't grow so large that this would wait.
		_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(f.ours), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
		f.raised = true
	}
}

// Lower undoes every Raise.
func (f *Flag) Lower() {
	if !f.raised {
		return
	}
	f.raised = false
	// A program that has wrongly read the count itself must not make this wait.
	var count [8]byte
	vector := unix.Iovec{Base: &count[0], Len: uint64(len(count))}
	const noOffset = ^uintptr(0)
	_, _, errno := syscall.RawSyscall6(unix.SYS_PREADV2, uintptr(f.ours), uintptr(unsafe.Pointer(&vector)), 1, noOffset, 0, unix.RWF_NOWAIT)
	if errno != 0 && errno != unix.EAGAIN {
		// Older kernels refuse the flag. There a fresh count keeps the read from waiting.
		f.Raise()
		f.raised = false
		_, _ = unix.Read(f.ours, count[:])
	}
}

// Close closes the descriptor. A thread that is waiting on it goes on waiting.
func (f *Flag) Close() {
	if f.open {
		fds.Close(f.ours, f.program)
	}
	*f = Flag{}
}
