package rdma

import (
	"context"
	"slices"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// CQ is a completion queue. If it overflows, it and the QPs that use it fail.
type CQ struct {
	device  *Device
	cq      *transport.CQ
	changed device.Signal
	channel *Channel
}

// NewCQ makes a queue that holds at least depth completions.
func (d *Device) NewCQ(depth int) (*CQ, error) {
	return create(d, func() (*CQ, error) { return d.newCQ(depth) })
}

func (d *Device) newCQ(depth int) (*CQ, error) {
	inner, err := d.shard.NIC.CreateCQ(depth)
	if err != nil {
		return nil, err
	}
	cq := &CQ{device: d, cq: inner}
	inner.Owner = cq
	inner.OnCompletion = cq.changed.Broadcast
	inner.OnNotify = cq.notify
	return cq, nil
}

// Poll makes a step of progress and takes the completions that are ready, without waiting.
func (cq *CQ) Poll(into []Completion) (int, error) {
	e := cq.device.shard
	if !e.BeginPoll(cq.cq) {
		return 0, nil
	}
	defer e.UnlockQuietly()
	return cq.drain(into)
}

func (cq *CQ) drain(into []Completion) (n int, err error) {
	for ; n < len(into) && cq.cq.Len() > 0; n++ {
		into[n] = cq.device.completion(cq.cq.Pop())
	}
	switch {
	case cq.cq.Len()+n > 0:
		return n, nil
	case cq.device.shard.Closed():
		return 0, device.ErrClosed
	}
	return 0, cq.cq.Err()
}

// Wait takes the next completion. It polls briefly, and then sleeps.
func (cq *CQ) Wait(ctx context.Context) (Completion, error) {
	var one [1]Completion
	_, err := cq.WaitBatch(ctx, one[:])
	return one[0], err
}

// WaitBatch is Wait for all the completions that are ready, once one is.
func (cq *CQ) WaitBatch(ctx context.Context, into []Completion) (int, error) {
	e := cq.device.shard
	e.Lock()
	defer e.Unlock()
	for w := e.Waiter(ctx, &cq.changed); cq.cq.Len() == 0 && cq.cq.Err() == nil; {
		if err := w.Wait(); err != nil {
			return 0, err
		}
	}
	return cq.drain(into)
}

// Resize changes the depth, and keeps the completions.
func (cq *CQ) Resize(depth int) error {
	return cq.device.do(func() error { return cq.cq.Resize(depth) })
}

// Close frees the queue, and ends the calls that wait on it.
func (cq *CQ) Close() error { return cq.device.release(cq.free) }

func (cq *CQ) free() error {
	if err := cq.cq.Destroy(); err != nil {
		return err
	}
	if ch := cq.channel; ch != nil {
		ch.ready = slices.DeleteFunc(ch.ready, func(other *CQ) bool { return other == cq })
	}
	cq.changed.Broadcast()
	return nil
}

// Channel is a completion channel: one goroutine can sleep on it for many CQs.
type Channel struct {
	device  *Device
	ready   []*CQ
	arrived device.Signal
}

// NewChannel makes a completion channel.
func (d *Device) NewChannel() *Channel { return &Channel{device: d} }

// Notify has the CQ reported on ch once, when it next gets a completion. With solicitedOnly, that
// must be an error or a [Request.Solicited] message. Completions already there count only on some
// devices, so poll after this call.
func (cq *CQ) Notify(ch *Channel, solicitedOnly bool) error {
	if ch.device != cq.device {
		return errs.Invalid("the channel belongs to another device")
	}
	return cq.device.do(func() error {
		cq.channel = ch
		cq.device.shard.Arm(cq.cq, solicitedOnly)
		return cq.cq.Err()
	})
}

func (cq *CQ) notify() {
	cq.channel.ready = append(cq.channel.ready, cq)
	cq.channel.arrived.Broadcast()
}

// Next waits for a CQ that [CQ.Notify] has reported.
func (ch *Channel) Next(ctx context.Context) (*CQ, error) {
	return create(ch.device, func() (*CQ, error) {
		if err := ch.device.await(ctx, &ch.arrived, func() bool { return len(ch.ready) > 0 }); err != nil {
			return nil, err
		}
		cq := ch.ready[0]
		ch.ready = ch.ready[1:]
		return cq, nil
	})
}
