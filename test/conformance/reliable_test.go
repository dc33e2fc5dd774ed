package conformance

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

func TestBadRequestsGetTheirNAKAndChangeNothing(t *testing.T) {
	wrongKey := func(r rdma.Remote, flip uint32) rdma.Remote { r.Key ^= flip; return r }
	before := func(r rdma.Remote) rdma.Remote { r.Address--; return r }
	for name, c := range map[string]struct {
		request func(a, b *side) rdma.Request
		deny    rdma.Access
		want    rdma.Status
	}{
		"unknown key": {func(a, b *side) rdma.Request { return rdma.Write(a.region.All(), wrongKey(b.remote, 1<<20)) }, 0, rdma.RemoteAccessError},
		"stale key":   {func(a, b *side) rdma.Request { return rdma.Write(a.region.All(), wrongKey(b.remote, 1)) }, 0, rdma.RemoteAccessError},
		"another domain": {func(a, b *side) rdma.Request {
			return rdma.Write(a.region.All(), must.Get(must.Get(b.device.NewPD()).Register(b.memory, readWrite)).Remote())
		}, 0, rdma.RemoteAccessError},
		"last packet overruns": {func(a, b *side) rdma.Request { return rdma.Write(a.region.All(), b.remote.At(1)) }, 0, rdma.RemoteAccessError},
		"starts early":         {func(a, b *side) rdma.Request { return rdma.Write(a.region.All(), before(b.remote)) }, 0, rdma.RemoteAccessError},
		"address wraps": {func(a, b *side) rdma.Request {
			return rdma.Read(a.region.All(), rdma.Remote{Address: 1<<64 - 8, Key: b.remote.Key})
		}, 0, rdma.RemoteAccessError},
		"FLUSH overruns":          {func(_, b *side) rdma.Request { return rdma.Flush(b.remote.Slice(0, 1<<20), 2) }, 0, rdma.RemoteAccessError},
		"misaligned atomic":       {func(a, b *side) rdma.Request { return fetchAdd(a.region.Slice(0, 8), b.remote.At(4)) }, 0, rdma.RemoteInvalidRequest},
		"misaligned ATOMIC WRITE": {func(_, b *side) rdma.Request { return rdma.AtomicWrite(b.remote.At(4), 1) }, 0, rdma.RemoteInvalidRequest},
		"QP denies WRITE":         {func(a, b *side) rdma.Request { return rdma.Write(a.region.All(), b.remote) }, rdma.RemoteWrite, rdma.RemoteInvalidRequest},
		"QP denies ATOMIC WRITE":  {func(_, b *side) rdma.Request { return rdma.AtomicWrite(b.remote, 1) }, rdma.RemoteWrite, rdma.RemoteInvalidRequest},
		"QP denies READ":          {func(a, b *side) rdma.Request { return rdma.Read(a.region.All(), b.remote) }, rdma.RemoteRead, rdma.RemoteInvalidRequest},
		"QP denies FLUSH":         {func(_, b *side) rdma.Request { return rdma.Flush(b.remote, 3) }, rdma.FlushPersistent, rdma.RemoteInvalidRequest},
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, sideOptions{}, rdma.Path{Deny: c.deny}, func(t *testing.T, a, b *side) {
				ours, theirs := slices.Clone(a.memory), slices.Clone(b.memory)
				a.expect(c.want, c.request(a, b), rdma.WriteInline([]byte("later"), b.remote))
				expectEqual(t, "the next request", must.Get(a.sendCQ.Wait(ctx)).Status, rdma.Flushed)
				event := map[rdma.Status]rdma.EventType{rdma.RemoteAccessError: rdma.EventAccessError, rdma.RemoteInvalidRequest: rdma.EventInvalidRequest}
				expectEqual(t, "the event's QP", b.expectEvent(event[c.want]).QP, b.qp)
				expectEqual(t, "both states", [2]rdma.State{a.qp.State(), b.qp.State()}, [2]rdma.State{rdma.Failed, rdma.Failed})
				expectBytes(t, "the requester's memory", a.memory, ours)
				expectBytes(t, "the responder's memory", b.memory, theirs)
			})
		})
	}
}

