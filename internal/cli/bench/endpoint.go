package bench

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/rdma"
)

// endpoint is one side's memory and queues. All its QPs share one CQ.
type endpoint struct {
	Spec
	memory []byte
	pd     *rdma.PD
	region *rdma.Region
	cq     *rdma.CQ
	qps    []*rdma.QP
	remote rdma.Remote

	completions [64]rdma.Completion
	// received counts the peer's SENDs. posted and retired count this side's requests in a ping-pong.
	received, posted, retired uint64
	unreplaced                int
	cleanUp                   []func() error
}

// open maps the file that has this descriptor, or with -1 anonymous memory, and makes the queues.
func (e *endpoint) open(device *rdma.Device, fd int, access rdma.Access) (err error) {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	}
	e.memory, err = unix.Mmap(fd, 0, e.memorySize(), unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return fmt.Errorf("map %s: %w", config.FormatSize(int64(e.memorySize())), err)
	}
	e.later(func() error { return unix.Munmap(e.memory) })
	e.pd, err = device.NewPD()
	if err != nil {
		return err
	}
	e.later(e.pd.Close)
	e.region, err = e.pd.Register(e.memory, rdma.LocalWrite|access)
	if err != nil {
		return err
	}
	e.later(e.region.Close)
	sizes := e.queueSizes()
	e.cq, err = device.NewCQ(e.QPs * (sizes.SendDepth + sizes.ReceiveDepth))
	if err != nil {
		return err
	}
	e.later(e.cq.Close)
	for range e.QPs {
		qp, err := e.pd.NewQP(rdma.QPOptions{SendCQ: e.cq, ReceiveCQ: e.cq, QueueSizes: sizes})
		if err != nil {
			return err
		}
		e.later(qp.Close)
		e.qps = append(e.qps, qp)
	}
	return nil
}

func (e *endpoint) later(f func() error) { e.cleanUp = append(e.cleanUp, f) }

func (e *endpoint) close() (err error) {
	for _, f := range slices.Backward(e.cleanUp) {
		err = errors.Join(err, f())
	}
	return err
}

func (e *endpoint) postReceives() error {
	for i, qp := range e.qps {
		for range e.queueSizes().ReceiveDepth {
			if err := qp.PostReceive(uint64(i), e.region.Slice(0, e.Size)); err != nil {
				return err
			}
		}
	}
	return nil
}

// take counts completions, and posts a new receive for each one used. A ping-pong posts it after
// its answer.
func (e *endpoint) take(completions []rdma.Completion) error {
	for i := range completions {
		switch c := &completions[i]; {
		case c.Status != rdma.Success:
			return e.failure(c)
		case c.Op != rdma.OpReceive:
			e.retired = c.ID
		case c.Length != e.Size:
			return fmt.Errorf("a message of %d bytes arrived with %d", e.Size, c.Length)
		case e.Latency:
			e.received++
			e.unreplaced++
		default:
			e.received++
			if err := e.qps[c.ID].PostReceive(c.ID, e.region.Slice(0, e.Size)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *endpoint) poll() (int, error) {
	n, err := e.cq.Poll(e.completions[:])
	if err != nil {
		return 0, err
	}
	return n, e.take(e.completions[:n])
}

func (e *endpoint) failure(c *rdma.Completion) error {
	for _, qp := range e.qps {
		if qp.Number() == c.QP && qp.Err() != nil {
			return fmt.Errorf("%w: %w", c.Status, qp.Err())
		}
	}
	return c.Status
}
