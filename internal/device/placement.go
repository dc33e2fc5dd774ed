package device

import (
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// QueueAffinity is the shard of a CQ or an SRQ. The first QP to use the queue decides it.
type QueueAffinity struct{ shard atomic.Pointer[Shard] }

// ShardOf returns the shard whose lock guards a queue. Without a lock, the answer may change once.
func (s *Device) ShardOf(h *QueueAffinity) *Shard {
	if d := h.shard.Load(); d != nil {
		return d
	}
	return s.First()
}

// LockQueue takes the shard of a queue, and returns it.
func (s *Device) LockQueue(h *QueueAffinity) *Shard {
	for {
		d := s.ShardOf(h)
		if d.Lock(); d == s.ShardOf(h) {
			return d
		}
		d.Unlock()
	}
}

// BeginPoll is Device.BeginPoll on the queue's shard, which it returns, or else nil.
func (s *Device) BeginPoll(h *QueueAffinity, cq *transport.CQ) *Shard {
	d := s.ShardOf(h)
	if !d.BeginPoll(cq) {
		return nil
	}
	if d != s.ShardOf(h) {
		d.UnlockQuietly()
		return nil
	}
	return d
}

// KeepOnFirst ties a new queue to the first shard.
func (s *Device) KeepOnFirst(h *QueueAffinity) { h.shard.Store(s.First()) }

// PDAffinity is where the QPs that use a protection domain's keys have been put.
type PDAffinity struct {
	home            QueueAffinity // of the first
	several, pinned bool
}

// PinToShard keeps the domain's QPs on one shard, before it gets a window or a fast-registration key.
// Requests change those, under one lock only.
func (p *PDAffinity) PinToShard() error {
	if p.several {
		return errs.New(syscall.EOPNOTSUPP, "windows and fast-registration keys need all QPs of their protection domain on one shard: "+
			"allocate one before the QPs, give each thread a domain, or run without --shards")
	}
	p.pinned = true
	return nil
}

// Place has create make a QP with these domains and queues, on their shard or else the next in
// turn. It needs every lock.
func (s *Device) Place(domains []*PDAffinity, queues []*QueueAffinity, create func(*Shard) error) error {
	for _, domain := range domains {
		if domain.pinned {
			queues = append(slices.Clip(queues), &domain.home)
		}
	}
	var chosen *Shard
	for _, h := range queues {
		switch d := h.shard.Load(); {
		case chosen == nil:
			chosen = d
		case d != nil && d != chosen:
			return errs.Invalid("the QP would join queues or windows that earlier QPs have put on different shards: run without --shards")
		}
	}
	if chosen == nil {
		chosen, s.next = s.shards[s.next], (s.next+1)%len(s.shards)
	}
	if err := create(chosen); err != nil {
		return err
	}
	for _, h := range queues {
		h.shard.Store(chosen)
	}
	for _, domain := range domains {
		domain.home.shard.CompareAndSwap(nil, chosen)
		domain.several = domain.several || domain.home.shard.Load() != chosen
	}
	return nil
}
