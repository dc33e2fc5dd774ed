package rdma

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// RejectedError is a peer's rejection of a connection. It matches ECONNREFUSED.
type RejectedError struct {
	// Reason is the connection manager's code: 8 for no listener, 28 for the application's own.
	Reason int
	// PrivateData is the peer's, padded with zeros.
	PrivateData []byte

	cause error
}

func (e *RejectedError) Error() string { return e.cause.Error() }
func (e *RejectedError) Unwrap() error { return e.cause }

// Dial connects to "host:port". If nothing listens there, it keeps asking for a quarter of a second.
func (d *Device) Dial(ctx context.Context, address string, options ConnOptions) (*Conn, error) {
	peer, err := resolve(ctx, address, d.Addr())
	if err != nil {
		return nil, err
	}
	c, err := create(d, func() (*Conn, error) {
		id, err := d.resolveID(mad.SpaceTCP, peer)
		if err != nil {
			return nil, err
		}
		c, err := d.newConn(id, options)
		if err != nil {
			return nil, err
		}
		return c, c.awaitEstablished(ctx, id.Connect(c.params(options)))
	})
	if err != nil {
		return nil, fmt.Errorf("connect to %v: %w", peer, err)
	}
	return c, nil
}

// resolveID returns an ID that is ready to connect to a peer.
func (d *Device) resolveID(space mad.PortSpace, peer netip.AddrPort) (*cma.ID, error) {
	id, err := cma.New(cma.Only(d.shard), space)
	if err != nil {
		return nil, err
	}
	// With a source, a loopback address means the device that has it before it means this one.
	var source netip.Addr
	if port := d.shard.Port; peer.Addr().IsLoopback() && port.Index(peer.Addr()) < 0 && port.Addr().Is4() == peer.Addr().Is4() {
		source = port.Addr()
	}
	return id, id.Resolve(source, peer)
}
