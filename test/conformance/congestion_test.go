package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/fault/sim"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

const megabit = 1_000_000

// onEthernet is a host whose interface has an MTU of 1500.
var onEthernet = sideOptions{size: 1 << 20, host: rdmatest.HostOptions{MTU: 1024}}

// hop describes a bottleneck by how long its queue takes to drain.
type hop struct {
	megabits     int64
	queue, delay time.Duration
	burst        int
}

func (h hop) String() string {
	return fmt.Sprintf("%dMbit,queue=%v,delay=%v,burst=%d", h.megabits, h.queue, h.delay, h.burst)
}

func (h hop) bytesIn(d time.Duration) float64 { return float64(h.megabits*megabit/8) * d.Seconds() }

func (h hop) before(s *side) *sim.Bottleneck {
	b := &sim.Bottleneck{BitsPerSecond: h.megabits * megabit, Burst: h.burst, Queue: int(h.bytesIn(h.queue)) + h.burst, Delay: h.delay}
	bridge.Network(s.fabric).Shape(s.Addr(), b)
	return b
}

// flow keeps some QPs busy for as long as the fabric runs.
type flow struct{ bytes int64 }

func startFlow(from, to *side, op operation, qps, size int) *flow {
	const depth = 16
	f, cq := new(flow), must.Get(from.device.NewCQ(qps*depth))
	var all []*rdma.QP
	post := func(i uint64) { must.Do(all[i].Post(op(from.region.Slice(0, size), to.remote).Signaled(i))) }
	for i := range uint64(qps) {
		all = append(all, must.Get(from.pd.NewQP(rdma.QPOptions{SendCQ: cq, ReceiveCQ: cq})))
		// Most programs set this timeout, 14, which gives up after a second.
		connect(all[i], to.newQP(rdma.QPOptions{}), rdma.Path{Tuning: rdma.Tuning{AckTimeout: 67 * time.Millisecond}})
		for range depth {
			post(i)
		}
	}
	from.Go(func() {
		for {
			c := must.Get(cq.Wait(ctx))
			must.Do(c.Err())
			f.bytes += int64(size)
			post(c.ID)
		}
	})
	return f
}

// skipIfShort spares the race detector a long simulation, which runs one goroutine at a time.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates seconds of traffic")
	}
}

func TestABottleneckIsFilledAndLittleIsResent(t *testing.T) {
	skipIfShort(t)
	const ms = time.Millisecond
	type run struct {
		hop
		lasts time.Duration
		size  int
	}
	runs := []run{
		{hop{1, 50 * ms, 0, 2000}, 20 * time.Second, 16 << 10},
		{hop{1, 50 * ms, 0, 32 << 10}, 20 * time.Second, 16 << 10},
		{hop{1, 2000 * ms, 0, 2000}, 20 * time.Second, 16 << 10},
		{hop{100, ms, 0, 4000}, time.Second / 2, 64 << 10},
		{hop{100, 50 * ms, 0, 32 << 10}, time.Second / 2, 64 << 10},
		{hop{1000, ms / 4, 0, 16 << 10}, time.Second / 10, 64 << 10},
		{hop{1000, 50 * ms, 0, 128 << 10}, time.Second / 10, 64 << 10},
		{hop{100, 2 * ms, 40 * ms, 32 << 10}, 8 * time.Second, 256 << 10},
		{hop{100, 100 * ms, 40 * ms, 32 << 10}, 3 * time.Second, 256 << 10},
	}
	for _, r := range runs {
		for _, work := range []struct {
			name string
			op   operation
			qps  int
		}{{"write", rdma.Write, 1}, {"read", rdma.Read, 1}, {"writes", rdma.Write, 8}} {
			t.Run(r.String()+"/"+work.name, func(t *testing.T) {
				simulate(t, func(f *rdmatest.Fabric) {
					a, b := newSide(t, f, onEthernet), newSide(t, f, onEthernet)
					receiver := b
					if work.name == "read" {
						receiver = a
					}
					lasts := r.lasts * scaled[time.Duration](1, 10)
					bottleneck, moved := r.before(receiver), startFlow(a, b, work.op, work.qps, r.size/work.qps)
					f.Sleep(lasts)
					share, sent := float64(moved.bytes)/r.bytesIn(lasts), float64(bottleneck.Offered)/float64(moved.bytes)
					queued := time.Duration(bottleneck.Waited / float64(bottleneck.Offered) * float64(time.Second))
					t.Logf("%.2f of the rate, %.2f times the payload, %v in the queue", share, sent, queued.Round(time.Microsecond))
					// TCP's headers leave it 0.956 of the rate.
					if share < 0.8*0.956 || sent > 1.2 {
						t.Error("want 0.8 times TCP's best, and under 1.2 times the payload")
					}
					if packets := queued.Seconds() * r.bytesIn(time.Second) / 1082; queued > 15*ms && packets > 8 {
						t.Error("the queue stays full")
					}
				})
			})
		}
	}
}

