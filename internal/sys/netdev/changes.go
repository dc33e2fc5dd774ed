package netdev

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Changes is a tracked, non-blocking socket that is readable once an interface or an address changes.
type Changes int

// Subscribe opens the socket. Call Read afterwards, so that no change is missed.
func Subscribe() (Changes, error) {
	socket, err := fds.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return -1, fmt.Errorf("watch the network interfaces: %w", err)
	}
	// gVisor refuses, and the socket then stays silent.
	_ = unix.Bind(socket, &unix.SockaddrNetlink{Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR})
	return Changes(socket), nil
}

// ReportsChanges says whether the kernel lets Subscribe hear of changes.
func ReportsChanges() bool {
	changes, err := Subscribe()
	if err != nil {
		return false
	}
	defer fds.Close(int(changes))
	name, _ := unix.Getsockname(int(changes))
	bound, ok := name.(*unix.SockaddrNetlink)
	return ok && bound.Groups != 0
}

// Take empties the socket, and reports whether anything has changed. It also returns the states that
// interfaces have passed through, without their addresses, since a brief one is over before a Read.
func (c Changes) Take() (states []Interface, changed bool) {
	const mostBatches, batchSize = 1024, 16 << 10
	if _, _, err := unix.Recvfrom(int(c), nil, unix.MSG_PEEK); errors.Is(err, unix.EAGAIN) {
		return nil, false
	}
	batch := make([]byte, batchSize)
	for range mostBatches {
		n, _, err := unix.Recvfrom(int(c), batch, 0)
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // ENOBUFS says that some messages were lost.
			return states, changed || errors.Is(err, unix.EAGAIN)
		}
		changed = true
		states = append(states, parseLinks(batch[:max(n, 0)])...)
	}
	return states, true
}