func TestEmptyRequestsIgnoreTheirKeyAndWholeRegionFlushItsRange(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		nowhere := rdma.Remote{Address: 1, Key: 2}
		a.expect(rdma.Success, rdma.Write(rdma.Buffer{Key: 3}, nowhere), rdma.Read(rdma.Buffer{}, nowhere))
		a.expect(rdma.Success, rdma.FlushRegion(rdma.Remote{Key: b.remote.Key}, rdma.Persistent))
		expectEqual(t, "syncs", b.counter("syncs"), 1)
	})
}

func TestALocalErrorWaitsItsTurnAndFlushesTheRest(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		readOnly := must.Get(a.pd.Register(a.memory, 0))
		must.Do(a.qp.PostReceive(9, a.region.All()))
		must.Do(a.qp.Post(rdma.Write(a.region.All(), b.remote).Signaled(1), rdma.Read(readOnly.All(), b.remote), rdma.SendInline(nil)))
		for _, want := range []rdma.Status{rdma.Success, rdma.LocalProtectionError, rdma.Flushed} {
			expectEqual(t, "the status", must.Get(a.sendCQ.Wait(ctx)).Status, want)
		}
		expectEqual(t, "the receive", a.received().Status, rdma.Flushed)
		a.expect(rdma.Flushed, rdma.SendInline(nil))
		must.Do(a.qp.PostReceive(10))
		expectEqual(t, "a later receive", a.received().ID, 10)
		if !contains(a.qp.Err(), "lacks LocalWrite") {
			t.Fatal(a.qp.Err())
		}

		must.Do(errors.Join(a.qp.Reset(), b.qp.Reset()))
		connect(a.qp, b.qp, rdma.Path{SendPSN: 500})
		a.expect(rdma.Success, rdma.Read(a.region.All(), b.remote))
	})
}

func TestAShortReceiveFailsBothSides(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		beyond := slices.Clone(b.memory[5000:])
		must.Do(b.qp.PostReceive(1, b.region.Slice(0, 5000)))
		a.expect(rdma.RemoteInvalidRequest, rdma.Send(a.region.Slice(0, 5001)))
		expectEqual(t, "the receive", b.received().Status, rdma.LocalLengthError)
		expectBytes(t, "the memory after the buffer", b.memory[5000:], beyond)
	})
}

func TestRNRRetriesAreCountedOrEndless(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{Tuning: rdma.Tuning{RNRRetries: 3}}, func(t *testing.T, a, b *side) {
		a.expect(rdma.RNRRetryExceeded, rdma.SendInline(nil))
		// On a busy host a NAK may be late, and the probe for it earns another.
		if naks := b.counter("rnr_sent"); naks < 4 || naks > 4+a.counter("timeouts") {
			t.Fatalf("got %d RNR NAKs, want 4", naks)
		}
	})
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		b.Go(func() {
			b.Sleep(20 * time.Second)
			must.Do(b.qp.PostReceive(1))
		})
		a.expect(rdma.Success, rdma.Write(a.region.All(), b.remote).WithImmediate(1))
		expectBytes(t, "the WRITE", b.memory, a.memory)
	})
}

func TestASilentPeerExhaustsTheRetriesInTime(t *testing.T) {
	const timeout = 4096 * time.Nanosecond << 15
	withSimulatedPair(t, sideOptions{}, rdma.Path{Tuning: rdma.Tuning{AckTimeout: timeout, Retries: 3}}, func(a, b *side) {
		b.host.Crash()
		a.expect(rdma.RetryExceeded, rdma.Write(a.region.All(), b.remote))
		// The specification lets each try take one to four times the timeout.
		if took := a.fabric.Now(); took < 4*timeout || took > 4*4*timeout {
			t.Fatalf("four tries of %v took %v", timeout, took)
		}
	})
}

