package nldev

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// readerTimeout is how long the rest of a dump is kept for a program that has stopped reading it.
const readerTimeout = time.Minute

// Deliver sends replies to a port of NETLINK_USERSOCK. As from the kernel, as many as the socket holds
// are there when it returns, and the rest follow as the program reads.
func Deliver(port uint32, replies [][]byte) error {
	socket, err := fds.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_USERSOCK)
	if err != nil {
		return fmt.Errorf("answer a netlink request: %w", err)
	}
	rest, err := send(socket, port, replies, unix.MSG_DONTWAIT)
	if !errors.Is(err, unix.EAGAIN) {
		fds.Close(socket)
		return err
	}
	go func() {
		defer fds.Close(socket)
		timeout := unix.NsecToTimeval(int64(readerTimeout))
		if unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout) == nil {
			_, _ = send(socket, port, rest, 0) // The program may close its socket at any time.
		}
	}()
	return nil
}

func send(socket int, port uint32, replies [][]byte, flags int) (rest [][]byte, err error) {
	for len(replies) > 0 {
		err := unix.Sendto(socket, replies[0], flags, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Pid: port})
		if err == nil {
			replies = replies[1:]
		} else if !errors.Is(err, unix.EINTR) {
			return replies, err
		}
	}
	return nil, nil
}
