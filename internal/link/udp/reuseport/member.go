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
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

const (
	// Slots is how many devices may share an address. They are numbered from 1: the top byte of a QP
	// number is all that steers a packet, and 0 and 255 belong to QP 1 and to multicast.
	Slots = 254
	// lowSlots is how many the first release had. Its members lose what they should pass on to a higher
	// slot, so those are taken last, and never beside one of its members.
	lowSlots = 120
	// SteeringByte is the offset, in a UDP payload, of the slot that it is for.
	SteeringByte = 5
	// SecretSize is the length of Member.Secret.
	SecretSize = 16

	// version covers the answer to a join, the fd store, the registry and what members send each other.
	version = 1
	// highSlotVersion is given in its place while a slot above lowSlots is in use, so that the first
	// release stays out and says why.
	highSlotVersion = 2
	// unsteeredVersion is given by an unsteered group, for the same reason.
	unsteeredVersion = 3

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

	// Mailbox is the Unix datagram socket whose abstract name holds the slot. Any process of this host
	// may write to it.
	Mailbox int

	endpoint Endpoint
	group    group
	// slots is how many the group has.
	slots uint8
	// hasHighSlot is for the thread that serves joins. The kernel shows only the locks of others.
	hasHighSlot atomic.Bool
	registry    registry
	// stopJoins, if not nil, ends the serving of the join socket.
	stopJoins func()
}

// errAgain means that the group changed under a newcomer, or didn't answer.
var errAgain = errors.New("try again")

// Join enters the devices at an endpoint, or is the first there. The member has no slot yet.
func Join(endpoint Endpoint, trusted unixsock.Group) (*Member, error) {
	joined, err := udpGroup.createOrJoinGroup(endpoint, trusted)
	if err != nil {
		return nil, err
	}
	m := &Member{endpoint: endpoint, group: joined, Socket: -1, Mailbox: -1, registry: registry{file: -1}}
	err = m.openRegistry()
	if err == nil {
		m.stopJoins, err = fds.WatchShared(joined.joinSocket, func() { joined.serveJoin(trusted, m.version) })
	}
	if err != nil {
		m.Leave()
		return nil, err
	}
	return m, nil
}

func (m *Member) version() byte {
	if !m.Steered() {
		return unsteeredVersion
	}
	if _, found := m.registry.anyLock(highSlotMark, 1); found || m.hasHighSlot.Load() {
		return highSlotVersion
	}
	return version
}

// createOrJoinGroup gets the group's descriptors, by making them or from a member.
func (k kind) createOrJoinGroup(endpoint Endpoint, trusted unixsock.Group) (group, error) {
	start, refusals := time.Now(), 0
	for timeout := firstJoinTimeout; ; timeout = min(timeout*3/2, time.Second) {
		joined, err := k.createGroup(endpoint)
		if errors.Is(err, errAgain) {
			joined, err = k.requestJoin(endpoint, trusted, timeout)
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
			joined, err = k.copyFromMember(endpoint)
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
	if slot > m.slots {
		return m.endpoint.inUse(fmt.Sprintf("shared by %d devices already, which is the limit if the first had an older softverbs or a hard ulimit -n below 4096", m.slots))
	}
	m.Mailbox, err = bindName(m.endpoint.name(slot))
	if errors.Is(err, unix.EADDRINUSE) {
		return m.endpoint.inUse(fmt.Sprintf("shared by %d devices already, which is the limit", Slots))
	}
	if err == nil && slot > lowSlots && m.Steered() {
		err = m.markHighSlot()
	}
	if err != nil {
		return err
	}
	m.Slot = slot
	if m.Steered() {
		m.Socket, err = peek(m.group.fdStore, itemOf(slot))
	} else {
		m.Socket, err = m.openUnsteeredSocket()
	}
	return err
}

// markHighSlot keeps the first release out of the group, unless it is there already.
func (m *Member) markHighSlot() error {
	m.hasHighSlot.Store(true)
	if err := m.registry.lock(unix.F_RDLCK, highSlotMark, 1); err != nil {
		return err
	}
	if _, othersHaveLooked := m.registry.anyLock(highSlotMark, 1); othersHaveLooked {
		return nil
	}
	for slot := range uint8(lowSlots) {
		// The first release shuts the socket that has its slot's name.
		if errors.Is(m.Post(m.endpoint.Addr(), slot+1, nil), unix.EPIPE) {
			return m.endpoint.inUse(fmt.Sprintf("shared by %d devices already, which is the limit while one of them has an older softverbs", lowSlots))
		}
	}
	return nil
}

// Post sends a message to the mailbox of a slot at any address of this host. It fails with ECONNREFUSED
// if no device has the slot, with EPIPE if that is of the first release, and with EAGAIN if its mailbox
// is full.
func (m *Member) Post(addr netip.Addr, slot uint8, message []byte) error {
	to := Endpoint{AddrPort: netip.AddrPortFrom(addr, m.endpoint.Port())}
	return unix.Sendto(m.Mailbox, message, unix.MSG_NOSIGNAL, to.name(slot))
}

func (m *Member) dropSlot() {
	if m.Socket >= 0 {
		_ = shrink(m.Socket) // This only saves memory.
	}
	if m.hasHighSlot.Swap(false) {
		_ = m.registry.lock(unix.F_UNLCK, highSlotMark, 1) // Removing a whole lock can't fail.
	}
	fds.Close(m.Socket, m.Mailbox)
	m.Socket = -1
	m.Mailbox = -1
}

// Common opens the socket that receives what is for no slot, QP 1 above all. Any member may read
// it. The caller closes it before Leave.
func (m *Member) Common() (int, error) {
	if !m.Steered() {
		return peekOnlyMessage(m.group.fdStore, 0)
	}
	return peek(m.group.fdStore, commonItem)
}

// Leave frees the slot and its ports.
func (m *Member) Leave() {
	if m.stopJoins != nil {
		m.stopJoins()
	}
	m.hasHighSlot.Store(false) // Its lock goes with the file.
	fds.Close(m.registry.file)
	m.dropSlot()
	fds.Close(m.group.joinSocket, m.group.fdStore)
}
