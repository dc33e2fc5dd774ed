package rdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Listener takes connections on a port. At most 4,096 requests wait on a device; more are rejected.
type Listener struct {
	device *Device
	addr   netip.AddrPort

	// Under the lock:
	id      *cm.ID
	tracked uint64
	waiting []*Incoming
	cause   error
	arrived device.Signal
}

// Listen takes connections on a port of the connection manager's, which is no TCP or UDP port.
// Port 0 picks a free one.
func (d *Device) Listen(port uint16) (*Listener, error) {
	return create(d, func() (l *Listener, err error) {
		l = &Listener{device: d}
		if l.id, err = d.listen(mad.SpaceTCP, port, listenerEvents{l}); err != nil {
			return nil, err
		}
		l.addr = l.id.Local()
		l.tracked = d.track(l)
		return l, nil
	})
}

func (d *Device) listen(space mad.PortSpace, port uint16, owner device.CMHandler) (*cm.ID, error) {
	id, err := d.shard.CM.NewID(space)
	if err != nil {
		return nil, err
	}
	id.Owner = owner
	if err = id.Bind(port); err == nil {
		err = id.Listen(0)
	}
	if err != nil {
		id.Close(d.shard.Now())
		return nil, fmt.Errorf("listen on %v: %w", netip.AddrPortFrom(d.addr, port), err)
	}
	return id, nil
}

type listenerEvents struct{ *Listener }

func (l listenerEvents) HandleCM(event cm.Event) {
	in := &Incoming{listener: l.Listener, id: event.ID, remote: event.ID.Remote(), private: event.PrivateData}
	event.ID.Owner = incomingEvents{in}
	l.waiting = append(l.waiting, in)
	l.arrived.Broadcast()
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
	now, waiting := l.device.shard.Now(), l.waiting
	l.cause = cause
	l.waiting = nil
	l.id.Close(now)
	for _, in := range waiting {
		in.id.Close(now)
	}
	delete(l.device.open, l.tracked)
	l.arrived.Broadcast()
}

// Incoming is a peer's request to connect.
type Incoming struct {
	listener *Listener
	remote   netip.AddrPort
	private  []byte

	// Under the lock:
	id    *cm.ID
	cause error // why it can't be answered any more
}

var (
	errPeerGaveUp = errors.New("the peer did not complete the connection")
	errAnswered   = errs.Invalid("the request has been answered already")
)

type incomingEvents struct{ *Incoming }

func (in incomingEvents) HandleCM(event cm.Event) {
	if event.Err == nil {
		return
	}
	l := in.listener
	in.cause = fmt.Errorf("%w: %w", errPeerGaveUp, event.Err)
	in.id.Close(l.device.shard.Now())
	l.waiting = slices.DeleteFunc(l.waiting, func(other *Incoming) bool { return other == in.Incoming })
}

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
		c.qp.qp.OnFirstRequest = func() { d.shard.Defer(func() { c.id.Notify(d.shard.Now()) }) }
		params := in.id.LimitToRequest(c.params(options))
		if options.AckTimeout == 0 {
			params.AckTimeout = 0
		}
		// The lock is held throughout, so the QP is ready before the peer can act on the reply.
		if err = in.id.Accept(d.shard.Now(), params); err == nil {
			err = c.ready()
		}
		ours := err != nil
		if err = c.awaitEstablished(ctx, err); err != nil && !ours && ctx.Err() == nil && !d.shard.Closed() {
			err = fmt.Errorf("%w: %w", errPeerGaveUp, err)
		}
		return c, err
	})
}

// Reject refuses the connection, with up to 148 bytes for the peer's [RejectedError].
func (in *Incoming) Reject(privateData []byte) error {
	e := in.listener.device.shard
	return in.listener.device.do(func() error {
		if in.cause != nil {
			return in.cause
		}
		if err := in.id.Reject(e.Now(), privateData); err != nil {
			return err
		}
		in.cause = errAnswered
		in.id.Close(e.Now())
		return nil
	})
}
