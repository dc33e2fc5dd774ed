package rsocket

import (
	"cmp"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/transport"
)

func (s *Socket) checkWritable() error {
	switch {
	case s.state == connecting:
		return syscall.EAGAIN
	case s.state < connected:
		return syscall.ENOTCONN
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
	for t := s.stream; n < len(p); {
		to, length := t.nextTarget(), min(t.room(), len(p)-n)
		if length == 0 {
			return n, syscall.EAGAIN
		}
		if err := t.write(transport.OpWriteImmediate, p[n:n+length], to); err != nil {
			return n, err
		}
		n, t.sent, to.address, to.length = n+length, t.sent+1, to.address+uint64(length), to.length-uint32(length)
		if t.setTarget(to); to.length == 0 {
			t.target = (t.target + 1) % tableSpans
		}
	}
	return n, nil
}

// Receive returns what has arrived, EAGAIN if nothing has, and 0 at the end of the stream. It
// leaves a failure in place: a caller that has some data already must return that instead.
func (s *Socket) Receive(p []byte, peek bool) (int, error) {
	t := s.stream
	switch {
	case s.state == connecting, s.state == connected && t.unread == 0 && t.readable && len(p) > 0:
		return 0, syscall.EAGAIN
	case s.state < connected:
		return 0, syscall.ENOTCONN
	case t.unread == 0:
		return 0, s.err
	}
	n := min(len(p), t.unread)
	first := min(n, len(t.in.bytes)-t.inNext)
	if dma.Copy(p, t.in.bytes[t.inNext:][:first]) != nil || dma.Copy(p[first:], t.in.bytes[:n-first]) != nil {
		return 0, syscall.EFAULT
	}
	if !peek {
		t.inNext, t.unread, t.freed = (t.inNext+n)%len(t.in.bytes), t.unread-n, t.freed+n
		t.sendControls()
	}
	return n, nil
}

// Shutdown ends reading, writing or both. The peer is told when writing ends.
func (s *Socket) Shutdown(reading, writing bool) error {
	if s.state != connected {
		if s.state == ended {
			return nil
		}
		return syscall.ENOTCONN
	}
	t := s.stream
	wasOpen, wasWritable := t.readable || t.writable, t.writable
	t.readable, t.writable = t.readable && !reading, t.writable && !writing
	switch {
	case wasOpen && !t.readable && !t.writable:
		t.controls = append(t.controls, control{kind: kindControl, value: controlDisconnect})
	case wasWritable && !t.writable:
		t.controls = append(t.controls, control{kind: kindControl, value: controlShutdown})
	}
	t.sendControls()
	s.changed()
	return nil
}
