package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/cli/reject"
	"github.com/softverbs/softverbs/rdma"
)

const maxWarmUp = 200 * time.Millisecond

// Run measures against the peer that serves at "host:port".
func Run(ctx context.Context, device *rdma.Device, peer string, spec Spec) (result Result, err error) {
	if err := spec.Complete(); err != nil {
		return result, err
	}
	e := &endpoint{Spec: spec}
	defer func() { err = errors.Join(err, e.close()) }()
	control, err := e.connect(ctx, device, peer)
	if err != nil {
		return result, err
	}
	// A ping-pong with a dead peer may have nothing outstanding that could fail.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(control.Wait(ctx)) }()

	run := e.pingPongs
	if !spec.pingPong() {
		run = newStream(e).run
	}
	var done summary
	e.prepare(warmUpSeed)
	done.WarmUp, err = run(ctx, min(spec.Duration/10+1, maxWarmUp), new(histogram))
	if err != nil {
		return result, causeOf(ctx, err)
	}
	e.prepare(measuredSeed)
	times := new(histogram)
	allocated := allocations()
	start := time.Now()
	done.Measured, err = run(ctx, spec.Duration, times)
	if err != nil {
		return result, causeOf(ctx, err)
	}
	took := time.Since(start)
	allocated = allocations() - allocated
	return spec.result(done.Measured, took, times, allocated, device.Counters()), e.finish(ctx, control, done)
}

func causeOf(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

func (e *endpoint) connect(ctx context.Context, device *rdma.Device, peer string) (*rdma.Conn, error) {
	var access rdma.Access
	if e.pingPong() {
		access = rdma.RemoteWrite
	}
	if err := e.open(device, -1, access); err != nil {
		return nil, err
	}
	if e.pingPong() && e.Op == Send {
		if err := e.postReceives(); err != nil {
			return nil, err
		}
	}
	control, err := e.dial(ctx, peer, nil, hello{
		Op: e.Op, Latency: e.Latency, Size: uint32(e.Size), Depth: uint32(e.Depth), QPs: uint32(e.QPs), Memory: encodeRemote(e.region),
	})
	if err != nil {
		return nil, err
	}
	var w welcome
	if decode(control.PrivateData(), &w) != nil || e.remote.UnmarshalBinary(w.Memory[:]) != nil {
		return nil, fmt.Errorf("%s is not a 'softverbs bench serve'", peer)
	}
	for _, qp := range e.qps {
		if _, err := e.dial(ctx, peer, qp, hello{Token: w.Token}); err != nil {
			return nil, err
		}
	}
	return control, nil
}

func (e *endpoint) dial(ctx context.Context, peer string, qp *rdma.QP, h hello) (*rdma.Conn, error) {
	h.Magic = magic
	conn, err := e.pd.Device().Dial(ctx, peer, rdma.ConnOptions{QP: qp, PrivateData: encode(h)})
	if err == nil {
		e.later(conn.Close)
	}
	return conn, reject.Explain(peer, err)
}

// prepare sets the data to send, and wipes what has arrived.
func (e *endpoint) prepare(seed byte) {
	switch {
	case e.pingPong():
		clear(e.memory[:e.Size-1])
		e.fill(e.memory[e.stride():], seed)
	case e.Op == Read:
		clear(e.memory)
	default:
		e.fill(e.memory, seed)
	}
}

// finish has both sides check what they were sent.
func (e *endpoint) finish(ctx context.Context, control *rdma.Conn, done summary) error {
	if e.Op == Read || e.pingPong() {
		if err := e.check(e.memory, done.Measured); err != nil {
			return err
		}
	}
	message := make([]byte, maxVerdict)
	region, err := control.Register(message, rdma.LocalWrite)
	if err != nil {
		return err
	}
	if err := control.Do(ctx, rdma.Send(region.Slice(0, copy(message, encode(done))))); err != nil {
		return err
	}
	verdict, err := control.Receive(ctx, region.All())
	if err == nil && verdict.Length > 0 {
		err = fmt.Errorf("the peer's check failed: %s", reject.Text(message[:verdict.Length]))
	}
	return err
}
