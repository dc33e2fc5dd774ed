package reuseport

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/kernel"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Where the kernel can't steer, as under gVisor and qemu-user, the first member starts an unsteered
// group. Only the common socket has the endpoint's port, so every packet arrives there. Each slot's
// socket has a port of its own, which the members find in a table and forward to.
//
// Its fd store holds one message, with the common socket and the registry. The message is longer
// than any in a steered group's store, and that is how a newcomer tells the two kinds apart.
const unsteeredMessage = "unsteered"

// CanSteer says that the kernel has all that a steered group needs.
func CanSteer() bool {
	return kernel.HasPortSteering() && kernel.HasPeekOffset() && kernel.HasDescriptionLocks()
}

func isUnsteered(fdStore int) bool {
	firstLength, err := unix.IoctlGetUint32(fdStore, unix.SIOCINQ)
	return err == nil && int(firstLength) == len(unsteeredMessage)
}

func buildUnsteeredStore(endpoint Endpoint) (int, error) {
	common, err := boundSocket(endpoint)
	if err != nil {
		return -1, err
	}
	defer fds.Close(common)
	registry, err := newRegistry(Slots)
	defer fds.Close(registry)
	if err != nil {
		return -1, err
	}
	fdStore, inlet, err := unixsock.Pair(unix.SOCK_DGRAM)
	if err != nil {
		return -1, err
	}
	defer fds.Close(inlet)
	err = unixsock.Send(inlet, []byte(unsteeredMessage), common, registry)
	if err == nil {
		err = unix.Bind(fdStore, endpoint.name(fdStoreName))
	}
	if err != nil {
		fds.Close(fdStore)
		return -1, err
	}
	return fdStore, nil
}

func boundSocket(endpoint Endpoint) (int, error) {
	socket, err := endpoint.Socket()
	if err != nil {
		return -1, err
	}
	if err := unix.Bind(socket, endpoint.Sockaddr()); err != nil {
		fds.Close(socket)
		return -1, err
	}
	return socket, nil
}

// peekOnlyMessage opens one of the descriptors in an fd store that holds a single message.
func peekOnlyMessage(fdStore, index int) (int, error) {
	_, rights, err := unixsock.Peek(fdStore, make([]byte, len(unsteeredMessage)))
	if err != nil {
		return -1, fmt.Errorf("opening a shared socket: %w", err)
	}
	if index >= len(rights) {
		fds.Close(rights...)
		return -1, errs.New(unix.EIO, "shared socket %d is missing", index)
	}
	fds.Close(rights[:index]...)
	fds.Close(rights[index+1:]...)
	return rights[index], nil
}

// openUnsteeredSocket makes the socket of the member's slot, and tells the others its port.
func (m *Member) openUnsteeredSocket() (int, error) {
	anyPort := Endpoint{AddrPort: netip.AddrPortFrom(m.endpoint.Addr(), 0), Interface: m.endpoint.Interface}
	socket, err := boundSocket(anyPort)
	if err != nil {
		return -1, err
	}
	bound, err := netdev.LocalAddr(socket)
	return socket, errors.Join(err, m.registry.table.enter(m.Slot, bound.Port()))
}

// Steered says that the kernel takes each packet to the socket of its slot. If not, the members must
// forward all that the common socket receives.
func (m *Member) Steered() bool { return m.registry.table == nil }

// PortOf returns the UDP port at which a slot's socket receives. It may be called at any time.
func (m *Member) PortOf(slot uint8) uint16 {
	if m.Steered() {
		return m.endpoint.Port()
	}
	return m.registry.table.portOf(slot)
}
