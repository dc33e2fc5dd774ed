package shm

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Devices meet at abstract Unix sockets, which belong to a network namespace as addresses do. The
// writer connects and sends a greeting, its address, with the ring's file. It needs no answer, so
// it can write at once. The connection then carries the doorbells, and its end tells each side that
// the other has gone.

// version is that of the greeting and the ring. Devices of different versions don't find each
// other, and use UDP.
const version = 2

// endpoint names a device on this host.
type endpoint struct {
	addr netip.Addr
	slot uint8
}

func (e endpoint) socketName(port uint16) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: fmt.Sprintf("@softverbs/shm%d/%v/%d", version, netip.AddrPortFrom(e.addr, port), e.slot)}
}

func newSocket() (int, error) {
	return fds.Track(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
}

func listen(at endpoint, port uint16) (int, error) {
	socket, err := newSocket()
	if err != nil {
		return -1, err
	}
	if err = unix.Bind(socket, at.socketName(port)); err == nil {
		err = unix.Listen(socket, maxPeers)
	}
	if err != nil {
		fds.Close(socket)
		return -1, err
	}
	return socket, nil
}

func checkOwner(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err == nil && int(peer.Uid) != os.Geteuid() {
		err = fmt.Errorf("the peer belongs to user %d", peer.Uid)
	}
	return err
}

func connect(from netip.Addr, to endpoint, port uint16) (w *writer, err error) {
	w = &writer{to: to}
	if w.socket, err = newSocket(); err != nil {
		return nil, err
	}
	if err = unix.Connect(w.socket, to.socketName(port)); err == nil {
		err = checkOwner(w.socket)
	}
	file := -1
	if err == nil {
		w.ring, file, err = createRing()
	}
	if err == nil {
		greeting := from.As16()
		err = unix.Sendmsg(w.socket, greeting[:], unix.UnixRights(file), nil, unix.MSG_NOSIGNAL)
	}
	fds.Close(file)
	if err != nil {
		w.unmap()
		fds.Close(w.socket)
		return nil, err
	}
	return w, nil
}

// greet reads the writer's greeting. It returns EAGAIN if that hasn't come.
func (r *reader) greet() error {
	var addr [16]byte
	control := make([]byte, unix.CmsgSpace(4))
	n, controlLength, _, _, err := unix.Recvmsg(r.socket, addr[:], control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return err
	}
	var files []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlLength]); len(messages) == 1 {
		files, _ = unix.ParseUnixRights(&messages[0])
	}
	defer func() {
		for _, file := range files {
			_ = unix.Close(file)
		}
	}()
	if n != len(addr) || len(files) != 1 {
		return errors.New("a shared-memory peer sent no address or no ring, or this process has no descriptor left")
	}
	r.packet.Source = netip.AddrFrom16(addr).Unmap()
	r.ring, err = mapRing(files[0])
	return err
}
