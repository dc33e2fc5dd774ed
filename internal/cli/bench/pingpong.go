package bench

import (
	"context"
	"time"

	"github.com/softverbs/softverbs/rdma"
)

const pingDepth, pingSignalEvery = 64, 16

// ping sends the next message, from the second half of the memory to the first half of the peer's.
func (e *endpoint) ping(ctx context.Context) error {
	for e.posted-e.retired == pingDepth {
		if err := e.spin(ctx); err != nil {
			return err
		}
	}
	e.posted++
	from := e.region.Slice(e.stride(), e.stride()+e.Size)
	request := rdma.Send(from)
	if e.Op == Write {
		e.memory[e.stride()+e.Size-1] = byte(e.posted)
		request = rdma.Write(from, e.remote)
	}
	if e.posted%pingSignalEvery == 0 {
		request = request.Signaled(e.posted)
	}
	err := e.qps[0].Post(request)
	for ; err == nil && e.unreplaced > 0; e.unreplaced-- {
		err = e.qps[0].PostReceive(0, e.region.Slice(0, e.Size))
	}
	return err
}

// await spins until the peer's nth message is here. A WRITE shows only in its last byte.
func (e *endpoint) await(ctx context.Context, n uint64) error {
	for e.Op == Write && e.memory[e.Size-1] != byte(n) || e.Op == Send && e.received < n {
		if err := e.spin(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (e *endpoint) spin(ctx context.Context) error {
	if _, err := e.poll(); err != nil {
		return err
	}
	return ctx.Err()
}

// pingPongs records half of each round trip, as perftest does.
func (e *endpoint) pingPongs(ctx context.Context, duration time.Duration, times *histogram) (rounds uint64, err error) {
	start := time.Now()
	for last := time.Duration(0); last < duration; rounds++ {
		if err := e.ping(ctx); err != nil {
			return 0, err
		}
		if err := e.await(ctx, e.posted); err != nil {
			return 0, err
		}
		now := time.Since(start)
		times.add((now - last) / 2)
		last = now
	}
	return rounds, nil
}

func (e *endpoint) echo(ctx context.Context) (err error) {
	for err == nil {
		err = e.await(ctx, e.posted+1)
		if err == nil {
			err = e.ping(ctx)
		}
	}
	return err
}
