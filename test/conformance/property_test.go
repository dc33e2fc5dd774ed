package conformance

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

var seeds = flag.Int("seeds", 300, "how many seeds each property test runs")

// hardSeeds run too. In 663, a full ring refuses an atomic's result in every round.
var hardSeeds = []int{663}

// forEachSeed gives every third seed a lossless fabric, and the others a wire that may be bad.
func forEachSeed(t *testing.T, body func(t *testing.T, f *rdmatest.Fabric)) {
	for seed := 1; seed <= max(*seeds, slices.Max(hardSeeds)) && !t.Failed(); seed++ {
		if seed > *seeds && !slices.Contains(hardSeeds, seed) {
			continue
		}
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			rdmatest.Run(t, rdmatest.Options{Seed: uint64(seed)}, func(f *rdmatest.Fabric) {
				tracePackets(t, f)
				if seed%3 == 0 {
					makeLossless(f)
				}
				body(t, f)
			})
		})
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomFaults(random *rand.Rand) rdmatest.Faults {
	share := func(most float64) float64 { return oneOf(random, 0, most, most*random.Float64()) }
	return rdmatest.Faults{
		Loss: share(0.2), Duplicate: share(0.1), Reorder: share(0.2), Corrupt: share(0.03),
		Delay: oneOf(random, 0, 0, 50*time.Microsecond, 3*time.Millisecond),
	}
}

// randomPair connects two sides over a bad network, by hand near the PSN's wrap or through the CM.
func randomPair(t *testing.T, f *rdmatest.Fabric, retries int, mayRelax bool) (a, b *side, mtu int) {
	random := f.Rand()
	f.SetFaults(randomFaults(random))
	options := func() sideOptions {
		return sideOptions{access: everything | rdma.RelaxedOrdering, host: rdmatest.HostOptions{
			RelaxOrdering: mayRelax && random.IntN(3) == 0,
			SocketBuffer:  oneOf(random, 16<<10, 100<<10, 1<<20), SyncTime: oneOf(random, 0, 30*time.Millisecond, 3*time.Second),
		}}
	}
	a, b = newSide(t, f, options()), newSide(t, f, options())
	tuning := rdma.Tuning{MTU: 256 << random.IntN(5), Retries: retries, MaxReadsAndAtomics: oneOf(random, 1, 2, 16), AckTimeout: 100 * time.Millisecond}
	if random.IntN(2) == 0 {
		connect(a.qp, b.qp, rdma.Path{SendPSN: 1<<24 - 1 - random.Uint32N(50), ReceivePSN: random.Uint32(), Tuning: tuning})
		return a, b, tuning.MTU
	}
	listener := must.Get(b.device.Listen(0))
	accepted := b.Go(func() { must.Get(listener.Accept(ctx, rdma.ConnOptions{QP: b.qp, Tuning: tuning})) })
	must.Get(a.device.Dial(ctx, listener.Addr().String(), rdma.ConnOptions{QP: a.qp, Tuning: tuning}))
	accepted()
	return a, b, tuning.MTU
}

// run posts the program, checks each completion, and returns how many steps are known to have
// succeeded and the first error.
func (p *program) run(t *testing.T) (done int, failure rdma.Status) {
	random := rand.New(rand.NewPCG(p.random.Uint64(), 0)) // p.random is postReceives's now
	defer p.to.Go(p.postReceives)()
	signaled := map[uint64]bool{}
	for i, s := range p.steps {
		// An unsignalled request shows with ID 0 if it fails.
		if id := uint64(i + 1); random.IntN(3) > 0 || i == len(p.steps)-1 {
			s.request, signaled[id] = s.request.Signaled(id), true
		}
		must.Do(p.from.qp.Post(s.request))
		if random.IntN(8) == 0 {
			p.from.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
		}
	}
	for last := uint64(0); last < uint64(len(p.steps)); {
		c := must.Get(p.from.sendCQ.Wait(ctx))
		if c.ID != 0 {
			for last++; !signaled[last]; last++ {
			}
			expectEqual(t, "the next completion's ID", c.ID, last)
		}
		switch {
		case failure != rdma.Success:
			expectEqual(t, "the status after an error", c.Status, rdma.Flushed)
		case c.Status == rdma.Success:
			done = int(c.ID)
		default:
			failure = c.Status
		}
	}
	for i, s := range p.steps[:done] {
		expectBytes(t, fmt.Sprintf("the result of step %d", i), s.result, s.want)
	}
	return done, failure
}