func TestEightSendersShareABottleneck(t *testing.T) {
	skipIfShort(t)
	const ms = time.Millisecond
	for _, h := range []hop{{100, 2 * ms, 0, 32 << 10}, {100, 50 * ms, 0, 32 << 10}, {1000, ms, 0, 128 << 10}, {1000, 50 * ms, 0, 128 << 10}} {
		t.Run(h.String(), func(t *testing.T) {
			if !*fullSize && h.megabits > 100 {
				t.Skip("it takes -full-size")
			}
			simulate(t, func(f *rdmatest.Fabric) {
				receiver := newSide(t, f, onEthernet)
				bottleneck := h.before(receiver)
				lasts := 8 * time.Second
				var flows []*flow
				for range 8 {
					// Each but the first finds the queue full.
					flows = append(flows, startFlow(newSide(t, f, onEthernet), receiver, rdma.Write, 1, 16<<10))
					f.Sleep(lasts / 50)
				}
				bottleneck.Offered = 0
				for _, flow := range flows {
					flow.bytes = 0
				}
				f.Sleep(lasts)
				var shares []float64
				total := 0.0
				for _, flow := range flows {
					shares = append(shares, float64(flow.bytes)/h.bytesIn(lasts))
					total += float64(flow.bytes)
				}
				t.Logf("shares of %.3f, and %.2f times the payload", shares, float64(bottleneck.Offered)/total)
				if slices.Max(shares) > 1.5*slices.Min(shares) || total < 0.75*h.bytesIn(lasts) {
					t.Error("want shares within a factor of 1.5 that fill the bottleneck")
				}
			})
		})
	}
}

func TestBadPathsDoNotSlowAGoodOne(t *testing.T) {
	skipIfShort(t)
	simulate(t, func(f *rdmatest.Fabric) {
		a, good := newSide(t, f, onEthernet), newSide(t, f, onEthernet)
		fast := hop{1000, time.Millisecond, 0, 32 << 10}
		fast.before(good)
		for _, bad := range []hop{{1, time.Second, 0, 2000}, {10, 0, 0, 3000}, {100, 50 * time.Millisecond, 100 * time.Millisecond, 2000}} {
			b := newSide(t, f, onEthernet)
			bad.before(b)
			startFlow(a, b, rdma.Write, 4, 1<<20)
		}
		f.Sleep(time.Second)
		const lasts = 100 * time.Millisecond
		moved := startFlow(a, good, rdma.Write, 1, 64<<10)
		f.Sleep(lasts)
		if share := float64(moved.bytes) / fast.bytesIn(lasts); share < 0.85 {
			t.Errorf("the good path carried %.2f of its rate", share)
		}
	})
}

func TestECNMarksKeepAQueueFromOverflowing(t *testing.T) {
	for name, op := range map[string]operation{"write": rdma.Write, "read": rdma.Read} {
		simulate(t, func(f *rdmatest.Fabric) {
			const lasts = 100 * time.Millisecond
			a, b, h := newSide(t, f, onEthernet), newSide(t, f, onEthernet), hop{1000, time.Millisecond, 0, 2000}
			there, back := h.before(b), h.before(a)
			there.MarkAbove = 30_000
			back.MarkAbove = 30_000
			moved := startFlow(a, b, op, 1, 64<<10)
			f.Sleep(lasts)
			if share := float64(moved.bytes) / h.bytesIn(lasts); share < 0.85 || there.Dropped+back.Dropped > 0 {
				t.Errorf("%s: %.2f of the rate, with %d packets dropped", name, share, there.Dropped+back.Dropped)
			}
		})
	}
}

func TestAPathThatChangesIsFollowed(t *testing.T) {
	skipIfShort(t)
	simulate(t, func(f *rdmatest.Fabric) {
		const ms = time.Millisecond
		a, b := newSide(t, f, onEthernet), newSide(t, f, onEthernet)
		moved := startFlow(a, b, rdma.Write, 1, 64<<10)
		for _, h := range []hop{{20, 50 * ms, 0, 4000}, {20, 50 * ms, 30 * ms, 4000}, {2, 50 * ms, 30 * ms, 4000}, {20, 50 * ms, 0, 4000}} {
			h.before(b)
			f.Sleep(4 * time.Second)
			moved.bytes = 0
			f.Sleep(2 * time.Second)
			if share := float64(moved.bytes) / h.bytesIn(2*time.Second); share < 0.75 {
				t.Errorf("%v: %.2f of the rate", h, share)
			}
		}
	})
}

func TestQPsThatWaitForAReceiveSendOnlyProbes(t *testing.T) {
	for _, lossless := range []bool{false, true} {
		simulate(t, func(f *rdmatest.Fabric) {
			const waiting = 100
			if lossless {
				bridge.Network(f).Lossless = sim.Lossless{Segment: 60 << 10, RingSize: 1 << 20}
			}
			a, b := newSide(t, f, sideOptions{size: 1 << 20}), newSide(t, f, sideOptions{size: 1 << 20})
			var receivers []*rdma.QP
			for range waiting {
				qp := a.newQP(rdma.QPOptions{})
				receivers = append(receivers, b.newQP(rdma.QPOptions{}))
				connect(qp, receivers[len(receivers)-1], rdma.Path{})
				must.Do(qp.Post(rdma.Send(a.region.Slice(0, 128<<10)).Signaled(1)))
			}
			f.Sleep(time.Second)
			bytes, naks := a.counter("bytes_sent"), a.counter("rnr_received")
			f.Sleep(time.Second)
			bytes = a.counter("bytes_sent") - bytes
			naks = a.counter("rnr_received") - naks
			if bytes > (naks+waiting)*4200 || naks > waiting*100 {
				t.Errorf("in a second, %d bytes were sent for %d NAKs", bytes, naks)
			}
			for _, qp := range receivers {
				must.Do(qp.PostReceive(1, b.region.All()))
				must.Do(must.Get(a.sendCQ.Wait(ctx)).Err())
			}
			expectBytes(t, "the message", b.memory[:128<<10], a.memory[:128<<10])
		})
	}
}