func TestADeadPeerDoesNotStarveOtherQPs(t *testing.T) {
	withSimulatedPair(t, sideOptions{size: 4 << 20}, rdma.Path{}, func(a, b *side) {
		for range 20 {
			dead := a.newQP(rdma.QPOptions{})
			must.Do(dead.Connect(rdma.Path{Addr: netip.MustParseAddr("192.0.2.99"), QP: 5}))
			must.Do(dead.Post(rdma.Write(a.region.All(), b.remote)))
		}
		a.expect(rdma.Success, rdma.Write(a.region.All(), b.remote))
		if took := a.fabric.Now(); took > 500*time.Millisecond {
			t.Fatalf("the live QP took %v", took)
		}
	})
}

func TestAHeldSyncHoldsItsQPAlone(t *testing.T) {
	options := sideOptions{host: rdmatest.HostOptions{SyncTime: 10 * time.Second}, size: 4 << 20}
	impatient := rdma.Tuning{AckTimeout: time.Millisecond, Retries: rdma.NoRetries, RNRRetries: rdma.NoRetries}
	withSimulatedPair(t, options, rdma.Path{SendPSN: 100, Tuning: impatient}, func(a, b *side) {
		answered := false
		tap(a.fabric, func(from netip.Addr, p wire.Packet) bool {
			answered = answered || from == b.Addr() && p.BTH().DestQP() == wire.QPN(a.qp.Number()) && p.BTH().PSN() > 100
			return true
		})
		tail := slices.Clone(b.memory[:8])
		must.Do(a.qp.Post(rdma.WriteInline([]byte("data"), b.remote.At(8)), rdma.Flush(b.remote, rdma.Persistent), rdma.AtomicWrite(b.remote, 7).Signaled(1)))
		a.expectQuiet(a.sendCQ, 9*time.Second)
		other, _ := dial(a, b, rdma.ConnOptions{})
		must.Do(other.Do(ctx, rdma.Write(a.region.Slice(64, 4<<20), b.remote.At(64))))
		expectEqual(t, "an answer to the FLUSH has left", answered, false)
		expectBytes(t, "the tail during the sync", b.memory[:8], tail)
		expectEqual(t, "the status", must.Get(a.sendCQ.Wait(ctx)).Status, rdma.Success)
		expectBytes(t, "the tail after it", b.memory[:8], wordBytes(7))
		expectEqual(t, "syncs", b.counter("syncs"), 1)
	})
}

// Our own requester holds back, so this plays one that doesn't.
func TestWhatOverflowsTheQueueBehindAFlushIsAskedForAgain(t *testing.T) {
	const writes, size = 1000, 4096
	withSimulatedPair(t, sideOptions{size: writes * size}, rdma.Path{}, func(a, b *side) {
		var askedFor uint32
		tap(a.fabric, func(_ netip.Addr, p wire.Packet) bool {
			if p.BTH().Opcode() == wire.Acknowledge && p.AETH().Syndrome() == wire.NakSequence {
				askedFor = uint32(p.BTH().PSN())
			}
			return false
		})
		inject(a, b, wire.BTHFields{Opcode: wire.Flush}, wire.AppendRETH(wire.AppendFETH(nil, 2, 0), b.remote.Address, wire.Key(b.remote.Key), 8))
		for i := range uint32(writes) {
			reth := wire.AppendRETH(nil, b.remote.Address+uint64(i*size), wire.Key(b.remote.Key), size)
			inject(a, b, wire.BTHFields{Opcode: wire.WriteOnly, PSN: wire.PSN(1 + i)}, append(reth, a.memory[i*size:][:size]...))
		}
		a.Sleep(time.Second)
		held := int(askedFor) - 1
		if held < 100 || held*size > 1<<20 || b.counter("dropped_overflow") != uint64(writes-held) {
			t.Fatalf("%d WRITEs were held, and %d dropped", held, b.counter("dropped_overflow"))
		}
		expectBytes(t, "what was held", b.memory[:held*size], a.memory[:held*size])
	})
}

func TestAStorageErrorStopsTheCommit(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		tail := slices.Clone(b.memory[:8])
		b.file.Fail(syscall.EIO)
		a.expect(rdma.RemoteOperationError, rdma.Flush(b.remote, rdma.Persistent), rdma.AtomicWrite(b.remote, 7))
		expectBytes(t, "the tail", b.memory[:8], tail)
		expectError(t, b.qp.Err(), syscall.EIO)
	})
}

