package reuseport

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// Directory says which devices are where on this host, whoever owns them. Its methods but PickSlot
// and Close may be called concurrently.
type Directory struct {
	port uint16
	// socket looks names up, and holds the one that reserves a slot on the whole host, if any.
	socket int
}

// PickSlot opens the directory of a UDP port, and gives one slot to all of a device's members.
//
// It prefers a slot that no device at any address has. An address that the device gets later then
// has the slot free too, and a slot names one device where two groups answer to one address. It
// picks at random, so that a dead process's QP numbers are unlikely to return soon.
func PickSlot(port uint16, members []*Member) (d *Directory, slot uint8, err error) {
	for _, slots := range [][2]int{{1, lowSlots}, {lowSlots + 1, Slots}} {
		for _, alone := range []bool{true, false} {
			for _, index := range rand.Perm(slots[1] - slots[0] + 1) {
				slot = uint8(slots[0] + index)
				d, err = trySlot(port, slot, alone, members)
				if !errors.Is(err, unix.EADDRINUSE) {
					return d, slot, err
				}
			}
		}
	}
	return nil, 0, err
}

func trySlot(port uint16, slot uint8, alone bool, members []*Member) (d *Directory, err error) {
	d = &Directory{port: port}
	if alone {
		d.socket, err = holdName(&unix.SockaddrUnix{Name: fmt.Sprintf("@softverbs/host:%d/%d", port, slot)})
	} else {
		d.socket, err = unixsock.Open(unix.SOCK_DGRAM)
	}
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		if err := m.TakeSlot(slot); err != nil {
			d.Close()
			return nil, err
		}
	}
	return d, nil
}

// bindName returns a datagram socket that has an abstract name.
func bindName(name *unix.SockaddrUnix) (int, error) {
	socket, err := unixsock.Open(unix.SOCK_DGRAM)
	if err != nil {
		return -1, err
	}
	if err := unix.Bind(socket, name); err != nil {
		fds.Close(socket)
		return -1, err
	}
	return socket, nil
}

// holdName is bindName for a socket that receives nothing.
func holdName(name *unix.SockaddrUnix) (int, error) {
	socket, err := bindName(name)
	if err == nil {
		_ = unix.Shutdown(socket, unix.SHUT_RD) // It can't fail on a Unix socket.
	}
	return socket, err
}

// Holds reports whether a device, running or stopped, has a slot at an address.
func (d *Directory) Holds(addr netip.Addr, slot uint8) bool {
	return d.exists(d.at(addr, 0).name(slot))
}

// Serves reports whether any device is at an address.
func (d *Directory) Serves(addr netip.Addr) bool { return d.exists(d.at(addr, 0).name(fdStoreName)) }

// Vacant reports whether no program at all has the port at an address of one of this host's interfaces.
func (d *Directory) Vacant(addr netip.Addr, interfaceIndex int) bool {
	return d.at(addr, interfaceIndex).tryBind() == nil
}

func (d *Directory) at(addr netip.Addr, interfaceIndex int) Endpoint {
	return Endpoint{netip.AddrPortFrom(addr, d.port), interfaceIndex}
}

// exists looks a name up by connecting to it, which wakes nobody.
func (d *Directory) exists(name *unix.SockaddrUnix) bool {
	return !errors.Is(unix.Connect(d.socket, name), unix.ECONNREFUSED)
}

// Close frees the slot on the host.
func (d *Directory) Close() { fds.Close(d.socket) }
