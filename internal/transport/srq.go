package transport

import (
	"errors"
	"io"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// SRQ is a receive queue that QPs share.
type SRQ struct {
	// Owner is the caller's.
	Owner any
	// Offload, if not nil, is closed with the queue, and may refuse.
	Offload io.Closer
	// OnDestroy, if not nil, is called when the queue has been destroyed.
	OnDestroy func()

	nic       *NIC
	queue     *ReceiveQueue
	limit     int
	qps       int
	destroyed bool

	// These are set for an XRC SRQ.
	xrcd   *XRCD
	cq     *CQ
	number wire.SRQN
}

// CreateSRQ makes a shared receive queue.
func (n *NIC) CreateSRQ(pd *mr.PD, depth, maxSGEs int) (*SRQ, error) {
	if !n.Caps.SRQ {
		return nil, n.Caps.Missing(syscall.EOPNOTSUPP, "shared receive queues")
	}
	if err := errors.Join(n.checkSRQDepth(depth), n.Caps.CheckSize("the scatter list's length", maxSGEs, n.Caps.MaxSGEs)); err != nil {
		return nil, err
	}
	if n.open.srqs >= n.Caps.MaxSRQs {
		return nil, n.Caps.Exhausted("shared receive queues", n.Caps.MaxSRQs)
	}
	if err := pd.Hold(mr.UserSRQ); err != nil {
		return nil, err
	}
	n.open.srqs++
	depth, maxSGEs = n.Caps.RoundSRQ(depth, max(maxSGEs, 1))
	s := &SRQ{nic: n, queue: newReceiveQueue(pd, depth, maxSGEs)}
	s.queue.shared = s
	return s, nil
}

func (n *NIC) checkSRQDepth(depth int) error {
	if depth < 1 {
		return errs.Invalid("an SRQ's depth must be at least 1, not %d", depth)
	}
	return n.Caps.CheckSize("the SRQ's depth", depth, n.Caps.MaxQueueDepth)
}

// Post queues buffers for one incoming message.
func (s *SRQ) Post(id uint64, sges []SGE) error {
	if s.destroyed {
		return errs.Invalid("the SRQ is closed")
	}
	return s.nic.postReceive(s.queue, id, sges)
}

// Query returns the queue's sizes, and its limit if that is armed.
func (s *SRQ) Query() (depth, maxSGEs, limit int) {
	return len(s.queue.entries), s.queue.maxSGEs, s.limit
}

// SetLimit asks for one EventSRQLimit, when a message leaves fewer than limit receives.
func (s *SRQ) SetLimit(limit int) error {
	if limit < 0 || limit > len(s.queue.entries) {
		return errs.Invalid("a limit of %d lies outside the SRQ's depth of %d", limit, len(s.queue.entries))
	}
	s.limit = limit
	return nil
}

func (s *SRQ) checkLimit() {
	if s.queue.count < s.limit {
		s.limit = 0
		s.nic.Host.Event(Event{Type: verbs.EventSRQLimit, SRQ: s})
	}
}

// Resize changes the depth, and keeps the posted receives.
func (s *SRQ) Resize(depth int) error {
	if !s.nic.Caps.ResizeSRQ {
		return s.nic.Caps.Missing(syscall.EINVAL, "resizing shared receive queues")
	}
	if err := s.nic.checkSRQDepth(depth); err != nil {
		return err
	}
	if depth < max(s.queue.count, s.limit) {
		return errs.Invalid("a depth of %d is less than the %d posted receives or the limit of %d", depth, s.queue.count, s.limit)
	}
	depth, _ = s.nic.Caps.RoundSRQ(depth, s.queue.maxSGEs)
	resized := newReceiveQueue(s.queue.pd, depth, s.queue.maxSGEs)
	resized.shared = s
	resized.unpolled = s.queue.unpolled
	for posted := new(receive); s.queue.take(posted); {
		resized.push(posted.id, posted.sges)
	}
	*s.queue = *resized
	return nil
}

// Destroy frees the queue, unless a QP uses it.
func (s *SRQ) Destroy() error {
	if s.qps > 0 {
		return errs.New(syscall.EBUSY, "the SRQ is still used by QPs (%d open)", s.qps)
	}
	if s.Offload != nil {
		if err := s.Offload.Close(); err != nil {
			return err
		}
		s.Offload = nil
	}
	if s.destroyed {
		return nil
	}
	s.destroyed = true
	s.nic.open.srqs--
	s.nic.notify(func(o Observer) { o.SRQDestroyed(s.queue) })
	s.queue.pd.Release(mr.UserSRQ)
	if s.xrcd != nil {
		s.xrcd.removeSRQ(s)
	}
	if s.OnDestroy != nil {
		s.OnDestroy()
	}
	return nil
}
