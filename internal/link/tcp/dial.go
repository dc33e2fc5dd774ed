package tcp

import (
	"crypto/sha256"
	"errors"
	"io"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/wire"
)

// dialing is a connection from its connect to its welcome.
type dialing struct {
	link     *Link
	socket   int
	hello    hello
	isSent   bool
	welcome  []byte
	deadline time.Time
	// done is given the socket, which it must close, or an error.
	done func(socket int, w welcome, err error)
}

// dial connects to the listener at an address. It may call done before it returns.
func (l *Link) dial(at netip.Addr, h hello, done func(socket int, w welcome, err error)) {
	d := &dialing{link: l, hello: h, done: done, deadline: time.Now().Add(l.handshakeTimeout)}
	d.hello.fromSlot = l.own.Slot
	d.hello.remote = netip.AddrPortFrom(at, l.own.Port)
	token := sha256.Sum256(appendAddr(l.secret[:], h.dest))
	d.hello.token = [tokenSize]byte(token[:])

	source := h.source
	if h.toSlot != 0 && l.isLocal(at) && l.base.Presence(h.dest, wire.NewQPN(h.toSlot, 0)) == link.Present {
		d.deadline = time.Now().Add(l.idleTimeout) // The peer may be stopped.
		if at.Is4() {
			// One address has too few ports for all pairs of a large node.
			source = netip.AddrFrom4([4]byte{127, 1, 0, l.own.Slot})
		}
	}
	var err error
	d.socket, err = l.connect(source, d.hello.remote)
	if err == nil {
		err = l.watch(d.socket, unix.EPOLLOUT, d)
	}
	if err != nil {
		done(-1, welcome{}, err)
	}
}

func (l *Link) connect(source netip.Addr, to netip.AddrPort) (int, error) {
	if l.streams >= maxStreams {
		return -1, unix.EMFILE
	}
	from := l.endpoint(source, 0)
	dest := reuseport.Endpoint{AddrPort: to, Interface: from.Interface}
	socket, err := dest.StreamSocket()
	if err != nil {
		return -1, err
	}
	if source.Is4() == to.Addr().Is4() {
		_ = unix.SetsockoptInt(socket, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) // This only saves ports.
		err = unix.Bind(socket, from.Sockaddr())
	}
	if err == nil {
		err = unix.Connect(socket, dest.Sockaddr())
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		fds.Close(socket)
		return -1, err
	}
	return socket, nil
}

func (d *dialing) ready(uint32) {
	if !d.isSent {
		if err := d.sendHello(); err != nil {
			d.close(err)
		}
		return
	}
	complete, err := readExactly(d.socket, &d.welcome, welcomeSize)
	var w welcome
	if complete {
		w, err = parseWelcome(d.welcome)
	}
	if err != nil {
		d.close(err)
	} else if complete {
		d.link.unwatch(d.socket)
		d.link.noteTranslation(d.hello.dest, w.translated)
		d.done(d.socket, w, nil)
	}
}

func (d *dialing) sendHello() (err error) {
	d.isSent = true
	d.link.rewatch(d.socket, unix.EPOLLIN)
	d.hello.local, err = netdev.LocalAddr(d.socket)
	if err != nil {
		return err
	}
	// A new socket has room for all of it, and a failed connect gives its error here.
	return unix.Send(d.socket, d.hello.marshal(), unix.MSG_NOSIGNAL)
}

// readExactly adds what waits to a hello or a welcome, and reads nothing that follows it.
func readExactly(socket int, message *[]byte, size int) (complete bool, err error) {
	var part [helloSize]byte
	switch n, err := unix.Read(socket, part[:size-len(*message)]); {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return false, nil
	case err != nil:
		return false, err
	case n == 0:
		return false, io.ErrUnexpectedEOF
	default:
		*message = append(*message, part[:n]...)
		return len(*message) == size, checkMagic(*message)
	}
}

func (d *dialing) tick(now time.Time) {
	if now.After(d.deadline) {
		d.close(unix.ETIMEDOUT)
	}
}

func (d *dialing) close(cause error) {
	d.link.closeSocket(d.socket)
	if !d.link.closed {
		d.done(-1, welcome{}, cause)
	}
}
