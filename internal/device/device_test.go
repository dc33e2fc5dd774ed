package device

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

type queue struct {
	*transport.CQ
	home QueueAffinity
}

// sharded is a device with one protection domain.
type sharded struct {
	*Device
	domain *mr.PD
	spread PDAffinity
}

func openSharded(t *testing.T, config Config) *sharded {
	config.UDPPort = local.UDPPort(t)
	s := &sharded{Device: must.Get(Open(config))}
	t.Cleanup(func() { must.Do(s.Close()) })
	s.Lock()
	defer s.Unlock()
	s.domain = must.Get(s.First().NIC.Keys.NewPD())
	return s
}

func (s *sharded) newQueue() *queue {
	s.Lock()
	defer s.Unlock()
	return &queue{CQ: must.Get(s.First().NIC.CreateCQ(4))}
}

func (s *sharded) newQP(send, receive *queue, others ...*PDAffinity) (qp *transport.QP, err error) {
	s.Lock()
	defer s.Unlock()
	err = s.Place(append(others, &s.spread), []*QueueAffinity{&send.home, &receive.home}, func(d *Shard) error {
		qp, err = d.NIC.CreateQP(transport.QPConfig{
			Kind: verbs.RC, PD: s.domain, SendCQ: send.CQ, ReceiveCQ: receive.CQ, SignalAll: true, QPSizes: transport.QPSizes{SendDepth: 1},
		})
		return err
	})
	return qp, err
}

// connect joins QPs in pairs.
func (s *sharded) connect(qps []*transport.QP, a transport.Attributes) {
	s.Lock()
	defer s.Unlock()
	for i, qp := range qps {
		a.Port, a.Access, a.MTU, a.Dest.GID, a.DestQP = 1, verbs.RemoteWrite, 1024, link.Loopback.As16(), qps[i^1].Number()
		must.Do(Ready(qp, a))
	}
}

func (s *sharded) register(memory []byte) *mr.MKey {
	s.Lock()
	defer s.Unlock()
	address := dma.Address(memory)
	return must.Get(s.domain.Register(mr.RegionSpec{
		Address: address, Start: address, Length: uint64(len(memory)), Access: verbs.LocalWrite | verbs.RemoteWrite, Keep: memory,
	}))
}

func (s *sharded) write(qp *transport.QP, q *queue, from, to []byte, key wire.Key) verbs.Status {
	d := s.LockQueue(&q.home)
	must.Do(qp.Post(&transport.WorkRequest{Op: verbs.OpWrite, Address: dma.Address(to), Key: key},
		[]transport.SGE{{Address: dma.Address(from), Length: uint32(len(from)), Key: key}}))
	d.Unlock()
	for s.BeginPoll(&q.home, q.CQ) == nil {
		continue
	}
	defer d.UnlockQuietly()
	return q.Pop().Status
}

func TestShardsWriteToEachOtherWhileKeysComeAndGo(t *testing.T) {
	const threads, size, rounds = 4, 10_000, 100
	for _, link := range []string{"udp", "shm", "tcp"} {
		s := openSharded(t, Config{Shards: threads, Link: link})
		var (
			queues [threads]*queue
			qps    [threads]*transport.QP
			slots  = map[uint8]bool{}
			all    sync.WaitGroup
		)
		for i := range qps {
			queues[i] = s.newQueue()
			qps[i] = must.Get(s.newQP(queues[i], queues[i]))
			slots[qps[i].Number().Slot()] = true
		}
		if len(slots) != threads {
			t.Fatalf("%d QPs are on %d shards", threads, len(slots))
		}
		s.connect(qps[:], transport.Attributes{Timeout: 17, Retries: 7})
		for i, qp := range qps {
			all.Go(func() {
				for round := range rounds {
					memory := append(bytes.Repeat([]byte{byte(round + 1)}, size), make([]byte, size)...)
					from, to := memory[:size], memory[size:]
					if status := s.write(qp, queues[i], from, to, s.register(memory).Value()); status != verbs.Success || !bytes.Equal(from, to) {
						t.Errorf("%s: write %d ended with %v, or left other data", link, round, status)
						return
					}
				}
			})
		}
		all.Wait()
		if seen := s.describe(); len(seen.QPs) != threads || seen.Keys != threads*rounds || seen.Counters["bytes_sent"] < threads*rounds*size {
			t.Errorf("%s: the shards don't show as one device: %+v", link, seen)
		}
	}
}