func TestALaterAckCompletesAFlushButNotARead(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		reads := 0
		tap(a.fabric, func(_ netip.Addr, p wire.Packet) bool {
			if p.BTH().Opcode() == wire.ReadRequest {
				reads++
			}
			return p.BTH().Opcode() != wire.ReadResponseOnly || reads > 1
		})
		later := rdma.WriteInline([]byte{1}, b.remote.At(100))
		a.expect(rdma.Success, rdma.Flush(b.remote, rdma.Global), rdma.AtomicWrite(b.remote, 1), later)
		expectEqual(t, "resent packets", a.counter("retransmits"), 0)
		a.expect(rdma.Success, rdma.Read(a.region.Slice(0, 8), b.remote), later)
		expectBytes(t, "the READ", a.memory[:8], wordBytes(1))
	})
}

// inject sends a request in a's name.
func inject(a, b *side, bth wire.BTHFields, rest []byte) {
	bth.DestQP = wire.QPN(b.qp.Number())
	bridge.Network(a.fabric).Inject(a.Addr(), b.Addr(), append(bth.Append(nil), rest...))
}

func TestRxesResentRequestsAreMatchedByPSNAlone(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		a.expect(rdma.Success, rdma.Flush(b.remote, rdma.Persistent), rdma.AtomicWrite(b.remote, 1))
		trace := tracePackets(t, a.fabric)
		inject(a, b, wire.BTHFields{Opcode: wire.Flush}, wire.AppendRETH(wire.AppendFETH(nil, 2, 0), 0, wire.Key(b.remote.Key), 8))
		inject(a, b, wire.BTHFields{Opcode: wire.AtomicWrite, PSN: 1}, append(wire.AppendRETH(nil, 0, wire.Key(b.remote.Key), 8), wordBytes(2)...))
		a.Sleep(time.Second)
		expectEqual(t, "answers", len(*trace), 2)
		for psn, p := range *trace {
			expectEqual(t, "the answer", [2]uint32{uint32(p.opcode), p.psn}, [2]uint32{uint32(wire.ReadResponseOnly), uint32(psn)})
		}
		expectBytes(t, "the word", b.memory[:8], wordBytes(1))
		expectEqual(t, "syncs", b.counter("syncs"), 1)
	})
}

// bytesInFlight returns the most payload that one side sends within any 100 µs.
func bytesInFlight(trace []tracedPacket, from netip.Addr) (most int) {
	trace = slices.DeleteFunc(slices.Clone(trace), func(p tracedPacket) bool { return p.from != from })
	sum, first := 0, 0
	for _, p := range trace {
		for sum += p.length; trace[first].at < p.at-100*time.Microsecond; first++ {
			sum -= trace[first].length
		}
		most = max(most, sum)
	}
	return most
}

func TestOneWindowCoversAllQPsAndTheirReads(t *testing.T) {
	const window = 100_000
	withSimulatedPair(t, sideOptions{size: 1 << 20, host: rdmatest.HostOptions{SocketBuffer: window}}, rdma.Path{}, func(a, b *side) {
		a.fabric.SetFaults(rdmatest.Faults{Delay: 200 * time.Microsecond})
		trace := tracePackets(t, a.fabric)
		for _, op := range []operation{rdma.Write, rdma.Read} {
			for range 16 {
				qp := a.newQP(rdma.QPOptions{})
				connect(qp, b.newQP(rdma.QPOptions{}), rdma.Path{})
				must.Do(qp.Post(op(a.region.All(), b.remote).Signaled(1)))
			}
			for range 16 {
				must.Do(must.Get(a.sendCQ.Wait(ctx)).Err())
			}
		}
		if most := max(bytesInFlight(*trace, a.Addr()), bytesInFlight(*trace, b.Addr())); most > window*5/4 {
			t.Fatalf("%d bytes were in flight, with a window of %d", most, window)
		}
	})
}

