package tcp

import (
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// handler serves a descriptor in the link's epoll set.
type handler interface{ ready(events uint32) }

type onReady func()

func (f onReady) ready(uint32) { f() }

// connection is a handler that has timeouts: a dialing, a greeting or a stream.
type connection interface {
	handler
	tick(now time.Time)
	close(cause error)
}

// watch closes the descriptor if it fails.
func (l *Link) watch(fd int, events uint32, h handler) error {
	if err := l.add(fd, events, h); err != nil {
		fds.Close(fd)
		return err
	}
	if _, hasTimeouts := h.(connection); hasTimeouts {
		l.startTicking()
	}
	return nil
}

func (l *Link) add(fd int, events uint32, h handler) error {
	err := unix.EpollCtl(l.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
	if err == nil {
		l.handlers[int32(fd)] = h
	}
	return err
}

func (l *Link) rewatch(fd int, events uint32) {
	_ = unix.EpollCtl(l.poller, unix.EPOLL_CTL_MOD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}) // It is in the set.
}

// unwatch comes before a close, since another process's copy would keep the socket in the set.
func (l *Link) unwatch(fd int) {
	_ = unix.EpollCtl(l.poller, unix.EPOLL_CTL_DEL, fd, nil) // It is in the set.
	delete(l.handlers, int32(fd))
	// Its number may be another's before the events that were read with it are served.
	for i := range l.pending {
		if l.pending[i].Fd == int32(fd) {
			l.pending[i].Fd = -1
		}
	}
}

func (l *Link) closeSocket(fd int) {
	l.unwatch(fd)
	fds.Close(fd)
}

func (l *Link) serveEvents() {
	count, _ := unix.EpollWait(l.poller, l.events[:], 0) // It gives -1 if interrupted.
	l.pending = l.events[:max(count, 0)]
	for len(l.pending) > 0 {
		event := l.pending[0]
		l.pending = l.pending[1:]
		if h := l.handlers[event.Fd]; h != nil {
			h.ready(event.Events)
		}
	}
}

func (l *Link) startTicking() {
	if !l.isTicking {
		l.isTicking = true
		next := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(l.handshakeTimeout / 5))}
		_ = unix.TimerfdSettime(l.ticker, 0, &next, nil) // It fails only for a bad time.
	}
}

// tick runs the timeouts, for as long as anything has one.
func (l *Link) tick() {
	var count [8]byte
	_, _ = unix.Read(l.ticker, count[:]) // This only resets it.
	l.isTicking = false
	now, remaining := time.Now(), 0
	for _, h := range l.handlers {
		if c, ok := h.(connection); ok {
			c.tick(now)
			remaining++
		}
	}
	for _, p := range l.peers {
		if p.isDown() && now.Sub(p.usedAt) > peerLifetime*l.idleTimeout {
			p.forget()
		}
	}
	maps.DeleteFunc(l.lookups, func(_ lookupKey, known *lookup) bool {
		return known.slot != 0 && now.Sub(known.answeredAt) > lookupLifetime
	})
	for addr, run := range l.refusals {
		if now.Sub(run.last) > lookupLifetime {
			delete(l.refusals, addr)
		}
	}
	if remaining+len(l.peers)+len(l.lookups)+len(l.refusals) > 0 {
		l.startTicking()
	}
}
