package rdma

import (
	"context"
	"fmt"

	"github.com/softverbs/softverbs/internal/wire/mad"
)

// RejectedError is a peer's refusal of a connection. It matches ECONNREFUSED.
type RejectedError struct {
	// Reason is the connection manager's code: 8 for no listener, 28 for the application's refusal.
	Reason int
	// PrivateData is the peer's, padded with zeros.
	PrivateData []byte

	cause error
}

func (e *RejectedError) Error() string { return e.cause.Error() }
func (e *RejectedError) Unwrap() error { return e.cause }

// Dial connects to "host:port".
func (d *Device) Dial(ctx context.Context, address string, options ConnOptions) (*Conn, error) {
	peer, err := resolve(ctx, address, d.addr)
	if err != nil {
		return nil, err
	}
	c, err := create(d, func() (*Conn, error) {
		id, err := d.shard.CM.NewID(mad.SpaceTCP)
		if err != nil {
			return nil, err
		}
		c, err := d.newConn(id, options)
		if err != nil {
			return nil, err
		}
		return c, c.awaitEstablished(ctx, id.Connect(d.shard.Now(), peer, c.params(options)))
	})
	if err != nil {
		return nil, fmt.Errorf("connect to %v: %w", peer, err)
	}
	return c, nil
}