func TestResponsesToAnUnsplitReadArePaced(t *testing.T) {
	const window, size = 100_000, 4 << 20
	withSimulatedPair(t, sideOptions{size: size, host: rdmatest.HostOptions{SocketBuffer: window}}, rdma.Path{}, func(a, b *side) {
		trace := tracePackets(t, a.fabric)
		inject(a, b, wire.BTHFields{Opcode: wire.ReadRequest}, wire.AppendRETH(nil, b.remote.Address, wire.Key(b.remote.Key), size))
		a.Sleep(time.Second)
		expectEqual(t, "responses", len(*trace), size/4096)
		if most := bytesInFlight(*trace, b.Addr()); most > window {
			t.Fatalf("%d bytes left at once", most)
		}
	})
}

func TestACNPShrinksTheWindow(t *testing.T) {
	const window = 400_000
	withSimulatedPair(t, sideOptions{size: 1 << 20, host: rdmatest.HostOptions{SocketBuffer: window}}, rdma.Path{}, func(a, b *side) {
		firstFlight := func() int {
			trace := tracePackets(t, a.fabric)
			must.Do(a.qp.Post(rdma.Write(a.region.All(), b.remote).Signaled(1)))
			defer func() { must.Do(must.Get(a.sendCQ.Wait(ctx)).Err()) }()
			return bytesInFlight(*trace, a.Addr())
		}
		firstFlight() // This opens the window.
		before := firstFlight()
		inject(b, a, wire.BTHFields{Opcode: wire.CNP}, make([]byte, wire.CNPPadSize))
		a.Sleep(time.Millisecond)
		if after := firstFlight(); before < window*2/3 || after > before*3/4 || after < before/3 {
			t.Fatalf("%d bytes left at once before a CNP, and %d after it", before, after)
		}
	})
}

func TestCongestionMarksAreAnsweredWithCNPs(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{Tuning: rdma.Tuning{TrafficClass: 3}}, func(a, b *side) {
		a.expect(rdma.Success, rdma.Write(a.region.All(), b.remote))
		expectEqual(t, "CNPs for one burst", a.counter("cnps_received"), 1)
	})
}

func TestStrangersAndDebrisAreDroppedAndCounted(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		before, network := slices.Clone(b.memory), bridge.Network(a.fabric)
		write := wire.AppendRETH(wire.BTHFields{Opcode: wire.WriteOnly, DestQP: wire.QPN(b.qp.Number())}.Append(nil), b.remote.Address, wire.Key(b.remote.Key), 4)
		network.Inject(netip.MustParseAddr("192.0.2.66"), b.Addr(), append(write, "evil"...))
		network.Inject(a.Addr(), b.Addr(), write[:20])
		network.Inject(a.Addr(), b.Addr(), wire.BTHFields{Opcode: wire.SendOnly, DestQP: 77}.Append(nil))
		inject(a, b, wire.BTHFields{Opcode: wire.UC | wire.SendOnly}, nil)
		inject(a, b, wire.BTHFields{Opcode: wire.Acknowledge, PSN: 5}, wire.AppendAETH(nil, wire.NakAccess, 0))
		a.Sleep(time.Millisecond)
		expectEqual(t, "drops", [2]uint64{b.counter("dropped_foreign"), b.counter("dropped_malformed")}, [2]uint64{4, 1})
		expectBytes(t, "the memory", b.memory, before)
		a.expect(rdma.Success, rdma.Write(a.region.All(), b.remote))
	})
}

func TestRequestsFromBeforeTheFirstPSNAreNotAnswered(t *testing.T) {
	simulate(t, func(f *rdmatest.Fabric) {
		a, b := newSide(t, f, sideOptions{}), newSide(t, f, sideOptions{})
		for _, last := range []rdma.Request{rdma.Flush(b.remote, rdma.Persistent), rdma.AtomicWrite(b.remote, 1), rdma.Read(a.region.All(), b.remote)} {
			a.qp, b.qp = a.newQP(rdma.QPOptions{}), b.newQP(rdma.QPOptions{})
			must.Do(a.qp.Connect(rdma.Path{Addr: b.Addr(), QP: b.qp.Number(), SendPSN: 100}))
			must.Do(b.qp.Connect(rdma.Path{Addr: a.Addr(), QP: a.qp.Number(), ReceivePSN: 5000}))
			a.expect(rdma.RetryExceeded, last)
		}
	})
}

