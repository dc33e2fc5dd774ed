// Package unixsock holds the Unix sockets over which processes of softverbs meet: it opens them,
// checks who is at the other end, and passes descriptors. It knows nothing of what they say.
//
// The sockets have abstract names, which anyone in the network namespace can bind or connect to, so
// each side must check the other's user. Every descriptor that the package returns is tracked and
// close-on-exec, and is closed with fds.Close. Every socket that it opens is non-blocking.
package unixsock

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// ErrOtherUser means that the other end of a socket belongs to another user.
var ErrOtherUser = errors.New("the peer belongs to another user")

// Open returns a socket of a type such as unix.SOCK_STREAM.
func Open(socketType int) (int, error) {
	return fds.Socket(unix.AF_UNIX, socketType|unix.SOCK_NONBLOCK, 0)
}

// Pair returns two sockets that are connected to each other.
func Pair(socketType int) (first, second int, err error) {
	first, second = -1, -1
	fds.Briefly(func() {
		var pair [2]int
		pair, err = unix.Socketpair(unix.AF_UNIX, socketType|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			first = fds.Adopt(pair[0])
			second = fds.Adopt(pair[1])
		}
	})
	return first, second, err
}

// Listen returns a socket that listens at a name. It fails with EADDRINUSE if the name is taken.
func Listen(socketType int, name string, backlog int) (int, error) {
	listener, err := Open(socketType)
	if err != nil {
		return -1, err
	}
	err = unix.Bind(listener, &unix.SockaddrUnix{Name: name})
	if err == nil {
		err = unix.Listen(listener, backlog)
	}
	if err != nil {
		fds.Close(listener)
		return -1, err
	}
	return listener, nil
}

// Dial connects to a listener of this user. It fails with ECONNREFUSED if nobody listens, with
// EAGAIN if the listener's backlog is full, and with ErrOtherUser if another user has the name.
func Dial(socketType int, name string) (int, error) { return Group{}.Dial(socketType, name) }

// Dial is the package's Dial, but also trusts the group.
func (g Group) Dial(socketType int, name string) (int, error) {
	socket, err := Open(socketType)
	if err != nil {
		return -1, err
	}
	err = unix.Connect(socket, &unix.SockaddrUnix{Name: name})
	if err == nil {
		err = g.checkPeer(socket)
	}
	if err != nil {
		fds.Close(socket)
		return -1, err
	}
	return socket, nil
}

// Accept takes a connection from this user or from one of the others given. It closes any other
// connection and fails with ErrOtherUser. It fails with EAGAIN if no connection waits.
func Accept(listener int, otherUsers ...int) (int, error) {
	return Group{}.Accept(listener, otherUsers...)
}

// Accept is the package's Accept, but also trusts the group.
func (g Group) Accept(listener int, otherUsers ...int) (int, error) {
	for {
		socket, err := fds.Accept(listener)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED) {
			continue
		}
		if err != nil {
			return -1, err
		}
		if err := g.checkPeer(socket, otherUsers...); err != nil {
			fds.Close(socket)
			return -1, err
		}
		return socket, nil
	}
}

// CheckPeer fails with ErrOtherUser unless the other end of a socket belongs to this user or to one
// of the others given. The peer's user is the effective one that it had at its connect or listen.
func CheckPeer(socket int, otherUsers ...int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return fmt.Errorf("read the peer's credentials: %w", err)
	}
	if user := int(peer.Uid); user != os.Geteuid() && !slices.Contains(otherUsers, user) {
		return fmt.Errorf("%w, %d", ErrOtherUser, user)
	}
	return nil
}
