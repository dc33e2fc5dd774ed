package tcp

import (
	"errors"
	"io"
	"runtime/debug"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
)

// stream is a connection that has had its handshake.
type stream struct {
	link    *Link
	peer    *peer
	socket  int
	dialed  bool
	decoder decoder

	// backlog holds the bytes that the kernel has yet to take. full says that it refused some, and
	// unflushed that the stream is in Link.unflushed.
	backlog         []byte
	full, unflushed bool
	// broken says that a write has failed. What the peer sent is still read.
	broken bool
	// written and received count bytes.
	written, received int64

	// The rest is for the timeouts, and is brought up to date only when they are looked at.
	seen                      counts
	heardAt, takenAt, wholeAt time.Time
	checkedAt                 time.Time
}

// counts is how far a stream had got.
type counts struct {
	received, acknowledged int64
	frames                 int
}

const (
	// batchBytes is the backlog at which short frames leave without a Flush.
	batchBytes = 64 << 10
	// maxBacklog leaves room for acknowledgements and connection management behind a long frame's rest.
	maxBacklog = maxSegment + 2*batchBytes
	// maxParts is the most parts of a payload that are written without a copy.
	maxParts = 64
)

var (
	errIdle      = errors.New("the TCP stream was idle, and has been closed")
	errSlowFrame = errors.New("the peer stopped in the middle of a packet, and its TCP stream has been closed")
	errStalled   = errors.New("the peer has stopped reading its TCP stream")
)

// send is link.Link's Send. A packet that isn't urgent waits for the backlog to go.
func (s *stream) send(to *link.Route, header []byte, payload [][]byte) error {
	pad := wire.BTH(header).Pad()
	padded := pad
	for _, part := range payload {
		padded += len(part)
	}
	isUrgent := padded <= 8 && wire.BTH(header).Opcode().Traits()&wire.IsResponse != 0 || to.QPN == wire.ManagementQP
	if s.full && (!isUrgent || len(s.backlog) >= maxBacklog) {
		return link.ErrBusy
	}
	if padded > shortPayload {
		if err := touch(payload); err != nil {
			return err
		}
	}
	if s.backlog == nil {
		s.backlog = s.link.takeSpare()
	}
	start := len(s.backlog)
	s.backlog = appendHeaders(s.backlog, to, header, padded)
	parts := append(s.link.parts[:0], payload...)
	if pad > 0 {
		parts = append(parts, zeros[:pad])
	}
	s.link.parts = parts
	written := 0
	if padded > shortPayload && len(parts) <= maxParts && !to.AtFlush {
		written = s.write(parts)
	}
	if err := s.keep(parts, written); err != nil {
		if padded > shortPayload {
			s.fail() // The memory has just gone. A part of the frame may have left, and nothing can follow it.
		} else {
			s.backlog = s.backlog[:start]
		}
		return err
	}
	s.link.counters.Inc(stats.PacketsSent)
	s.link.counters.Add(stats.BytesSent, len(header)+padded)
	s.flushSoon()
	return nil
}

var zeros [maxPad]byte

// touch finds memory that faults before any of its frame has left, which could not be taken back.
func touch(parts [][]byte) (err error) {
	const leastPage = 4096
	defer dma.Catch(debug.SetPanicOnFault(true), &err)
	var one [1]byte
	for _, part := range parts {
		for i := 0; i < len(part); i += leastPage - int(dma.Address(part[i:])%leastPage) {
			dma.Move(one[:], part[i:])
		}
	}
	return nil
}

