package rdma

import (
	"context"
	"errors"
	"fmt"
)

// ErrNotDurable means that data has not been made durable, because one of the two sides can't.
var ErrNotDurable = errors.New("not durable")

// CanPersist returns nil if [Conn.Persist] can work on this memory, and otherwise an error that
// matches ErrNotDurable and says which side lacks what.
func (c *Conn) CanPersist(memory Remote) error {
	switch own := c.device.shard.Caps; {
	case !own.FlushPersistent:
		return fmt.Errorf("%w: this side's device (profile %s) can't send a persistent FLUSH", ErrNotDurable, own.Profile)
	case memory.Access&FlushPersistent != 0:
		return nil
	case memory.Access&FlushGlobal != 0:
		return fmt.Errorf("%w: the peer can't persist this memory: its FLUSH gives global visibility only", ErrNotDurable)
	}
	return fmt.Errorf("%w: the peer can't persist this memory: it grants no FLUSH", ErrNotDurable)
}

// Persist returns nil only once all earlier writes to the memory are on the peer's storage. Where
// either side lacks a persistent FLUSH it returns CanPersist's error, and the connection carries
// on: it never settles for less.
func (c *Conn) Persist(ctx context.Context, memory Remote) error {
	if err := c.CanPersist(memory); err != nil {
		return err
	}
	const longestRange = 1 << 31
	if memory.Length > longestRange {
		return c.Do(ctx, FlushRegion(memory, Persistent))
	}
	return c.Do(ctx, Flush(memory, Persistent))
}
