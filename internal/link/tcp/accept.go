package tcp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/allow"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// The devices at an address share one listening socket. Whichever accepts a connection reads its hello,
// and hands the socket to the device that it is for, so data takes no extra hop.

// listener is a link's part in the port of one address.
type listener struct {
	shared *reuseport.Listener
	stop   func()
	// door is the Unix socket at which others hand over connections.
	door int
}

// maxGreetings bounds the connections whose hello has yet to come. The oldest makes room.
const maxGreetings = 256

func (l *Link) doorName(addr netip.Addr, slot uint8) string {
	return fmt.Sprintf("@softverbs/tcp%d/%v/%d", version, netip.AddrPortFrom(addr, l.own.Port), slot)
}

func (l *Link) listen(addr netip.Addr) (*listener, error) {
	door, err := unixsock.Listen(unix.SOCK_SEQPACKET, l.doorName(addr, l.own.Slot), maxStreams)
	if err != nil {
		return nil, err
	}
	if err := l.watch(door, unix.EPOLLIN, onReady(func() { l.openDoor(door) })); err != nil {
		return nil, err
	}
	at := &listener{door: door}
	at.shared, err = reuseport.JoinListener(l.endpoint(addr, l.own.Port), l.group)
	if err == nil {
		at.stop, err = fds.WatchShared(at.shared.Socket, func() { l.accepted.accept(at.shared.Socket) })
	}
	if err != nil {
		l.closeListener(at)
		return nil, err
	}
	return at, nil
}

func (l *Link) closeListener(at *listener) {
	if at.stop != nil {
		at.stop()
	}
	if at.shared != nil {
		at.shared.Leave()
	}
	l.closeSocket(at.door)
}

// acceptQueue passes sockets from the thread that accepts them to the shard.
type acceptQueue struct {
	// eventFD is readable while sockets wait.
	eventFD int
	// mu guards sockets.
	mu      sync.Mutex
	sockets []int
}

func (q *acceptQueue) accept(listener int) {
	socket, err := fds.Accept(listener)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		time.Sleep(time.Millisecond) // The listener stays readable, and this thread would spin.
	}
	if err != nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.sockets) >= maxStreams {
		refuse(socket, statusBusy)
		return
	}
	q.sockets = append(q.sockets, socket)
	_, _ = unix.Write(q.eventFD, []byte{1, 7: 0}) // The count is read before it could fill.
}

func (q *acceptQueue) take() []int {
	q.mu.Lock()
	defer q.mu.Unlock()
	var count [8]byte
	_, _ = unix.Read(q.eventFD, count[:]) // This only resets it.
	sockets := q.sockets
	q.sockets = nil
	return sockets
}

func refuse(socket int, why status) {
	_ = unix.Send(socket, welcome{status: why}.marshal(), unix.MSG_NOSIGNAL) // The dialer may have gone.
	fds.Close(socket)
}

// greeting is a connection whose hello has yet to come: from its dialer, or else through the door.
type greeting struct {
	link     *Link
	socket   int
	isDoor   bool
	text     []byte
	deadline time.Time
}

func (l *Link) greet(socket int, isDoor bool) {
	g := &greeting{link: l, socket: socket, isDoor: isDoor, deadline: time.Now().Add(l.handshakeTimeout)}
	if l.watch(socket, unix.EPOLLIN, g) != nil {
		return
	}
	l.greetings = append(l.greetings, g)
	g.ready(unix.EPOLLIN)
	if len(l.greetings) > maxGreetings {
		l.greetings[0].close(nil)
	}
}

func (l *Link) openDoor(door int) {
	for range len(l.events) {
		socket, err := l.group.Accept(door)
		if err == nil {
			l.greet(socket, true)
		} else if !errors.Is(err, unixsock.ErrOtherUser) {
			return
		}
	}
}

func (g *greeting) ready(uint32) {
	if g.isDoor {
		g.takeOver()
		return
	}
	switch complete, err := readExactly(g.socket, &g.text, helloSize); {
	case errors.Is(err, errVersion):
		_ = unix.Send(g.socket, welcome{status: statusBusy}.marshal(), unix.MSG_NOSIGNAL) // It shows this side's version.
		g.close(err)
	case err != nil:
		g.close(err)
	case complete:
		g.end()
		g.link.unwatch(g.socket)
		g.link.route(g.socket, g.text, true)
	}
}

