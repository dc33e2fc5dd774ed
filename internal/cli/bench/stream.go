package bench

import (
	"context"
	"time"

	"github.com/softverbs/softverbs/rdma"
)

// stream keeps every QP's queue full.
type stream struct {
	*endpoint
	// ring holds the requests of each slot in turn, and repeats them so that a batch can start at any slot.
	ring, batch []rdma.Request
	perOp       int
	operations  uint64
}

// A completion's ID holds the time at which its batch was posted, and in its low bits the QP's index.
const qpBits = 14

func newStream(e *endpoint) *stream {
	s := &stream{endpoint: e}
	for i := range e.slots() + e.Batch {
		offset := i % e.slots() * e.stride()
		local := e.region.Slice(offset, offset+e.Size)
		remote := e.remote.Slice(uint64(offset), uint64(offset+e.Size))
		switch e.Op {
		case Read:
			s.ring = append(s.ring, rdma.Read(local, remote))
		case Send:
			s.ring = append(s.ring, rdma.Send(local))
		case Atomic:
			s.ring = append(s.ring, rdma.FetchAdd(local, remote, 1))
		case Flush:
			s.ring = append(s.ring, rdma.Write(local, remote), rdma.Flush(remote, rdma.Persistent))
		default:
			s.ring = append(s.ring, rdma.Write(local, remote))
		}
	}
	s.perOp = len(s.ring) / (e.slots() + e.Batch)
	s.batch = make([]rdma.Request, e.Batch*s.perOp)
	return s
}

func (s *stream) post(qp uint64, now time.Duration) error {
	copy(s.batch, s.ring[int(s.operations%uint64(s.slots()))*s.perOp:])
	last := &s.batch[len(s.batch)-1]
	*last = last.Signaled(uint64(now)<<qpBits | qp)
	s.operations += uint64(s.Batch)
	return s.qps[qp].Post(s.batch...)
}

// run posts for the duration, and returns when all has completed. It records each batch's time from
// its Post to its completion.
func (s *stream) run(ctx context.Context, duration time.Duration, times *histogram) (operations uint64, err error) {
	s.operations = 0
	start := time.Now()
	outstanding := 0
	for range s.Depth / s.Batch {
		for qp := range s.qps {
			if err := s.post(uint64(qp), time.Since(start)); err != nil {
				return 0, err
			}
			outstanding++
		}
	}
	for outstanding > 0 {
		n, err := s.cq.WaitBatch(ctx, s.completions[:])
		if err != nil {
			return 0, err
		}
		now := time.Since(start)
		for i := range n {
			c := &s.completions[i]
			if c.Status != rdma.Success {
				return 0, s.failure(c)
			}
			times.add(now - time.Duration(c.ID>>qpBits))
			if now >= duration || ctx.Err() != nil {
				outstanding--
			} else if err := s.post(c.ID&(1<<qpBits-1), now); err != nil {
				return 0, err
			}
		}
	}
	return s.operations, ctx.Err()
}
