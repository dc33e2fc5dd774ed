package reuseport

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// joinSocketName ends the join socket's abstract name. Every release must use the same one.
const joinSocketName = "door"

// kind is what a group shares.
type kind struct {
	// joinName and storeName end the abstract names of its join socket and its fd store.
	joinName, storeName string
	build               func(Endpoint) (fdStore int, err error)
}

var udpGroup = kind{joinSocketName, fdStoreName, buildFDStore}

const otherUser = "held by another user, who shares it only if both of you name a --group"

// errRefused means that a member hung up on a newcomer of another user.
var errRefused = errors.New("refused")

// group holds the two descriptors that make a process a member at an endpoint.
type group struct {
	joinSocket, fdStore int
}

// createGroup starts a group, or returns errAgain if there is one. The first process to bind the
// join socket's name is the one that creates the group.
func (k kind) createGroup(endpoint Endpoint) (group, error) {
	joinSocket, err := unixsock.Listen(unix.SOCK_SEQPACKET, endpoint.name(k.joinName).Name, 4*Slots)
	if errors.Is(err, unix.EADDRINUSE) {
		return group{}, errAgain
	}
	if err != nil {
		return group{}, err
	}
	fdStore, err := k.build(endpoint)
	if err != nil {
		fds.Close(joinSocket)
		return group{}, err
	}
	return group{joinSocket, fdStore}, nil
}

// requestJoin asks the members for the group's descriptors. The answer's one byte is the version.
func (k kind) requestJoin(endpoint Endpoint, trusted unixsock.Group, timeout time.Duration) (group, error) {
	conn, err := trusted.Dial(unix.SOCK_SEQPACKET, endpoint.name(k.joinName).Name)
	switch {
	case errors.Is(err, unixsock.ErrOtherUser):
		return group{}, endpoint.inUse(otherUser)
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.EAGAIN):
		return group{}, errAgain
	case err != nil:
		return group{}, fmt.Errorf("connecting to the other devices on %v: %w", endpoint.Addr(), err)
	}
	defer fds.Close(conn)
	// A member may be stopped just after it accepts, so the wait is short and the request is repeated.
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(conn), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
	var answer [1]byte
	n, received, err := unixsock.Receive(conn, answer[:])
	if n == 1 && answer[0] >= version && answer[0] <= unsteeredVersion && len(received) == 2 {
		return group{joinSocket: received[0], fdStore: received[1]}, nil
	}
	fds.Close(received...)
	switch {
	case n == 1:
		return group{}, endpoint.inUse(fmt.Sprintf("held by a softverbs that shares it by protocol version %d, not %d", answer[0], version))
	case (err == nil || errors.Is(err, unix.ECONNRESET)) && unixsock.CheckPeer(conn) != nil:
		return group{}, errRefused
	case errors.Is(err, unix.EMFILE):
		return group{}, fmt.Errorf("receiving the shared sockets: %w", err)
	}
	return group{}, errAgain
}

// serveJoin answers one request to join.
func (g group) serveJoin(trusted unixsock.Group, version func() byte) {
	conn, err := trusted.Accept(g.joinSocket)
	if err != nil {
		return
	}
	defer fds.Close(conn)
	_ = unixsock.Send(conn, []byte{version()}, g.joinSocket, g.fdStore) // On failure the newcomer asks again.
}