// postReceives is sometimes late, so that the requester meets RNR NAKs.
func (p *program) postReceives() {
	for i, s := range p.steps {
		if !s.received {
			continue
		}
		if p.random.IntN(4) == 0 {
			p.to.Sleep(time.Duration(p.random.IntN(3000)) * time.Microsecond)
		}
		memory, buffer := fresh(p.to, len(s.message)+p.random.IntN(2))
		first, rest := p.scatter(buffer)
		p.inbox = append(p.inbox, memory)
		must.Do(p.to.qp.PostReceive(uint64(i), append([]rdma.Buffer{first}, rest...)...))
	}
}

// checkReceives expects each message once, in order, and at least those of the first done steps.
func (p *program) checkReceives(t *testing.T, done int) {
	all := make([]rdma.Completion, 256)
	all = all[:must.Get(p.to.receiveCQ.Poll(all))]
	next := 0
	for i, s := range p.steps {
		if !s.received {
			continue
		}
		if next == len(all) || all[next].Status == rdma.Flushed {
			if i < done {
				t.Fatalf("step %d completed, but was not received", i)
			}
			return
		}
		c := all[next]
		if c.Status == rdma.LocalAccessError && i >= done {
			return
		}
		if c.ID != uint64(i) || c.Status != rdma.Success || c.Immediate != s.immediate || c.Length != len(s.message)+len(s.data) {
			t.Fatalf("step %d was received as %+v", i, c)
		}
		expectBytes(t, "the message", p.inbox[next][:len(s.message)], s.message)
		next++
	}
	expectEqual(t, "receive completions", len(all), next)
}

func TestReliableConnectionsMatchTheModel(t *testing.T) {
	forEachSeed(t, func(t *testing.T, f *rdmatest.Fabric) {
		random := f.Rand()
		retries, partitioned := oneOf(random, 7, 7, 7, 7, 7, 7, rdma.NoRetries), random.IntN(8) == 0
		a, b, mtu := randomPair(t, f, retries, true)
		if partitioned {
			f.Go(func() {
				f.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
				f.Partition(a.host, b.host)
			})
		}
		// Both directions run at once, each on the other side's memory.
		programs := []*program{newProgram(random, a, b, b.remote, mtu, 40), newProgram(random, b, a, a.remote, mtu, 10)}
		done, failures := make([]int, 2), make([]rdma.Status, 2)
		other := b.Go(func() { done[1], failures[1] = programs[1].run(t) })
		done[0], failures[0] = programs[0].run(t)
		other()
		f.Sleep(10 * time.Second) // stray duplicates must change nothing
		for i, p := range programs {
			switch mayFail := partitioned || retries == rdma.NoRetries; {
			case failures[i] == rdma.Success:
				expectBytes(t, "the responder's memory", p.to.memory, p.model)
			case !mayFail || failures[i] != rdma.RetryExceeded && failures[i] != rdma.Flushed:
				t.Fatalf("failed with %q: %v", failures[i], p.from.qp.Err())
			case !p.isPrefix(p.to.memory, done[i]):
				t.Fatalf("after %d steps and %q, the memory is no prefix of the program", done[i], failures[i])
			}
			p.checkReceives(t, done[i])
		}
	})
}

func TestRealLinksMatchTheModel(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		options := sideOptions{size: 200 << 10}
		a, b := newSide(t, w, options), newSide(t, w, options)
		for range 10 {
			mtu := 256 << w.rand.IntN(5)
			a.qp, b.qp = a.newQP(rdma.QPOptions{}), b.newQP(rdma.QPOptions{})
			connect(a.qp, b.qp, rdma.Path{SendPSN: 1<<24 - 100, Tuning: rdma.Tuning{MTU: mtu}})
			p := newProgram(w.rand, a, b, b.remote, mtu, 100)
			done, failure := p.run(t)
			expectEqual(t, "the status", failure, rdma.Success)
			expectBytes(t, "the responder's memory", b.memory, p.model)
			p.checkReceives(t, done)
		}
		expectEqual(t, "shared memory was used", a.counter("shm_packets_sent") > 0, w.config.Link == "shm")
	})
}

// lend gives the peer b's memory through one kind of key, and returns how to take it back.
func lend(random *rand.Rand, b *side) (remote rdma.Remote, revoke func()) {
	switch random.IntN(3) {
	case 0:
		return b.remote, func() { must.Do(b.region.Close()) }
	case 1:
		return b.remote, func() { must.Do(b.region.Reregister(b.pd, b.memory, rdma.LocalWrite)) }
	}
	kind := oneOf(random, rdma.Window1, rdma.Window2)
	window := must.Get(b.pd.NewWindow(kind))
	bind, remote := window.Bind(b.region.All(), everything)
	b.expect(rdma.Success, bind)
	return remote, func() {
		request := rdma.Invalidate(remote.Key)
		if kind == rdma.Window1 {
			request, _ = window.Bind(rdma.Buffer{}, 0)
		}
		b.expect(rdma.Success, request)
	}
}