func TestAStuckQPLeavesTheWindowToOthers(t *testing.T) {
	options := sideOptions{host: rdmatest.HostOptions{SyncTime: 3 * time.Second}, size: 4 << 20}
	for _, retries := range []int{7, rdma.NoRetries} {
		withSimulatedPair(t, options, rdma.Path{}, func(a, b *side) {
			slow, dead := a.newQP(rdma.QPOptions{}), a.newQP(rdma.QPOptions{})
			connect(slow, b.newQP(rdma.QPOptions{}), rdma.Path{Tuning: rdma.Tuning{Retries: retries}})
			must.Do(dead.Connect(rdma.Path{Addr: b.Addr(), QP: 5, Tuning: rdma.Tuning{Retries: retries, AckTimeout: time.Minute}}))
			must.Do(slow.Post(rdma.Flush(b.remote, rdma.Persistent), rdma.Write(a.region.All(), b.remote)))
			must.Do(dead.Post(rdma.Write(a.region.All(), b.remote)))
			for a.fabric.Now() < 2*time.Second {
				start := a.fabric.Now()
				a.expect(rdma.Success, rdma.WriteInline([]byte{1}, b.remote))
				if took := a.fabric.Now() - start; took > 25*time.Millisecond {
					t.Fatalf("at %v a small WRITE took %v", start, took)
				}
				a.Sleep(time.Millisecond)
			}
		})
	}
}

func TestAFenceHoldsOnlyItsOwnRequest(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		trace := tracePackets(t, a.fabric)
		a.expect(rdma.Success, rdma.Read(a.region.Slice(0, 8), b.remote), rdma.Flush(b.remote, rdma.Global).Fenced(), rdma.AtomicWrite(b.remote, 1))
		for i, want := range []wire.Opcode{wire.ReadRequest, wire.ReadResponseOnly, wire.Flush, wire.AtomicWrite} {
			expectEqual(t, "the next packet", (*trace)[i].opcode, want)
		}
	})
}

func TestMismatchedMTUsFailAlikeOnEveryLink(t *testing.T) {
	for _, c := range []struct {
		requester, responder, length int
		op                           operation
		want                         rdma.Status
	}{
		{4096, 1024, 16384, rdma.Write, rdma.RemoteInvalidRequest},
		{4096, 1024, 2048, rdma.Write, rdma.RemoteInvalidRequest},
		{4096, 1024, 1024, rdma.Write, rdma.Success},
		{256, 1024, 1000, rdma.Write, rdma.RemoteInvalidRequest},
		{256, 1024, 256, rdma.Write, rdma.Success},
		{4096, 1024, 16384, rdma.Read, rdma.BadResponse},
		{1024, 4096, 2048, rdma.Read, rdma.BadResponse},
		{1024, 4096, 1024, rdma.Read, rdma.Success},
	} {
		t.Run(fmt.Sprint(c.length, " bytes from ", c.requester, " to ", c.responder), func(t *testing.T) {
			onEveryLink(t, func(t *testing.T, w world) {
				a, b := newSide(t, w, sideOptions{}), newSide(t, w, sideOptions{})
				must.Do(a.qp.Connect(rdma.Path{Addr: b.Addr(), QP: b.qp.Number(), Tuning: rdma.Tuning{MTU: c.requester}}))
				must.Do(b.qp.Connect(rdma.Path{Addr: a.Addr(), QP: a.qp.Number(), Tuning: rdma.Tuning{MTU: c.responder}}))
				a.expect(rdma.Success, rdma.WriteInline(nil, b.remote)) // The fast path is open after a first request.
				before := slices.Concat(a.memory, b.memory)
				a.expect(c.want, c.op(a.region.Slice(0, c.length), b.remote))
				if c.want != rdma.Success {
					expectBytes(t, "both sides' memory", slices.Concat(a.memory, b.memory), before)
				}
			})
		})
	}
}
