// Package reuseport lets the devices of one user, in any processes, share a UDP address and port.
// It hands each a socket and knows nothing of packets but where the steering byte is.
//
// The first member binds a fixed group of SO_REUSEPORT sockets: one for each slot and a common
// one. A classic BPF program picks among them by the top byte of the destination QP number.
// Closing a socket would renumber the rest, so all of them stay in flight in the queue of a Unix
// socket, the fd store, which each member holds and only peeks at. Each member also holds the join
// socket, a listener with an abstract name, at which any running member hands both to a newcomer.
// If all members are stopped, the newcomer copies the two from one of them, where the kernel allows.
//
// A slot is held by binding an abstract name, and a service ID by locking a range of a file in the
// fd store. The kernel frees both when their holder dies, and no member waits for another's lock.
package reuseport

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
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
)

// Member is one device's part in an endpoint. Its methods but Leave may be called concurrently.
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
	// registry is the file whose locks hold the member's service IDs.
	registry int
	// joins serves the join socket.
	joins *fds.Watcher
}

// errAgain means that the group changed under a newcomer, or didn't answer.
var errAgain = errors.New("try again")

// Join takes a free slot at an endpoint.
func Join(endpoint Endpoint) (*Member, error) {
	joined, err := createOrJoinGroup(endpoint)
	if err != nil {
		return nil, err
	}
	m := &Member{endpoint: endpoint, fdStore: joined.fdStore, Socket: -1, slotName: -1, registry: -1}
	m.joins = fds.Watch(joined.joinSocket, joined.serveJoin)
	err = m.takeSlot()
	if err == nil {
		err = m.openRegistry()
	}
	if err != nil {
		m.Leave()
		return nil, err
	}
	return m, nil
}

// createOrJoinGroup gets the group's descriptors, by making them or from a member.
func createOrJoinGroup(endpoint Endpoint) (group, error) {
	start := time.Now()
	for timeout := firstJoinTimeout; ; timeout = min(timeout*3/2, time.Second) {
		joined, err := createGroup(endpoint)
		if errors.Is(err, errAgain) {
			joined, err = requestJoin(endpoint, timeout)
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

// takeSlot picks at random, so that a dead process's QP numbers are unlikely to return soon.
func (m *Member) takeSlot() (err error) {
	m.slotName, err = unixsock.Open(unix.SOCK_DGRAM)
	if err != nil {
		return err
	}
	if err := unix.Shutdown(m.slotName, unix.SHUT_RD); err != nil {
		return err
	}
	for _, index := range rand.Perm(Slots) {
		m.Slot = uint8(index + 1)
		err = unix.Bind(m.slotName, m.endpoint.name(m.Slot))
		if errors.Is(err, unix.EADDRINUSE) {
			continue
		}
		if err == nil {
			m.Socket, err = peek(m.fdStore, m.Slot)
		}
		return err
	}
	return m.endpoint.inUse(fmt.Sprintf("shared by %d devices already, which is the limit", Slots))
}

// Common opens the socket that receives what is for no slot, QP 1 above all. Every member reads
// it. The caller closes it before Leave.
func (m *Member) Common() (int, error) { return peek(m.fdStore, commonItem) }

// Holds reports whether a device, running or stopped, has a slot at an address on this host.
func (m *Member) Holds(addr netip.Addr, slot uint8) bool { return m.exists(m.at(addr).name(slot)) }

// Serves reports whether any device is at an address on this host.
func (m *Member) Serves(addr netip.Addr) bool { return m.exists(m.at(addr).name(fdStoreName)) }

// Vacant reports whether an address is this host's, and no program at all has the port there.
func (m *Member) Vacant(addr netip.Addr) bool {
	endpoint := m.at(addr)
	return (addr.IsLoopback() || endpoint.isLocal()) && endpoint.tryBind() == nil
}

func (m *Member) at(addr netip.Addr) Endpoint {
	return Endpoint{netip.AddrPortFrom(addr, m.endpoint.Port()), m.endpoint.Interface}
}

// exists looks a name up by connecting to it, which wakes nobody.
func (m *Member) exists(name *unix.SockaddrUnix) bool {
	return !errors.Is(unix.Connect(m.slotName, name), unix.ECONNREFUSED)
}

// Leave frees the slot and its services.
func (m *Member) Leave() {
	if m.Socket >= 0 {
		_ = shrink(m.Socket) // This only saves memory.
	}
	fds.Close(m.registry, m.Socket, m.slotName)
	m.joins.Close()
	fds.Close(m.fdStore)
}
