// Package reuseport lets the devices of one user or group, in any processes, share a UDP address and port.
// It hands each a socket and knows nothing of packets but where the steering byte is.
//
// The first member binds a fixed group of SO_REUSEPORT sockets: one for each slot and a common
// one. A classic BPF program picks among them by the top byte of the destination QP number.
// Closing a socket would renumber the rest, so all of them stay in flight in the queue of a Unix
// socket, the fd store, which each member holds and only peeks at. Each member also holds the join
// socket, a listener with an abstract name, at which any running member hands both to a newcomer.
// If all members are stopped, the newcomer copies the two from one of them, where the kernel allows.
//
// A slot is held by binding an abstract name, and a port by locking a range of a file in the
// fd store. The kernel frees both when their holder dies, and no member waits for another's lock.
package reuseport

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

const (
	// Slots is how many devices may share an address. They are numbered from 1.
	Slots = 120
	// SteeringByte is the offset, in a UDP payload, of the slot that it is for.
	SteeringByte = 5
	// SecretSize is the length of Member.Secret.
	SecretSize = 16

	// version covers the answer to a join, the fd store, the registry and what members send each other.
	version = 1

	socketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	// lingerTime is how long the sockets of a dying last member may take to close.
	lingerTime = 500 * time.Millisecond
	// firstJoinTimeout is how long a newcomer waits for the answer to its first request.
	firstJoinTimeout = 100 * time.Millisecond
	// joinTime is how long a newcomer waits for a member that runs.
	joinTime = 5 * time.Second
	// maxRefusals is how often a newcomer lets members of another user hang up on it.
	maxRefusals = 32
)

// Member is one device's part in an endpoint. Records may be called at any time after TakeSlot, and
// the other methods one at a time.
type Member struct {
	Slot uint8
	// Socket receives what is sent to Slot. It may hold packets for the slot's last owner.
	Socket int
	// Secret is known to the members alone.
	Secret [SecretSize]byte

	endpoint Endpoint
	fdStore  int
	// slotName is the socket whose abstract name holds the slot.
	slotName int
	registry registry
	// joins serves the join socket.
	joins *fds.Watcher
}

// errAgain means that the group changed under a newcomer, or didn't answer.
var errAgain = errors.New("try again")

// Join enters the devices at an endpoint, or is the first there. The member has no slot yet.
func Join(endpoint Endpoint, trusted unixsock.Group) (*Member, error) {
	joined, err := createOrJoinGroup(endpoint, trusted)
	if err != nil {
		return nil, err
	}
	m := &Member{endpoint: endpoint, fdStore: joined.fdStore, Socket: -1, slotName: -1}
	m.joins = fds.Watch(joined.joinSocket, func() bool { return joined.serveJoin(trusted) })
	if err := m.openRegistry(); err != nil {
		m.Leave()
		return nil, err
	}
	return m, nil
}

// createOrJoinGroup gets the group's descriptors, by making them or from a member.
func createOrJoinGroup(endpoint Endpoint, trusted unixsock.Group) (group, error) {
	start, refusals := time.Now(), 0
	for timeout := firstJoinTimeout; ; timeout = min(timeout*3/2, time.Second) {
		joined, err := createGroup(endpoint)
		if errors.Is(err, errAgain) {
			joined, err = requestJoin(endpoint, trusted, timeout)
		}
		// Any member may answer, and some may have named the group where others have not.
		if errors.Is(err, errRefused) {
			refusals++
			if refusals == maxRefusals {
				return group{}, endpoint.inUse(otherUser)
			}
			err = errAgain
		}
		if errors.Is(err, errAgain) && time.Since(start) >= firstJoinTimeout {
			joined, err = copyFromMember(endpoint)
		}
		if !errors.Is(err, errAgain) {
			return joined, err
		}
		if time.Since(start) > joinTime {
			return group{}, endpoint.inUse("held by softverbs processes that are all stopped, and one must run for another to join")
		}
		time.Sleep(time.Millisecond)
	}
}

// TakeSlot makes a slot the member's, in place of any that it has. It fails with EADDRINUSE if
// another member has it.
func (m *Member) TakeSlot(slot uint8) (err error) {
	m.dropSlot()
	m.slotName, err = holdName(m.endpoint.name(slot))
	if errors.Is(err, unix.EADDRINUSE) {
		return m.endpoint.inUse(fmt.Sprintf("shared by %d devices already, which is the limit", Slots))
	}
	if err != nil {
		return err
	}
	m.Slot = slot
	m.Socket, err = peek(m.fdStore, slot)
	return err
}

func (m *Member) dropSlot() {
	if m.Socket >= 0 {
		_ = shrink(m.Socket) // This only saves memory.
	}
	fds.Close(m.Socket, m.slotName)
	m.Socket = -1
	m.slotName = -1
}

// Common opens the socket that receives what is for no slot, QP 1 above all. Every member reads
// it. The caller closes it before Leave.
func (m *Member) Common() (int, error) { return peek(m.fdStore, commonItem) }

// Leave frees the slot and its ports.
func (m *Member) Leave() {
	fds.Close(m.registry.file)
	m.dropSlot()
	m.joins.Close()
	fds.Close(m.fdStore)
}
