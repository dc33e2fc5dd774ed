package rsocket

import (
	"cmp"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ErrNotConnected is the error of a call that needs a peer.
var ErrNotConnected = errs.New(syscall.ENOTCONN, "the rsocket is not connected")

var errBadBuffer = errs.New(syscall.EFAULT, "the buffer is not mapped, or not with the access that the call needs")

func (s *Socket) checkWritable() error {
	switch {
	case s.state == connecting:
		return syscall.EAGAIN
	case s.state < connected:
		return ErrNotConnected
	case s.state == ended || !s.stream.writable:
		return cmp.Or(s.TakeError(), error(syscall.ECONNRESET))
	}
	return nil
}

// Send takes as much of p as fits, and returns EAGAIN if that is not all.
func (s *Socket) Send(p []byte) (n int, err error) {
	if err := s.checkWritable(); err != nil {
		return 0, err
	}
	for st := s.stream; n < len(p); {
		to, length := st.nextTarget(), min(st.room(), len(p)-n)
		if length == 0 {
			return n, syscall.EAGAIN
		}
		if err := st.write(verbs.OpWriteImmediate, p[n:n+length], to); err != nil {
			return n, err
		}
		n = n + length
		st.sent = st.sent + 1
		to.address = to.address + uint64(length)
		to.length = to.length - uint32(length)
		st.setTarget(to)
		if to.length == 0 {
			st.target = (st.target + 1) % tableSpans
		}
	}
	return n, nil
}

// Receive returns what has arrived, EAGAIN if nothing has, and 0 at the end of the stream. It
// leaves a failure in place: a caller that has some data already must return that instead.
func (s *Socket) Receive(p []byte, peek bool) (int, error) {
	st := s.stream
	switch {
	case s.state == connecting, s.state == connected && st.unread == 0 && st.readable && len(p) > 0:
		return 0, syscall.EAGAIN
	case s.state < connected:
		return 0, ErrNotConnected
	case st.unread == 0:
		return 0, s.err
	}
	n := min(len(p), st.unread)
	first := min(n, len(st.in.bytes)-st.inNext)
	if dma.Copy(p, st.in.bytes[st.inNext:][:first]) != nil || dma.Copy(p[first:], st.in.bytes[:n-first]) != nil {
		return 0, errBadBuffer
	}
	if !peek {
		st.inNext = (st.inNext + n) % len(st.in.bytes)
		st.unread = st.unread - n
		st.freed = st.freed + n
		st.sendControls()
	}
	return n, nil
}

// Shutdown ends reading, writing or both. The peer is told when writing ends.
func (s *Socket) Shutdown(reading, writing bool) error {
	if s.state != connected {
		if s.state == ended {
			return nil
		}
		return ErrNotConnected
	}
	st := s.stream
	wasOpen, wasWritable := st.readable || st.writable, st.writable
	st.readable = st.readable && !reading
	st.writable = st.writable && !writing
	switch {
	case wasOpen && !st.readable && !st.writable:
		st.controls = append(st.controls, control{kind: kindControl, value: controlDisconnect})
	case wasWritable && !st.writable:
		st.controls = append(st.controls, control{kind: kindControl, value: controlShutdown})
	}
	st.sendControls()
	s.changed()
	return nil
}
