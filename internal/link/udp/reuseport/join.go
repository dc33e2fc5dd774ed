package reuseport

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

const doorName = "door"

// found starts a group, or returns errAgain if there is one. The door's name settles who is first.
func found(endpoint Endpoint) (door, vault int, err error) {
	if door, err = fds.Track(unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|socketFlags, 0)); err != nil {
		return -1, -1, err
	}
	if err = unix.Bind(door, endpoint.name(doorName)); errors.Is(err, unix.EADDRINUSE) {
		err = errAgain
	}
	if err == nil {
		err = unix.Listen(door, 4*Slots)
	}
	if err == nil {
		vault, err = buildVault(endpoint)
	}
	if err != nil {
		fds.Close(door)
		return -1, -1, err
	}
	return door, vault, nil
}

// knock asks the members for the door and the vault. Their greeting is one byte, the version.
func knock(endpoint Endpoint, patience time.Duration) (door, vault int, err error) {
	conn, err := fds.Track(unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|socketFlags, 0))
	if err != nil {
		return -1, -1, err
	}
	defer fds.Close(conn)
	if unix.Connect(conn, endpoint.name(doorName)) != nil {
		return -1, -1, errAgain
	}
	if !sameUser(conn) {
		return -1, -1, endpoint.inUse("held by another user")
	}
	// A member may be stopped just after it accepts, so the wait is short and the knock repeated.
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(conn), Events: unix.POLLIN}}, int(patience.Milliseconds()))
	var greeting [1]byte
	n, rights, err := receiveRights(conn, greeting[:], 0)
	if n == 1 && greeting[0] == version && len(rights) == 2 {
		return rights[0], rights[1], nil
	}
	fds.Close(rights...)
	switch {
	case n == 1:
		return -1, -1, endpoint.inUse(fmt.Sprintf("held by a softverbs that shares it by protocol version %d, not %d", greeting[0], version))
	case errors.Is(err, unix.EMFILE):
		return -1, -1, fmt.Errorf("receiving the shared sockets: %w", err)
	}
	return -1, -1, errAgain
}

// admit greets one newcomer, and reports whether there may be more.
func admit(door, vault int) bool {
	conn, _, err := unix.Accept4(door, socketFlags)
	if conn, err = fds.Track(conn, err); err != nil {
		return errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED)
	}
	defer fds.Close(conn)
	if sameUser(conn) {
		// On failure the newcomer knocks again.
		_ = unix.Sendmsg(conn, []byte{version}, unix.UnixRights(door, vault), nil, unix.MSG_NOSIGNAL)
	}
	return true
}

func sameUser(conn int) bool {
	peer, err := unix.GetsockoptUcred(conn, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(peer.Uid) == os.Geteuid()
}
