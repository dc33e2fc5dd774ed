package rdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Listener takes connections on a port. At most 4,096 requests wait on a device; more are rejected.
type Listener struct {
	device *Device
	addr   netip.AddrPort

	// The rest is guarded by the shard's lock.
	id      *cma.ID
	tracked uint64
	waiting []*Incoming
	cause   error
	arrived device.Signal
}

// Listen takes connections at all of the device's addresses, on a port of the connection manager's,
// which is no TCP or UDP port. Port 0 picks a free one.
func (d *Device) Listen(port uint16) (*Listener, error) {
	return d.listenAt(netip.AddrPortFrom(netip.IPv6Unspecified(), port))
}

func (d *Device) listenAt(local netip.AddrPort) (*Listener, error) {
	return create(d, func() (l *Listener, err error) {
		l = &Listener{device: d}
		l.id, err = d.listen(mad.SpaceTCP, local, l.handle)
		if err != nil {
			return nil, err
		}
		l.addr = d.dialable(l.id.Local())
		l.tracked = d.track(l)
		return l, nil
	})
}

// dialable puts the device's first address in place of a wildcard.
func (d *Device) dialable(local netip.AddrPort) netip.AddrPort {
	if local.Addr().IsUnspecified() {
		return netip.AddrPortFrom(d.shard.Port.Addr(), local.Port())
	}
	return local
}

func (d *Device) listen(space mad.PortSpace, local netip.AddrPort, handler func(cma.Event)) (*cma.ID, error) {
	id, err := cma.New(cma.Only(d.shard), space)
	if err != nil {
		return nil, err
	}
	id.Handle(handler)
	if local.Addr().IsUnspecified() {
		_ = id.SetAFOnly(false) // A new ID takes any option.
	}
	err = id.Bind(local)
	if err == nil {
		err = id.Listen()
	}
	if err == nil {
		return id, nil
	}
	id.Close()
	// Where a wildcard is involved Linux says EADDRNOTAVAIL, which no Go program expects.
	if cm.IsPortInUse(err) && local.Port() != 0 {
		err = errs.New(syscall.EADDRINUSE, "the RDMA address %v is already in use", d.dialable(local))
	}
	return nil, fmt.Errorf("listen on %v: %w", d.dialable(local), err)
}

func (l *Listener) handle(event cma.Event) {
	switch event.Kind {
	case cm.Request:
		in := &Incoming{listener: l, id: event.Request, local: event.Request.Local(), remote: event.Request.Remote(), private: event.PrivateData}
		in.id.Handle(in.handle)
		l.waiting = append(l.waiting, in)
		l.arrived.Broadcast()
	case cm.DeviceRemoved:
		l.end(event.Err)
	default:
	}
}

// Addr returns the address that peers dial.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Device returns the listener's device.
func (l *Listener) Device() *Device { return l.device }

// Next waits for a request to connect, which the caller must then accept or reject.
func (l *Listener) Next(ctx context.Context) (*Incoming, error) {
	return create(l.device, func() (*Incoming, error) {
		if err := l.device.await(ctx, &l.arrived, func() bool { return len(l.waiting) > 0 || l.cause != nil }); err != nil {
			return nil, err
		}
		if l.cause != nil {
			return nil, l.cause
		}
		in := l.waiting[0]
		l.waiting[0] = nil
		l.waiting = l.waiting[1:]
		return in, nil
	})
}

// Accept accepts the next request that gets as far as a connection. A peer that stalls in its
// handshake holds the call for some seconds, so a busy server uses Next, and a goroutine for each.
func (l *Listener) Accept(ctx context.Context, options ConnOptions) (*Conn, error) {
	for {
		in, err := l.Next(ctx)
		if err != nil {
			return nil, err
		}
		c, err := in.Accept(ctx, options)
		if !errors.Is(err, errPeerGaveUp) {
			return c, err
		}
	}
}

// Close frees the port and rejects the requests that wait. Connections carry on.
func (l *Listener) Close() error {
	return l.device.release(func() error { l.end(ErrClosed); return nil })
}

func (l *Listener) end(cause error) {
	if l.cause != nil {
		return
	}
	waiting := l.waiting
	l.cause = cause
	l.waiting = nil
	l.id.Close()
	for _, in := range waiting {
		in.id.Close()
	}
	delete(l.device.open, l.tracked)
	l.arrived.Broadcast()
}

// Incoming is a peer's request to connect.
type Incoming struct {
	listener      *Listener
	local, remote netip.AddrPort
	private       []byte

	// The rest is guarded by the shard's lock.
	id    *cma.ID
	cause error // why it can't be answered any more
}

var (
	errPeerGaveUp = errors.New("the peer did not complete the connection")
	errAnswered   = errs.Invalid("the request has been answered already")
)

func (in *Incoming) handle(event cma.Event) {
	if event.Err == nil {
		return
	}
	l := in.listener
	in.cause = fmt.Errorf("%w: %w", errPeerGaveUp, event.Err)
	in.id.Close()
	l.waiting = slices.DeleteFunc(l.waiting, func(other *Incoming) bool { return other == in })
}

// LocalAddr returns the address that the peer dialled.
func (in *Incoming) LocalAddr() netip.AddrPort { return in.local }

// RemoteAddr returns the peer's address.
func (in *Incoming) RemoteAddr() netip.AddrPort { return in.remote }

// PrivateData returns the peer's, padded with zeros to 56 bytes.
func (in *Incoming) PrivateData() []byte { return in.private }

// Accept makes the connection, and waits until the peer has confirmed it. The peer's requests are
// served from the start, before this returns.
func (in *Incoming) Accept(ctx context.Context, options ConnOptions) (*Conn, error) {
	d := in.listener.device
	return create(d, func() (*Conn, error) {
		if in.cause != nil {
			return nil, in.cause
		}
		in.cause = errAnswered
		c, err := d.newConn(in.id, options)
		if err != nil {
			return nil, err
		}
		c.private = in.private
		params := in.id.LimitToRequest(c.params(options))
		if options.AckTimeout == 0 {
			params.AckTimeout = 0
		}
		err = in.id.Accept(c.qp.qp, params)
		ours := err != nil
		if err = c.awaitEstablished(ctx, err); err != nil && !ours && ctx.Err() == nil && !d.shard.Closed() {
			err = fmt.Errorf("%w: %w", errPeerGaveUp, err)
		}
		return c, err
	})
}

// Reject turns down the connection, with up to 148 bytes for the peer's [RejectedError].
func (in *Incoming) Reject(privateData []byte) error {
	return in.listener.device.do(func() error {
		if in.cause != nil {
			return in.cause
		}
		if err := in.id.Reject(mad.ReasonConsumer, privateData); err != nil {
			return err
		}
		in.cause = errAnswered
		in.id.Close()
		return nil
	})
}
