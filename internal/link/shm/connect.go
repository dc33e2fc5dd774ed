package shm

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// Devices meet at abstract Unix sockets, which belong to a network namespace as addresses do. The
// writer connects and sends a greeting with the files of the ring and of its pool. The greeting is its address, and then the
// reader's if that is not the one in the socket's name. It needs no answer, so it can write at once.
// The connection then carries the doorbells, and its end tells each side that
// the other has gone.

// version is that of the greeting and the ring. Devices of different versions don't find each
// other, and use UDP.
const version = 3

// endpoint names a device on this host.
type endpoint struct {
	addr netip.Addr
	slot uint8
}

// path names a ring from its writer's side: the address that it sends from, and where to.
type path struct {
	source netip.Addr
	endpoint
}

func (e endpoint) socketName(port uint16) string {
	return fmt.Sprintf("@softverbs/shm%d/%v/%d", version, netip.AddrPortFrom(e.addr, port), e.slot)
}

func listen(at endpoint, port uint16) (int, error) {
	return unixsock.Listen(unix.SOCK_STREAM, at.socketName(port), maxPeers)
}

// connect makes a ring, and hands it to the device that will read it.
func (l *Link) connect(to path) (*writer, error) {
	at := endpoint{l.base.Locate(to.addr, to.slot), to.slot}
	socket, err := l.group.Dial(unix.SOCK_STREAM, at.socketName(l.own.Port))
	if err != nil {
		return nil, err
	}
	if l.pool == nil {
		l.pool, err = newPool()
		if err != nil {
			fds.Close(socket)
			return nil, err
		}
	}
	created, file, err := createRing()
	if err != nil {
		fds.Close(socket)
		return nil, err
	}
	defer fds.Close(file)
	source, dest := cmp.Or(to.source, l.own.Addr).As16(), to.addr.As16()
	greeting := source[:]
	if at.addr != to.addr {
		greeting = append(greeting, dest[:]...)
	}
	if err := unixsock.Send(socket, greeting, file, l.pool.file); err != nil {
		created.unmap()
		fds.Close(socket)
		return nil, err
	}
	return &writer{ring: created, socket: socket, to: to, pool: l.pool}, nil
}

// greet reads the writer's greeting. It returns EAGAIN if that hasn't come.
func (r *reader) greet() error {
	const addrSize = 16
	var greeting [2 * addrSize]byte
	n, files, err := unixsock.Receive(r.socket, greeting[:])
	if err != nil {
		return err
	}
	defer fds.Close(files...)
	if n != addrSize && n != 2*addrSize || len(files) != 2 {
		return errors.New("a shared-memory peer sent no address or no ring")
	}
	r.source = [addrSize]byte(greeting[:])
	r.packet.Source = netip.AddrFrom16(r.source).Unmap()
	if n > addrSize {
		r.packet.Dest = netip.AddrFrom16([addrSize]byte(greeting[addrSize:])).Unmap()
	}
	r.pool, err = mapPool(files[1], unix.PROT_READ)
	if err == nil {
		r.ring, err = mapRing(files[0])
	}
	if err == nil {
		r.control.accepted.Store(1)
	}
	return err
}
