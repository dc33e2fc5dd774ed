// Package ready makes descriptors that tell a C program when something waits for it. It knows
// nothing of what that is.
package ready

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Flag is a descriptor that is readable from Raise to Lower. It is a socket, so that a program can
// wait by peeking, under its own choice of O_NONBLOCK, while no call here ever blocks. The zero
// Flag is closed, and ignores both. It is not safe for concurrent use.
type Flag struct {
	// program is the end that the program waits on, and ours is the end that Raise writes to.
	program, ours int
	open, raised  bool
}

// Open makes the descriptor.
func (f *Flag) Open() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("create an event descriptor: %w", err)
	}
	// A forked child keeps the program's end, whose number the program knows and may close.
	ours, err := fds.Track(pair[1], nil)
	if err != nil {
		_ = unix.Close(pair[0])
		return fmt.Errorf("create an event descriptor: %w", err)
	}
	*f = Flag{program: pair[0], ours: ours, open: true}
	return nil
}

// FD returns the descriptor.
func (f *Flag) FD() int { return f.program }

// Blocks says that the program has not set O_NONBLOCK.
func (f *Flag) Blocks() bool {
	flags, err := unix.FcntlInt(uintptr(f.program), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_NONBLOCK == 0
}

var token = []byte{1}

// Raise makes the descriptor readable. Each call is an edge for epoll.
func (f *Flag) Raise() {
	if f.open {
		_ = unix.Send(f.ours, token, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) // A full socket is readable already.
		f.raised = true
	}
}

// Lower undoes every Raise.
func (f *Flag) Lower() {
	var tokens [512]byte
	for f.raised {
		n, _, _ := unix.Recvfrom(f.program, tokens[:], unix.MSG_DONTWAIT)
		f.raised = n == len(tokens)
	}
}

// Close closes the descriptor, and wakes whoever waits on it.
func (f *Flag) Close() {
	if f.open {
		fds.Close(f.ours, f.program)
	}
	*f = Flag{}
}
