package rsocket

import (
	"cmp"
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Host is what sockets need from their process.
type Host struct {
	Device *device.Shard
	// Track is told of each connection ID when it is made or changes, and Close closes one.
	Track, Close func(*cm.ID)
}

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
	// OnChange, if not nil, is called when Events may have changed.
	OnChange func()
	// Local and Remote are as the program should see them.
	Local, Remote netip.AddrPort

	host     *Host
	id       *cm.ID
	state    state
	err      error
	stream   *stream
	backlog  int
	accepted []*Socket
}

// New returns a socket that is neither bound nor connected.
func New(host *Host) *Socket {
	id, _ := host.Device.CM.NewID(mad.SpaceTCP) // a known space
	return adopt(host, id, Sizes{SendBuffer: 1 << 17, ReceiveBuffer: 1 << 17, SendDepth: 384, ReceiveDepth: 384})
}

func adopt(host *Host, id *cm.ID, sizes Sizes) *Socket {
	s := &Socket{Sizes: sizes, host: host, id: id}
	id.Owner = s
	host.Track(id)
	return s
}

func (s *Socket) own() netip.Addr { return s.id.Local().Addr() }

func (s *Socket) changed() {
	if s.OnChange != nil {
		s.OnChange()
	}
}

// Bind gives the socket its address.
func (s *Socket) Bind(addr netip.AddrPort) error {
	if err := hostaddr.CheckLocal(s.own(), addr.Addr()); err != nil {
		return err
	}
	if err := s.id.Bind(addr.Port()); err != nil {
		return err
	}
	s.Local = netip.AddrPortFrom(addr.Addr(), s.id.Local().Port())
	return nil
}

// Listen makes the socket take connections, and keep some for Accept.
func (s *Socket) Listen(backlog int) error {
	const leastBacklog, mostBacklog = 128, 4096 // Linux's old and new somaxconn
	if err := s.id.Listen(0); err != nil {
		return err
	}
	s.state = listening
	s.backlog = min(max(backlog, leastBacklog), mostBacklog)
	if !s.Local.IsValid() {
		s.Local = netip.AddrPortFrom(netip.IPv4Unspecified(), s.id.Local().Port())
	}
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
		return syscall.EISCONN
	}
	route, err := hostaddr.RouteTo(s.own(), dest.Addr())
	if err != nil {
		return err
	}
	if s.stream, err = newStream(s); err != nil {
		return err
	}
	if err := s.id.Connect(s.host.Device.Now(), netip.AddrPortFrom(route.To, dest.Port()), s.params()); err != nil {
		s.end(err)
		return err
	}
	s.state = connecting
	s.Local = netip.AddrPortFrom(route.ShownSource, s.id.Local().Port())
	s.Remote = netip.AddrPortFrom(route.ShownDest, dest.Port())
	return nil
}

func (s *Socket) params() cm.Params {
	return cm.Params{
		QPN: s.stream.qp.Number(), PrivateData: s.stream.hello().marshal(),
		FlowControl: true, RetryCount: 7, RNRRetryCount: 7, TrafficClass: s.TrafficClass,
	}
}

// HandleCM makes a Socket an engine.CMHandler.
func (s *Socket) HandleCM(event cm.Event) {
	s.host.Track(event.ID)
	switch event.Kind {
	case cm.Request:
		s.takeRequest(event)
	case cm.Reply:
		err := s.start(event.PrivateData)
		if err == nil {
			err = s.id.Establish(s.host.Device.Now())
		}
		if err != nil {
			_ = s.id.Reject(s.host.Device.Now(), nil) // it fails only if the peer has given up too
			s.end(err)
		}
	case cm.Disconnected:
		// As with TCP, a peer that exits ends the stream, but one that falls silent has cut it short.
		if errors.Is(event.Err, cm.ErrPeerSilent) {
			s.end(event.Err)
		} else {
			s.end(nil)
		}
	case cm.Rejected, cm.Unreachable, cm.ConnectError:
		s.end(event.Err)
	default:
	}
	s.changed()
}

func (s *Socket) takeRequest(event cm.Event) {
	child, err := adopt(s.host, event.ID, s.Sizes), error(syscall.ENOBUFS)
	if len(s.accepted) < s.backlog {
		child.stream, err = newStream(child)
	}
	if err == nil {
		err = child.start(event.PrivateData)
	}
	if err == nil {
		err = child.id.Accept(s.host.Device.Now(), child.params())
	}
	if err != nil {
		child.Close()
		return
	}
	s.host.Track(child.id)
	local, peer := hostaddr.Accepted(s.own(), s.Local.Addr(), child.id.Remote().Addr())
	child.Local = netip.AddrPortFrom(local, s.Local.Port())
	child.Remote = netip.AddrPortFrom(peer, child.id.Remote().Port())
	s.accepted = append(s.accepted, child)
}

func (s *Socket) start(privateData []byte) error {
	peer, ok := parseHello(privateData)
	if !ok {
		return errs.New(syscall.EPROTO, "the peer is not an rsocket")
	}
	if err := device.Ready(s.stream.qp, s.host.Device.PathAttributes(s.id)); err != nil {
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
	s.host.Close(s.id)
	if s.stream != nil {
		s.stream.close()
	}
	s.state = idle
	s.accepted = nil
	s.stream = nil
}

// MTU returns the path's, or 0 before there is one.
func (s *Socket) MTU() int { return s.id.Path().MTU }