// keep adds to the backlog what lies after the first bytes of a payload.
func (s *stream) keep(parts [][]byte, skip int) error {
	for _, part := range parts {
		skipped := min(skip, len(part))
		skip -= skipped
		used, rest := len(s.backlog), part[skipped:]
		s.backlog = slices.Grow(s.backlog, len(rest))[:used+len(rest)]
		if err := dma.Copy(s.backlog[used:], rest); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) flushSoon() {
	if len(s.backlog) >= batchBytes {
		s.flush()
	}
	if !s.unflushed {
		s.unflushed = true
		s.link.unflushed = append(s.link.unflushed, s)
	}
}

func (s *stream) flush() {
	if len(s.backlog) > 0 && !s.full {
		s.write(nil)
	}
	if len(s.backlog) == 0 && s.backlog != nil {
		s.link.giveSpare(s.backlog)
		s.backlog = nil
	}
}

// write gives the kernel the backlog and then some parts, and returns how much of those it took.
func (s *stream) write(parts [][]byte) (taken int) {
	vectors, total := append(s.link.vectors[:0], vectorOf(s.backlog)), len(s.backlog)
	for _, part := range parts {
		vectors = append(vectors, vectorOf(part))
		total += len(part)
	}
	s.link.vectors = vectors
	n, errno := transfer(unix.SYS_SENDMSG, s.socket, vectors, unix.MSG_NOSIGNAL)
	if s.broken || errno != 0 && errno != unix.EAGAIN && errno != unix.EFAULT && errno != unix.ENOMEM {
		s.fail()
		return total
	}
	s.written += int64(n)
	fromBacklog := min(n, len(s.backlog))
	s.backlog = s.backlog[:copy(s.backlog, s.backlog[fromBacklog:])]
	if n < total {
		s.full = true
		s.link.rewatch(s.socket, unix.EPOLLIN|unix.EPOLLOUT)
	}
	return n - fromBacklog
}

// fail ends the sending half. The peer then closes the other, and reading finds that.
func (s *stream) fail() {
	s.broken = true
	s.backlog = s.backlog[:0]
	_ = unix.Shutdown(s.socket, unix.SHUT_WR) // It may have ended already.
}

func vectorOf(b []byte) (v unix.Iovec) {
	v.Base = unsafe.SliceData(b)
	v.SetLen(len(b))
	return v
}

// transfer is sendmsg or recvmsg. The sockets never block, so the scheduler need not be told.
func transfer(call uintptr, socket int, vectors []unix.Iovec, flags uintptr) (int, unix.Errno) {
	message := unix.Msghdr{Iov: &vectors[0]}
	message.SetIovlen(len(vectors))
	n, _, errno := syscall.RawSyscall(call, uintptr(socket), uintptr(unsafe.Pointer(&message)), flags)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// read implements source.
func (s *stream) read(first, second []byte) (int, error) {
	vectors := [2]unix.Iovec{vectorOf(first), vectorOf(second)}
	switch n, errno := transfer(unix.SYS_RECVMSG, s.socket, vectors[:], 0); {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno == unix.EFAULT:
		return 0, dma.ErrFault
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	default:
		s.received += int64(n)
		return n, nil
	}
}

// Destination implements sink.
func (s *stream) Destination(p *link.Packet, length int) []byte {
	if placer, ok := s.link.receiver.(link.Placer); ok {
		return placer.Destination(p, length)
	}
	return nil
}

func (s *stream) deliver(p *link.Packet) {
	l := s.link
	l.delivered++
	l.counters.Inc(stats.PacketsReceived)
	l.counters.Add(stats.BytesReceived, len(p.Data)+len(p.Detached))
	if p.Data.BTH().DestQP() == wire.ManagementQP {
		l.inspectManagement(s.peer, p)
	}
	l.receiver.Deliver(p)
}

func (s *stream) ready(events uint32) {
	if events&unix.EPOLLOUT != 0 {
		s.full = false
		s.flush()
		if !s.full {
			s.link.rewatch(s.socket, unix.EPOLLIN)
			s.peer.resume()
		}
	}
	if events&^unix.EPOLLOUT == 0 {
		return
	}
	if err := s.decoder.read(s, s.link.scratch, s); err != nil {
		s.close(err)
	}
}

// check notes what has moved since the last check.
func (s *stream) check(now time.Time) {
	const tooSoon = 20 * time.Millisecond
	if now.Sub(s.checkedAt) < tooSoon {
		return
	}
	unacknowledged, _ := unix.IoctlGetInt(s.socket, unix.SIOCOUTQ) // It fails only for a listener.
	seen := counts{s.received, s.written - int64(unacknowledged), s.decoder.frames}
	isFirst := s.checkedAt.IsZero()
	if isFirst || seen.received != s.seen.received {
		s.heardAt = now
	}
	if isFirst || seen.acknowledged > s.seen.acknowledged {
		s.takenAt = now
	}
	if isFirst || seen.frames != s.seen.frames || !s.decoder.inFrame() {
		s.wholeAt = now
	}
	s.seen = seen
	s.checkedAt = now
}

func (s *stream) tick(now time.Time) {
	s.check(now)
	switch limit := s.link.idleTimeout; {
	case now.Sub(s.wholeAt) > limit:
		s.close(errSlowFrame)
	case now.Sub(s.heardAt) > limit && (s.broken || now.Sub(s.takenAt) > limit):
		s.close(errIdle)
	}
}

func (s *stream) close(cause error) {
	l := s.link
	if errors.Is(cause, errMalformed) {
		l.counters.Inc(stats.DroppedMalformed)
	}
	if cause != nil && !errors.Is(cause, io.EOF) && !errors.Is(cause, errIdle) {
		l.report(s.peer.addr, cause)
	}
	l.closeSocket(s.socket)
	l.streams--
	s.socket = -1
	s.backlog = nil
	s.decoder.endLong()
	s.peer.streamClosed(s, cause)
}

// linger sends the backlog if the peer takes it soon. It then reads what waits, since closing a socket
// with that unread would throw away what is unsent.
func (s *stream) linger(until time.Time) {
	for s.flush(); len(s.backlog) > 0 && time.Now().Before(until); s.flush() {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.socket), Events: unix.POLLOUT}}, int(time.Until(until).Milliseconds())+1)
		s.full = false
	}
	for range readBytes / scratchSize {
		if n, _ := s.read(nil, s.link.scratch[:]); n == 0 {
			return
		}
	}
}
