package rdma

import (
	"context"
	"io"
	"net/netip"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

const (
	// GRHSize is how many bytes of network header start each UD receive, before the message.
	GRHSize = wire.GRHSize
	// MulticastQP is the Destination.QP of a multicast group.
	MulticastQP = wire.MulticastQP
)

// Destination is where a datagram goes: what verbs call an address handle, with a QP and its Q_Key.
type Destination struct {
	Addr                   netip.Addr
	QP, QKey               uint32
	TrafficClass, HopLimit uint8
}

func (d Destination) address() transport.Address {
	return transport.Address{GID: d.Addr.As16(), SourceIndex: transport.AnySource, TrafficClass: d.TrafficClass, HopLimit: d.HopLimit}
}

// Sender returns where to answer a datagram, given its receive's completion and memory.
func (d *Device) Sender(c Completion, received []byte, qkey uint32) (Destination, error) {
	if len(received) < GRHSize {
		return Destination{}, errs.Invalid("a UD receive starts with %d bytes of header, but there are only %d", GRHSize, len(received))
	}
	addr, _, _ := wire.ParseGRH((*[GRHSize]byte)(received))
	return Destination{Addr: addr, QP: c.SourceQP, QKey: qkey}, nil
}

// announcement answers lookups for one UD QP.
type announcement struct {
	qp      *QP
	id      *cma.ID
	tracked uint64
}

// Announce makes a started UD QP the answer to each Lookup of a port, and to each rdma_connect in
// Linux's UDP port space, until the result is closed.
func (qp *QP) Announce(port uint16) (io.Closer, error) {
	d := qp.pd.device
	a := &announcement{qp: qp}
	if err := d.do(func() (err error) {
		if qp.qp.Kind() != verbs.UD || port == 0 {
			return errs.Invalid("only a UD QP can be announced, and not on port 0")
		}
		if a.id, err = d.listen(mad.SpaceUDP, netip.AddrPortFrom(netip.IPv6Unspecified(), port), a.handle); err == nil {
			a.tracked = d.track(a)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *announcement) handle(event cma.Event) {
	// If this fails, Close refuses the lookup.
	_ = event.Request.Accept(nil, cm.Params{QPN: a.qp.qp.Number(), QKey: a.qp.qp.Query().QKey})
	event.Request.Close()
}

func (a *announcement) Close() error {
	return a.qp.pd.device.release(func() error { a.end(nil); return nil })
}

func (a *announcement) end(error) {
	d := a.qp.pd.device
	a.id.Close()
	delete(d.open, a.tracked)
}

// lookup waits for the answer to a Lookup.
type lookup struct {
	answer  cma.Event
	arrived device.Signal
}

func (l *lookup) handle(event cma.Event) {
	if event.Kind != cm.AddressChanged {
		l.answer = event
	}
	l.arrived.Broadcast()
}

// Lookup asks "host:port" which UD QP serves that port (the connection manager's SIDR).
func (d *Device) Lookup(ctx context.Context, address string) (found Destination, err error) {
	peer, err := resolve(ctx, address, d.Addr())
	if err != nil {
		return found, err
	}
	err = d.do(func() error {
		id, err := d.resolveID(mad.SpaceUDP, peer)
		if err != nil {
			return err
		}
		defer id.Close()
		l := new(lookup)
		id.Handle(l.handle)
		if err := id.Connect(cm.Params{}); err != nil {
			return err
		}
		if err := d.await(ctx, &l.arrived, func() bool { return l.answer.Kind != 0 }); err != nil {
			return err
		}
		if l.answer.Err == nil {
			found = Destination{Addr: id.Path().Dest, QP: uint32(id.Path().RemoteQPN), QKey: id.Path().QKey}
		}
		return l.answer.Err
	})
	return found, err
}
