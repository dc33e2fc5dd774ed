package rdma

import (
	"context"
	"fmt"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// sendProgress follows the requests of all Do calls on a connection. They are numbered as they are
// posted, and complete in that order.
type sendProgress struct {
	posted, succeeded uint64
	// failure is the first error; everything after it is flushed.
	failure  Status
	failedID uint64
}

var errNotOwnQP = errs.Invalid("the connection has the caller's QP: post on that, and poll its CQs")

// Do runs requests in order, and returns when all have completed or one has failed.
//
// If the connection can't take a request, or its Remote doesn't allow it, Do returns an error and
// the connection carries on. Nothing has been sent then, unless there were more requests than the
// send queue had room for. Any other error ends the connection. So does the end of the context, so
// that the device has let go of the memory whenever Do returns.
func (c *Conn) Do(ctx context.Context, requests ...Request) error {
	if !c.ownsQP {
		return errNotOwnQP
	}
	waitsForStorage := false
	for i := range requests {
		waitsForStorage = waitsForStorage || requests[i].need&FlushPersistent != 0
		if err := requests[i].check(); err != nil {
			return fmt.Errorf("%v: %w", requests[i].work.Op, err)
		}
	}
	if err := ctx.Err(); err != nil {
		return context.Cause(ctx)
	}
	e := c.device.shard
	e.Lock()
	defer e.Unlock()
	var (
		first, last = c.sends.posted + 1, uint64(0)
		postErr     error
	)
	w := e.Waiter(ctx, &c.qp.sendCQ.changed)
	if waitsForStorage {
		w = e.SlowWaiter(ctx, &c.qp.sendCQ.changed) // spinning would only take a CPU from the sync
	}
	for {
		c.collectSends()
		if len(requests) > 0 && c.cause == nil && c.qp.qp.SendRoom() > 0 {
			batch := min(len(requests), c.qp.qp.SendRoom())
			postErr = c.postBatch(requests[:batch])
			if postErr == nil {
				requests = requests[batch:]
				last = c.sends.posted
			} else {
				requests = nil
			}
		}
		switch {
		case len(requests) == 0 && c.sends.succeeded >= last:
			return postErr
		case c.cause != nil:
			return c.sendError(first, last)
		}
		if err := w.Wait(); err != nil {
			c.end(fmt.Errorf("a request was abandoned: %w", err))
			return err
		}
	}
}

// postBatch posts all or none, and signals the last.
func (c *Conn) postBatch(requests []Request) error {
	for i := range requests {
		work := requests[i].work
		work.ID = c.sends.posted + uint64(i) + 1
		work.Flags = work.Flags &^ verbs.Signaled
		if i == len(requests)-1 {
			work.Flags |= verbs.Signaled
		}
		if err := c.qp.post(&requests[i], &work, len(requests) == 1); err != nil {
			c.qp.qp.Unpost(i)
			return err
		}
	}
	c.sends.posted += uint64(len(requests))
	return nil
}

func (c *Conn) collectSends() {
	for cq, s := c.qp.sendCQ.cq, &c.sends; cq.Len() > 0; {
		switch done := cq.Pop(); {
		case done.Status == verbs.Success:
			s.succeeded = done.ID
		case s.failure == Success:
			s.failure = Status(done.Status)
			s.failedID = done.ID
		}
	}
}

func (c *Conn) sendError(first, last uint64) error {
	if s := c.sends; s.failure != Flushed && first <= s.failedID && s.failedID <= last {
		return fmt.Errorf("%w: %w", s.failure, c.cause)
	}
	return endedError{c.cause}
}

// endedError is for a request that failed because its connection had. It matches Flushed too.
type endedError struct{ cause error }

func (e endedError) Error() string   { return e.cause.Error() }
func (e endedError) Unwrap() []error { return []error{e.cause, Flushed} }

// Receive waits for the peer's next SEND, into the buffers, or its next WRITE with immediate. Until
// it is called, the peer's device keeps trying. The end of the context ends the connection, as for Do.
func (c *Conn) Receive(ctx context.Context, into ...Buffer) (Completion, error) {
	if !c.ownsQP {
		return Completion{}, errNotOwnQP
	}
	e, cq := c.device.shard, c.qp.receiveCQ
	e.Lock()
	defer e.Unlock()
	if c.cause != nil {
		return Completion{}, endedError{c.cause}
	}
	id := c.receives + 1
	c.collectReceive(id) // makes room in the CQ
	if err := c.qp.postReceive(id, into); err != nil {
		return Completion{}, err
	}
	c.receives = id
	for w := e.Waiter(ctx, &cq.changed); !c.collectReceive(id); {
		if err := w.Wait(); err != nil {
			c.end(fmt.Errorf("a receive was abandoned: %w", err))
			return Completion{}, err
		}
	}
	done := c.received[id]
	delete(c.received, id)
	switch done.Status {
	case Success:
		return done, nil
	case Flushed:
		return done, endedError{c.cause}
	}
	return done, fmt.Errorf("%w: %w", done.Status, c.cause)
}

// collectReceive sorts out the completions of concurrent Receive calls, and says whether id's is there.
func (c *Conn) collectReceive(id uint64) bool {
	for cq := c.qp.receiveCQ.cq; cq.Len() > 0; {
		if c.received == nil {
			c.received = map[uint64]Completion{}
		}
		done := c.device.completion(cq.Pop())
		c.received[done.ID] = done
	}
	_, there := c.received[id]
	return there
}
