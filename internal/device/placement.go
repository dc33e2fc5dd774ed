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
func (d *Device) ShardOf(queue *QueueAffinity) *Shard {
	if shard := queue.shard.Load(); shard != nil {
		return shard
	}
	return d.First()
}

// LockQueue takes the shard of a queue, and returns it.
func (d *Device) LockQueue(queue *QueueAffinity) *Shard {
	for {
		shard := d.ShardOf(queue)
		shard.Lock()
		if shard == d.ShardOf(queue) {
			return shard
		}
		shard.Unlock()
	}
}

// BeginPoll is Shard.BeginPoll on the queue's shard, which it returns, or else nil.
func (d *Device) BeginPoll(queue *QueueAffinity, cq *transport.CQ) *Shard {
	shard := d.ShardOf(queue)
	if !shard.BeginPoll(cq) {
		return nil
	}
	if shard != d.ShardOf(queue) {
		shard.UnlockQuietly()
		return nil
	}
	return shard
}

// KeepOnFirst ties a new queue to the first shard.
func (d *Device) KeepOnFirst(queue *QueueAffinity) { queue.shard.Store(d.First()) }

// PDAffinity is where the QPs that use a protection domain's keys have been put.
type PDAffinity struct {
	// home is the shard of the first QP, and several says that a later one went elsewhere.
	home            QueueAffinity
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
func (d *Device) Place(domains []*PDAffinity, queues []*QueueAffinity, create func(*Shard) error) error {
	for _, domain := range domains {
		if domain.pinned {
			queues = append(slices.Clip(queues), &domain.home)
		}
	}
	var chosen *Shard
	for _, queue := range queues {
		switch shard := queue.shard.Load(); {
		case chosen == nil:
			chosen = shard
		case shard != nil && shard != chosen:
			return errs.Invalid("the QP would join queues or windows that earlier QPs have put on different shards: run without --shards")
		}
	}
	if chosen == nil {
		chosen = d.shards[d.next]
		d.next = (d.next + 1) % len(d.shards)
	}
	if err := create(chosen); err != nil {
		return err
	}
	for _, queue := range queues {
		queue.shard.Store(chosen)
	}
	for _, domain := range domains {
		domain.home.shard.CompareAndSwap(nil, chosen)
		domain.several = domain.several || domain.home.shard.Load() != chosen
	}
	return nil
}
