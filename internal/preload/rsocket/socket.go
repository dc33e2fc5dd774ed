package rsocket

import (
	"cmp"
	"errors"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Sizes are fixed when a socket connects. An accepted socket has its listener's.
type Sizes struct {
	SendBuffer, ReceiveBuffer int
	SendDepth, ReceiveDepth   int
	Mappings                  int
}

type state uint8

const (
	idle state = iota
	listening
	connecting
	connected
	ended
)

// Socket is a listener or one end of a stream.
type Socket struct {
	Sizes
	TrafficClass uint8
	// OnChange, if not nil, is called when Events may have changed. For a listener, several devices
	// may call it at once.
	OnChange func()

	id      *cma.ID
	state   state
	err     error
	stream  *stream
	backlog int
	// accepting guards accepted among a listener's devices, which add to it under their own locks
	// alone. A call has all of those, and needs no more.
	accepting sync.Mutex
	accepted  []*Socket
}

// New returns a socket that is neither bound nor connected.
func New(devices cma.Devices) *Socket {
	id, _ := cma.New(devices, mad.SpaceTCP) // The space is a known one.
	return adopt(id, Sizes{SendBuffer: 1 << 17, ReceiveBuffer: 1 << 17, SendDepth: 384, ReceiveDepth: 384})
}

func adopt(id *cma.ID, sizes Sizes) *Socket {
	s := &Socket{Sizes: sizes, id: id}
	id.Handle(s.handle)
	return s
}

func (s *Socket) changed() {
	if s.OnChange != nil {
		s.OnChange()
	}
}

// ID returns the connection ID, which has the socket's addresses and the options for binding.
func (s *Socket) ID() *cma.ID { return s.id }

// Listen makes the socket take connections, and keep some for Accept.
func (s *Socket) Listen(backlog int) error {
	const leastBacklog, mostBacklog = 128, 4096 // Linux's old and new somaxconn
	if err := s.id.Listen(); err != nil {
		return err
	}
	s.state = listening
	s.backlog = min(max(backlog, leastBacklog), mostBacklog)
	return nil
}

// Accept returns the oldest new connection, or EAGAIN.
func (s *Socket) Accept() (*Socket, error) {
	switch {
	case s.state != listening:
		return nil, errs.Invalid("the socket is not listening")
	case len(s.accepted) == 0:
		return nil, syscall.EAGAIN
	}
	next := s.accepted[0]
	s.accepted = s.accepted[1:]
	return next, nil
}

// Connect starts to connect. The socket becomes writable at the outcome, which TakeError gives.
func (s *Socket) Connect(dest netip.AddrPort) error {
	switch {
	case s.state == connecting:
		return syscall.EALREADY
	case s.state == ended && !s.stream.started():
		return cmp.Or(s.TakeError(), error(syscall.ECONNABORTED))
	case s.state != idle:
		return errs.New(syscall.EISCONN, "the rsocket listens, or has been connected already")
	}
	if err := s.id.Resolve(netip.Addr{}, dest); err != nil {
		return err
	}
	stream, err := newStream(s)
	if err != nil {
		return err
	}
	s.stream = stream
	if err := s.id.Connect(s.params()); err != nil {
		s.end(err)
		return err
	}
	s.state = connecting
	return nil
}

func (s *Socket) params() cm.Params {
	return cm.Params{
		QPN: s.stream.qp.Number(), PrivateData: s.stream.hello().marshal(),
		FlowControl: true, RetryCount: 7, RNRRetryCount: 7, TrafficClass: s.TrafficClass,
	}
}

func (s *Socket) handle(event cma.Event) {
	switch event.Kind {
	case cm.Request:
		s.takeRequest(event)
	case cm.Reply:
		if err := s.start(event.PrivateData, func() error { return s.id.Establish(s.stream.qp) }); err != nil {
			_ = s.id.Reject(mad.ReasonConsumer, nil) // It fails only if the peer has given up too.
			s.end(err)
		}
	case cm.Disconnected:
		// As with TCP, a peer that exits ends the stream, but one that falls silent has cut it short.
		if errors.Is(event.Err, cm.ErrPeerSilent) {
			s.end(event.Err)
		} else {
			s.end(nil)
		}
	case cm.Rejected, cm.Unreachable, cm.ConnectError, cm.DeviceRemoved:
		if s.stream != nil {
			s.end(event.Err)
		}
	default:
	}
	s.changed()
}

func (s *Socket) takeRequest(event cma.Event) {
	s.accepting.Lock()
	defer s.accepting.Unlock()
	child, err := adopt(event.Request, s.Sizes), error(syscall.ENOBUFS)
	if len(s.accepted) < s.backlog {
		child.stream, err = newStream(child)
	}
	if err == nil {
		err = child.start(event.PrivateData, func() error { return child.id.Accept(child.stream.qp, child.params()) })
	}
	if err != nil {
		child.Close()
		return
	}
	s.accepted = append(s.accepted, child)
}

// start begins the stream, if the peer's private data is an rsocket's and answering it succeeds.
func (s *Socket) start(privateData []byte, answer func() error) error {
	peer, ok := parseHello(privateData)
	if !ok {
		return errs.New(syscall.EPROTO, "the peer is not an rsocket")
	}
	if err := answer(); err != nil {
		return err
	}
	s.state = connected
	s.stream.start(peer)
	return nil
}

// end leaves what has arrived to be read.
func (s *Socket) end(cause error) {
	if s.state != ended {
		s.state = ended
		s.err = cause
		s.stream.qp.Fail(cause)
	}
}

// TakeError returns why the connection failed, once.
func (s *Socket) TakeError() (err error) {
	err = s.err
	s.err = nil
	return err
}

// Drained is an event of our own: nothing that was sent still waits to be acknowledged.
const Drained = 0x4000

// Events returns the socket's state as poll reports it.
func (s *Socket) Events() (events int16) {
	add := func(holds bool, more int16) {
		if holds {
			events |= more
		}
	}
	add(s.state != connected || s.stream.drained(), Drained)
	add(len(s.accepted) > 0, unix.POLLIN)
	add(s.state == ended, unix.POLLIN|unix.POLLOUT)
	add(s.state == ended && s.stream.unread == 0, unix.POLLHUP)
	add(s.err != nil, unix.POLLERR)
	if s.state == connected {
		add(s.stream.unread > 0 || !s.stream.readable, unix.POLLIN)
		add(s.stream.room() > 0 || !s.stream.writable, unix.POLLOUT)
	}
	return events
}

// Close frees the socket at once. To lose nothing, call Shutdown and wait for Drained first.
func (s *Socket) Close() {
	for _, child := range s.accepted {
		child.Close()
	}
	s.id.Close()
	if s.stream != nil {
		s.stream.close()
	}
	s.state = idle
	s.accepted = nil
	s.stream = nil
}

// MTU returns the path's, or 0 before there is one.
func (s *Socket) MTU() int { return s.id.Path().MTU }
