package shm

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

func (l *Link) watch(fd int) error {
	return unix.EpollCtl(l.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLRDHUP, Fd: int32(fd)})
}

func (l *Link) closeSocket(socket int) {
	// A forked child's copy would keep the socket in the set.
	_ = unix.EpollCtl(l.poller, unix.EPOLL_CTL_DEL, socket, nil)
	delete(l.sockets, int32(socket))
	fds.Close(socket)
}

// serveSockets takes in new peers and lets go of dead ones, and reports whether the device has
// more to do. Doorbells are taken only when parking: one that a polling application took would
// leave the progress thread asleep with nobody due to wake it.
func (l *Link) serveSockets(parking bool) (news bool) {
	count, _ := unix.EpollWait(l.poller, l.events[:], 0)
	for _, event := range l.events[:max(count, 0)] {
		hungUp := event.Events&^unix.EPOLLIN != 0
		switch end := l.sockets[event.Fd].(type) {
		case *reader:
			if end.memory == nil {
				l.greet(end)
			} else if parking {
				takeDoorbells(end.socket)
			}
			end.hungUp = hungUp
		case *writer:
			news = true
			if hungUp {
				if end.control.accepted.Load() == 0 {
					l.turnedDown(end.to)
				}
				l.closeWriter(end)
			} else if parking {
				takeDoorbells(end.socket)
			}
		default:
			news = true
			if _, listens := l.listeners[int(event.Fd)]; listens {
				l.accept(int(event.Fd))
			} else {
				l.baseCredit = basePolls
			}
		}
	}
	return news
}

func takeDoorbells(socket int) {
	// One is usual. Any left keep the socket readable, and go at the next Park.
	var bells [256]byte
	_, _ = unix.Read(socket, bells[:])
}

func (l *Link) accept(listener int) {
	for range len(l.events) {
		socket, err := l.group.Accept(listener)
		if errors.Is(err, unixsock.ErrOtherUser) {
			continue
		}
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			// The peers that wait, and all later ones, use the base link instead.
			l.closeListener(listener)
		}
		if err != nil {
			return
		}
		if len(l.sockets) >= 2*maxPeers || l.watch(socket) != nil {
			fds.Close(socket)
			continue
		}
		r := &reader{socket: socket}
		r.packet.Dest = l.listeners[listener]
		r.packet.Segmented = true
		l.sockets[int32(socket)] = r
		l.greet(r)
	}
}

func (l *Link) greet(r *reader) {
	switch err := r.greet(); {
	case err == nil:
		l.readers = append(l.readers, r)
	case !errors.Is(err, unix.EAGAIN):
		l.counters.Inc(stats.DroppedMalformed)
		l.closeReader(r)
	}
}