func TestRevokedMemoryNeverChanges(t *testing.T) {
	forEachSeed(t, func(t *testing.T, f *rdmatest.Fabric) {
		a, b, mtu := randomPair(t, f, 7, false)
		remote, revoke := lend(f.Rand(), b)
		var atRevocation []byte
		revoked := b.Go(func() {
			f.Sleep(time.Duration(f.Rand().IntN(oneOf(f.Rand(), 100, 5000))) * time.Microsecond)
			revoke()
			atRevocation = slices.Clone(b.memory)
		})
		p := newProgram(f.Rand(), a, b, remote, mtu, 40)
		done, failure := p.run(t)
		revoked()
		f.Sleep(10 * time.Second)
		expectBytes(t, "the memory after its key was revoked", b.memory, atRevocation)
		// The NAK may be lost, and then the responder is silent.
		if !slices.Contains([]rdma.Status{rdma.Success, rdma.RemoteAccessError, rdma.RetryExceeded}, failure) || !p.isPrefix(b.memory, done) {
			t.Fatalf("after %d steps and %q, the memory is no prefix of the program, or the error is wrong", done, failure)
		}
		p.checkReceives(t, done)
	})
}

func TestUnreliableMessagesArriveWholeOrNotAtAll(t *testing.T) {
	forEachSeed(t, func(t *testing.T, f *rdmatest.Fabric) {
		random := f.Rand()
		kind, mtu := oneOf(random, rdma.UC, rdma.UD), 256<<random.IntN(5)
		faults := oneOf(random, rdmatest.Faults{}, randomFaults(random))
		f.SetFaults(faults)
		options := sideOptions{qp: rdma.QPOptions{Transport: kind}, host: rdmatest.HostOptions{MTU: mtu}}
		a, b := newSide(t, f, options), newSide(t, f, options)
		srq := must.Get(b.pd.NewSRQ(128, 1))
		b.qp = b.newQP(rdma.QPOptions{Transport: kind, SRQ: srq})
		header, longest := 0, len(a.memory)
		if kind == rdma.UC {
			connect(a.qp, b.qp, rdma.Path{SendPSN: 1<<24 - 20})
		} else {
			must.Do(cmp.Or(a.qp.Start(7), b.qp.Start(7)))
			header, longest = rdma.GRHSize, mtu
		}
		var inbox, sent [][]byte
		for i := range 80 {
			memory, buffer := fresh(b, header+longest)
			inbox = append(inbox, memory)
			must.Do(srq.PostReceive(uint64(i), buffer))
		}
		for i := range 40 {
			length := random.IntN(longest + 1)
			from := random.IntN(len(a.memory) - length + 1)
			sent = append(sent, a.memory[from:from+length])
			to := rdma.Destination{Addr: b.Addr(), QP: b.qp.Number(), QKey: 7}
			a.expect(rdma.Success, rdma.Send(a.region.Slice(from, from+length)).WithImmediate(uint32(i)).To(to))
		}
		f.Sleep(time.Second)
		all := make([]rdma.Completion, 80)
		all = all[:must.Get(b.receiveCQ.Poll(all))]
		for _, c := range all {
			if c.Status != rdma.Success || !bytes.Equal(inbox[c.ID][header:c.Length], sent[c.Immediate]) {
				t.Fatalf("message %d arrived damaged: %+v", c.Immediate, c)
			}
		}
		if faults == (rdmatest.Faults{}) {
			expectEqual(t, "messages on a perfect network", len(all), len(sent))
		}
	})
}

func TestASeedReplaysExactly(t *testing.T) {
	record := func(seed uint64) (trace *[]tracedPacket) {
		rdmatest.Run(t, rdmatest.Options{Seed: seed}, func(f *rdmatest.Fabric) {
			trace = tracePackets(t, f)
			a, b, mtu := randomPair(t, f, 7, true)
			_, failure := newProgram(f.Rand(), a, b, b.remote, mtu, 40).run(t)
			expectEqual(t, "the status", failure, rdma.Success)
		})
		return trace
	}
	for seed := uint64(1); seed <= 20; seed++ {
		if first := *record(seed); !slices.Equal(first, *record(seed)) || slices.Equal(first, *record(seed + 1)) {
			t.Fatalf("seed %d gave other packets the second time, or the same as the next seed", seed)
		}
	}
}
