package reuseport

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// The devices that use TCP at an endpoint form a second group, whose fd store holds one listening
// socket. With a socket each, the kernel would give connections to members that are stopped.
const listenerStoreName = "listener1"

var listenerGroup = kind{"listener-door", listenerStoreName, buildListenerStore}

// Listener is one device's part in an endpoint's TCP port.
type Listener struct {
	// Socket listens. Any member may accept from it.
	Socket int

	group     group
	stopJoins func()
}

// JoinListener enters the devices that listen at an endpoint, or is the first there. It fails with
// EADDRINUSE if another program has the port.
func JoinListener(endpoint Endpoint, trusted unixsock.Group) (*Listener, error) {
	joined, err := listenerGroup.createOrJoinGroup(endpoint, trusted)
	if err != nil {
		return nil, err
	}
	l := &Listener{group: joined}
	l.Socket, err = peekOnlyMessage(joined.fdStore, 0)
	if err == nil {
		l.stopJoins, err = fds.WatchShared(joined.joinSocket, func() { joined.serveJoin(trusted, func() byte { return version }) })
	}
	if err != nil {
		fds.Close(l.Socket, joined.joinSocket, joined.fdStore)
		return nil, err
	}
	return l, nil
}

// Leave closes the member's descriptors. The port is free once the last has left.
func (l *Listener) Leave() {
	l.stopJoins()
	fds.Close(l.Socket, l.group.joinSocket, l.group.fdStore)
}

// buildListenerStore waits a little for a dying group to let go of the port, as buildFDStore does.
func buildListenerStore(endpoint Endpoint) (int, error) {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		fdStore, err := atHardLimit(func() (int, error) {
			return fillFDStore(endpoint.name(listenerStoreName), 1, func(uint8) (int, error) { return listen(endpoint) })
		})
		if err == nil {
			return fdStore, nil
		}
		if !errors.Is(err, unix.EADDRINUSE) || time.Since(start) > lingerTime {
			return -1, fmt.Errorf("listening on TCP port %d of %v: %w", endpoint.Port(), endpoint.Addr(), err)
		}
	}
}

func listen(endpoint Endpoint) (int, error) {
	// A client that stays silent for this many seconds costs no more than the kernel's note of its SYN.
	const deferAccept = 5
	fd, err := endpoint.StreamSocket()
	if err != nil {
		return fd, err
	}
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_DEFER_ACCEPT, deferAccept))
	if err == nil {
		err = unix.Bind(fd, endpoint.Sockaddr())
	}
	if err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	return fd, err
}