func (g *greeting) takeOver() {
	text := make([]byte, helloSize)
	n, sockets, err := unixsock.Receive(g.socket, text)
	if errors.Is(err, unix.EAGAIN) {
		return
	}
	g.close(nil)
	if len(sockets) != 1 {
		fds.Close(sockets...)
		return
	}
	g.link.route(sockets[0], text[:n], false)
}

func (g *greeting) tick(now time.Time) {
	if now.After(g.deadline) {
		g.close(nil)
	}
}

func (g *greeting) end() {
	g.link.greetings = slices.DeleteFunc(g.link.greetings, func(other *greeting) bool { return other == g })
}

func (g *greeting) close(cause error) {
	if errors.Is(cause, errNotSoftverbs) || errors.Is(cause, errVersion) {
		g.link.counters.Inc(stats.DroppedMalformed)
		g.link.report(remoteAddr(g.socket).Addr(), cause)
	}
	g.end()
	g.link.closeSocket(g.socket)
}

func remoteAddr(socket int) netip.AddrPort {
	switch remote, _ := unix.Getpeername(socket); remote := remote.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(remote.Addr), uint16(remote.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(remote.Addr).Unmap(), uint16(remote.Port))
	}
	return netip.AddrPort{}
}

// route takes a connection whose hello has come, or hands it to another device if it may.
func (l *Link) route(socket int, text []byte, mayHandOver bool) {
	h, err := parseHello(text)
	local, localErr := netdev.LocalAddr(socket)
	remote := remoteAddr(socket)
	if err != nil || localErr != nil || !remote.IsValid() {
		fds.Close(socket)
		return
	}
	w := welcome{slot: h.toSlot, translated: h.local != remote || h.remote != local}
	// Only a device of this host may speak for another address than its socket's, and then for one of this host.
	if w.translated || !l.isOwned(remote.Addr()) || !l.isOwned(h.source) || !l.isOwned(h.dest) {
		h.source = remote.Addr()
		h.dest = local.Addr()
	}
	if h.toSlot == 0 {
		w.slot = l.base.Claimant(local.Addr(), link.Binding{Service: h.service, Addr: h.dest})
	}
	if w.slot != 0 && w.slot != l.own.Slot && mayHandOver {
		outcome := l.handOver(socket, text, l.doorName(local.Addr(), w.slot))
		if outcome == statusOK {
			fds.Close(socket)
		} else {
			refuse(socket, outcome)
		}
		return
	}
	l.answer(socket, &h, w)
}

func (l *Link) handOver(socket int, text []byte, door string) status {
	conn, err := l.group.Dial(unix.SOCK_SEQPACKET, door)
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unixsock.ErrOtherUser) {
		return statusNoDevice
	}
	defer fds.Close(conn)
	if err != nil || unixsock.Send(conn, text, socket) != nil {
		return statusBusy
	}
	return statusOK
}

// answer welcomes or refuses a connection that is for this device.
func (l *Link) answer(socket int, h *hello, w welcome) {
	if !l.allow.Has(h.source) {
		l.counters.Inc(stats.DroppedNotAllowed)
		l.report(h.source, allow.ErrRefused)
		refuse(socket, statusNotAllowed)
		return
	}
	if w.slot != l.own.Slot {
		w.status = statusUnclaimed
		w.slot = l.own.Slot
	}
	if h.toSlot == 0 {
		_ = unix.Send(socket, w.marshal(), unix.MSG_NOSIGNAL) // The dialer may have gone.
		fds.Close(socket)
		return
	}
	var p *peer
	if l.streams < maxStreams && w.status == statusOK {
		p = l.identify(h, w.translated)
	}
	if p == nil {
		refuse(socket, statusBusy)
		return
	}
	_ = unix.Send(socket, w.marshal(), unix.MSG_NOSIGNAL) // Reading finds out if the dialer has gone.
	p.adopt(socket, false)
}
