package engine

import (
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Home is the shard of a CQ or an SRQ. The first QP to use the queue decides it.
type Home struct{ shard atomic.Pointer[Device] }

// Of returns the shard whose lock guards a queue. Without a lock, the answer may change once.
func (s *Shards) Of(h *Home) *Device {
	if d := h.shard.Load(); d != nil {
		return d
	}
	return s.First()
}

// LockHome takes the shard of a queue, and returns it.
func (s *Shards) LockHome(h *Home) *Device {
	for {
		d := s.Of(h)
		if d.Lock(); d == s.Of(h) {
			return d
		}
		d.Unlock()
	}
}

// BeginPoll is Device.BeginPoll on the queue's shard, which it returns, or else nil.
func (s *Shards) BeginPoll(h *Home, cq *transport.CQ) *Device {
	d := s.Of(h)
	if !d.BeginPoll(cq) {
		return nil
	}
	if d != s.Of(h) {
		d.UnlockQuietly()
		return nil
	}
	return d
}

// KeepOnFirst ties a new queue to the first shard.
func (s *Shards) KeepOnFirst(h *Home) { h.shard.Store(s.First()) }

// Spread is where the QPs that use a protection domain's keys have been put.
type Spread struct {
	home              Home // of the first
	several, confined bool
}

// Confine keeps the domain's QPs on one shard, before it gets a window or a fast-registration key.
// Requests change those, under one lock only.
func (p *Spread) Confine() error {
	if p.several {
		return errs.New(syscall.EOPNOTSUPP, "windows and fast-registration keys need all QPs of their protection domain on one shard: "+
			"allocate one before the QPs, give each thread a domain, or run without --shards")
	}
	p.confined = true
	return nil
}

// Place has create make a QP with these domains and queues, on their shard or else the next in
// turn. It needs every lock.
func (s *Shards) Place(domains []*Spread, queues []*Home, create func(*Device) error) error {
	for _, domain := range domains {
		if domain.confined {
			queues = append(slices.Clip(queues), &domain.home)
		}
	}
	var chosen *Device
	for _, h := range queues {
		switch d := h.shard.Load(); {
		case chosen == nil:
			chosen = d
		case d != nil && d != chosen:
			return errs.Invalid("the QP would join queues or windows that earlier QPs have put on different shards: run without --shards")
		}
	}
	if chosen == nil {
		chosen, s.next = s.all[s.next], (s.next+1)%len(s.all)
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
