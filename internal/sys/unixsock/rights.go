package unixsock

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// maxDescriptors is how many descriptors one received message may carry.
const maxDescriptors = 4

var errTooManyDescriptors = fmt.Errorf("the peer sent more than %d descriptors in a message", maxDescriptors)

// Send sends a short message with copies of some descriptors. It never raises SIGPIPE.
func Send(socket int, data []byte, descriptors ...int) error {
	for {
		err := unix.Sendmsg(socket, data, unix.UnixRights(descriptors...), nil, unix.MSG_NOSIGNAL)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Receive reads a message into data. The caller counts its descriptors and closes them. It fails
// with EMFILE if the process has no room for them, and after any failure none is left open.
func Receive(socket int, data []byte) (n int, descriptors []int, err error) {
	return receive(socket, data, 0)
}

// Peek is Receive, but leaves the message in the socket. Each call makes new descriptors.
func Peek(socket int, data []byte) (n int, descriptors []int, err error) {
	return receive(socket, data, unix.MSG_PEEK)
}

func receive(socket int, data []byte, flags int) (n int, descriptors []int, err error) {
	const descriptorSize = 4
	control := make([]byte, unix.CmsgSpace(maxDescriptors*descriptorSize))
	var controlSize, resultFlags int
	fds.Briefly(func() {
		n, controlSize, resultFlags, _, err = unix.Recvmsg(socket, data, control, flags|unix.MSG_CMSG_CLOEXEC)
		for _, fd := range parseRights(control[:controlSize]) {
			descriptors = append(descriptors, fds.Adopt(fd))
		}
	})
	if errors.Is(err, unix.EINTR) {
		return receive(socket, data, flags)
	}
	if err != nil {
		return 0, nil, err
	}
	if resultFlags&unix.MSG_CTRUNC == 0 {
		return n, descriptors, nil
	}
	// Linux sets MSG_CTRUNC both when the buffer is full and when the descriptor table is.
	fds.Close(descriptors...)
	if len(descriptors) == maxDescriptors {
		return 0, nil, errTooManyDescriptors
	}
	return 0, nil, unix.EMFILE
}

// parseRights returns the descriptors in the control messages that the kernel wrote.
func parseRights(control []byte) (descriptors []int) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		rights, _ := unix.ParseUnixRights(&message) // Other kinds of message carry none.
		descriptors = append(descriptors, rights...)
	}
	return descriptors
}