func TestAQPGoesWhereItsQueuesAre(t *testing.T) {
	s := openSharded(t, Config{Shards: 2})
	a, b, fresh := s.newQueue(), s.newQueue(), s.newQueue()
	must.Get(s.newQP(a, a))
	onB := must.Get(s.newQP(b, b))
	if qp := must.Get(s.newQP(fresh, b)); qp.Number().Slot() != onB.Number().Slot() || s.ShardOf(&fresh.home) != s.ShardOf(&b.home) {
		t.Error("a new queue did not follow the one in use")
	}
	_, err := s.newQP(a, b)
	must.FailWith(t, "a QP across shards", err, syscall.EINVAL)
	must.FailWith(t, "a window across shards", s.spread.PinToShard(), syscall.EOPNOTSUPP)
}

func TestADomainWithWindowsStaysOnOneShard(t *testing.T) {
	s := openSharded(t, Config{Shards: 2})
	ofSRQ := new(PDAffinity)
	must.Do(ofSRQ.PinToShard())
	a, b := s.newQueue(), s.newQueue()
	if must.Get(s.newQP(a, a, ofSRQ)).Number().Slot() != must.Get(s.newQP(b, b, ofSRQ)).Number().Slot() {
		t.Error("its QPs are on two shards")
	}
}

func TestShardsShareTheLimits(t *testing.T) {
	limits := verbs.Default()
	limits.MaxQPs = 2
	s := openSharded(t, Config{Shards: 3, Caps: &limits})
	for i := range 3 {
		q := s.newQueue()
		if _, err := s.newQP(q, q); errors.Is(err, syscall.ENOMEM) != (i == 2) || (q.home.shard.Load() == nil) != (i == 2) {
			t.Errorf("QP %d of 2: %v, or its queue has the wrong home", i+1, err)
		}
	}
}

func TestShardsShareAClock(t *testing.T) {
	s := openSharded(t, Config{Shards: 3})
	s.Lock()
	defer s.Unlock()
	if !slices.IsSortedFunc(s.shards, func(a, b *Shard) int { return cmp.Compare(a.Now(), b.Now()) }) {
		t.Error("a shard that was locked later has an earlier time")
	}
}

func TestAcksThatCameDuringAPauseBeatTheirTimers(t *testing.T) {
	for _, link := range []string{"udp", "shm", "tcp"} {
		s := openSharded(t, Config{Shards: 2, Link: link})
		q, peers, memory := s.newQueue(), s.newQueue(), make([]byte, 8)
		key, qps := s.register(memory).Value(), []*transport.QP{}
		for range 3 {
			qps = append(qps, must.Get(s.newQP(q, q)), must.Get(s.newQP(peers, peers)))
		}
		s.connect(qps, transport.Attributes{Timeout: 14})
		for _, pause := range []time.Duration{0, 200 * time.Millisecond} {
			d := s.LockQueue(&q.home)
			d.Step()
			for i := 0; i < len(qps); i += 2 {
				must.Do(qps[i].Post(&transport.WorkRequest{Op: verbs.OpWrite, Key: key}, nil))
				d.transmit()
				time.Sleep(pause / 2)
			}
			d.Unlock()
			for done := 0; done < len(qps)/2; {
				if s.BeginPoll(&q.home, q.CQ) == nil {
					continue
				}
				done++
				if q.Pop().Status != verbs.Success {
					t.Errorf("%s: after a pause of %v, a request failed", link, pause)
				}
				d.UnlockQuietly()
			}
		}
	}
}
