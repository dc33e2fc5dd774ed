package conformance

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

// xrcSide is a side with an SRQ in an XRC domain.
type xrcSide struct {
	*side
	domain *rdma.XRCDomain
	srq    *rdma.SRQ
}

var xrcOptions = sideOptions{access: readWrite | rdma.RemoteAtomic, size: 200 << 10}

func newXRCSide(t *testing.T, w world, file *os.File) xrcSide {
	s := newSide(t, w, xrcOptions)
	domain := must.Get(s.device.OpenXRCDomain(file))
	return xrcSide{s, domain, must.Get(domain.NewSRQ(s.pd, s.receiveCQ, 8, 2))}
}

func domainFile(t *testing.T) *os.File {
	file := must.Get(os.Create(filepath.Join(t.TempDir(), "domain")))
	t.Cleanup(func() { must.Do(file.Close()) })
	return file
}

// connectXRC gives a a new QP that is connected to a new target of b's.
func connectXRC(a *side, b xrcSide) *rdma.XRCTarget {
	target, tuning := must.Get(b.domain.NewTarget()), rdma.Tuning{MTU: 1024}
	a.qp = a.newQP(rdma.QPOptions{Transport: rdma.XRC})
	must.Do(a.qp.Connect(rdma.Path{Addr: b.Addr(), QP: target.Number(), SendPSN: 1<<24 - 9, Tuning: tuning}))
	must.Do(target.Connect(rdma.Path{Addr: a.Addr(), QP: a.qp.Number(), ReceivePSN: 1<<24 - 9, Tuning: tuning}))
	return target
}

// withXRC runs body on every link with a connection to b, whose domain c has opened too. On a real
// link it runs once more with c as another device than b.
func withXRC(t *testing.T, body func(t *testing.T, a *side, b, c xrcSide, target *rdma.XRCTarget)) {
	onEveryLink(t, func(t *testing.T, w world) {
		a, b := newSide(t, w, xrcOptions), newXRCSide(t, w, domainFile(t))
		body(t, a, b, b, connectXRC(a, b))
	})
	t.Run("across devices", func(t *testing.T) { withSharedXRC(t, body) })
}

func withSharedXRC(t *testing.T, body func(t *testing.T, a *side, b, c xrcSide, target *rdma.XRCTarget)) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		file := domainFile(t)
		a, b, c := newSide(t, w, xrcOptions), newXRCSide(t, w, file), newXRCSide(t, w, file)
		body(t, a, b, c, connectXRC(a, b))
	})
}

// exercise runs every operation on the memory behind an SRQ.
func exercise(t *testing.T, a *side, to xrcSide, target *rdma.XRCTarget) {
	srq, random := to.srq.Number(), a.Rand()
	for _, length := range []int{0, 1, 1024, 1025, 3000 + random.IntN(len(a.memory)/2-3000)} {
		half := len(a.memory) / 2
		local, far := a.region.Slice(0, length), to.remote.At(uint64(half))
		copy(a.memory, randomBytes(random, length))
		must.Do(errors.Join(to.srq.PostReceive(1, to.region.Slice(0, length/2), to.region.Slice(length/2, length)), to.srq.PostReceive(2)))
		a.expect(rdma.Success, rdma.Send(local).ToSRQ(srq), rdma.Write(local, far).WithImmediate(7).ToSRQ(srq),
			rdma.Read(a.region.Slice(half, half+length), far).ToSRQ(srq))
		sent, written := to.received(), to.received()
		if sent.ID != 1 || sent.Length != length || sent.QP != target.Number() || written.ID != 2 || written.Immediate != 7 {
			t.Fatalf("%d bytes were received as %+v and %+v", length, sent, written)
		}
		expectBytes(t, "what was sent", to.memory[:length], a.memory[:length])
		expectBytes(t, "what was written and read back", a.memory[half:half+length], a.memory[:length])
	}
	before, found := binary.NativeEndian.Uint64(to.memory), a.region.Slice(0, 8)
	a.expect(rdma.Success, rdma.FetchAdd(found, to.remote, 5).ToSRQ(srq), rdma.CompareSwap(found, to.remote, before+5, 9).ToSRQ(srq))
	expectEqual(t, "the word found, and the word left", [2]uint64{binary.NativeEndian.Uint64(a.memory), binary.NativeEndian.Uint64(to.memory)}, [2]uint64{before + 5, 9})
}

func TestOneXRCConnectionReachesEverySRQOfItsDomain(t *testing.T) {
	withXRC(t, func(t *testing.T, a *side, b, c xrcSide, target *rdma.XRCTarget) {
		for _, to := range []xrcSide{c, b, c} {
			exercise(t, a, to, target)
		}
	})
}

func TestXRCRecoversOnABadNetwork(t *testing.T) {
	for seed := range uint64(12) {
		rdmatest.Run(t, rdmatest.Options{Seed: seed + 1}, func(f *rdmatest.Fabric) {
			f.SetFaults(randomFaults(f.Rand()))
			a, b := newSide(t, f, xrcOptions), newXRCSide(t, f, nil)
			exercise(t, a, b, connectXRC(a, b))
		})
	}
}

func TestAnXRCSendWaitsForItsSRQsReceive(t *testing.T) {
	withXRC(t, func(t *testing.T, a *side, _, c xrcSide, _ *rdma.XRCTarget) {
		must.Do(a.qp.Post(rdma.Send(a.region.Slice(0, 5000)).ToSRQ(c.srq.Number()).Signaled(1)))
		a.expectQuiet(a.sendCQ, time.Second)
		must.Do(c.srq.PostReceive(1, c.region.All()))
		must.Do(must.Get(a.sendCQ.Wait(ctx)).Err())
		expectEqual(t, "the length", c.received().Length, 5000)
	})
}

func TestXRCRequestsKeepToTheirDomainAndTheirSRQsKeys(t *testing.T) {
	withXRC(t, func(t *testing.T, a *side, b, c xrcSide, _ *rdma.XRCTarget) {
		outside := must.Get(must.Get(c.device.OpenXRCDomain(nil)).NewSRQ(c.pd, c.receiveCQ, 1, 1))
		otherPD := must.Get(c.domain.NewSRQ(must.Get(c.device.NewPD()), c.receiveCQ, 1, 1))
		local, before := a.region.Slice(0, 8), slices.Clone(c.memory)
		for _, op := range []operation{rdma.Write, rdma.Read, fetchAdd} {
			for srq, want := range map[uint32]rdma.Status{
				outside.Number(): rdma.RemoteInvalidRequest, 0: rdma.RemoteInvalidRequest, otherPD.Number(): rdma.RemoteAccessError,
			} {
				target := connectXRC(a, b)
				a.expect(want, op(local, c.remote).ToSRQ(srq))
				expectEqual(t, "the target's state", must.Get(target.State()), rdma.Failed)
			}
		}
		expectBytes(t, "the memory", c.memory, before)

		connectXRC(a, b)
		must.Do(c.srq.PostReceive(1, c.region.Slice(0, 2000)))
		a.expect(rdma.RemoteInvalidRequest, rdma.Send(a.region.Slice(0, 2001)).ToSRQ(c.srq.Number()))
		expectEqual(t, "a short receive", c.received().Status, rdma.LocalLengthError)
	})
}

func TestAnOpenedTargetOutlivesItsMakersHoldAndSharesItsEvents(t *testing.T) {
	withXRC(t, func(t *testing.T, a *side, b, c xrcSide, target *rdma.XRCTarget) {
		number := target.Number()
		opened := must.Get(c.domain.OpenTarget(number))
		must.Do(target.Close())
		a.expect(rdma.Success, rdma.Write(a.region.Slice(0, 8), c.remote).ToSRQ(c.srq.Number()))
		expectEqual(t, "the event's target", c.expectEvent(rdma.EventEstablished).Target, opened)
		expectEqual(t, "the state", must.Get(opened.State()), rdma.ReadyToReceive)
		expectError(t, opened.Connect(rdma.Path{Addr: a.Addr()}), syscall.EINVAL, "RTR")
		expectError(t, second(c.domain.OpenTarget(number+1)), syscall.EINVAL, "no receive QP")
		expectError(t, second(must.Get(c.device.OpenXRCDomain(nil)).OpenTarget(number)), syscall.EINVAL)

		expectError(t, c.domain.Close(), syscall.EBUSY)
		expectError(t, c.receiveCQ.Close(), syscall.EBUSY)
		must.Do(opened.Close())
		// The maker's device learns of another's Close a moment later.
		for again, err := b.domain.OpenTarget(number); err == nil; again, err = b.domain.OpenTarget(number) {
			must.Do(again.Close())
			a.Sleep(time.Millisecond)
		}
		must.Do(errors.Join(c.srq.Close(), c.domain.Close()))
	})
}

func TestAnXRCDomainSurvivesOneOfItsDevices(t *testing.T) {
	t.Run("the SRQ's", func(t *testing.T) {
		withSharedXRC(t, func(t *testing.T, a *side, _, c xrcSide, _ *rdma.XRCTarget) {
			write := rdma.Write(a.region.All(), c.remote).ToSRQ(c.srq.Number())
			a.expect(rdma.Success, write)
			must.Do(c.device.Close())
			a.expect(rdma.RemoteInvalidRequest, write)
		})
	})
	t.Run("the target's", func(t *testing.T) {
		withSharedXRC(t, func(t *testing.T, a *side, b, c xrcSide, target *rdma.XRCTarget) {
			opened := must.Get(c.domain.OpenTarget(target.Number()))
			must.Do(b.device.Close())
			c.expectEvent(rdma.EventQPFatal)
			expectEqual(t, "the state", must.Get(opened.State()), rdma.Failed)
			exercise(t, a, c, connectXRC(a, c))
		})
	})
}

func TestXRCNeedsItsCapabilityAndItsOwnKindsOfQueue(t *testing.T) {
	simulate(t, func(f *rdmatest.Fabric) {
		rxe := newSide(t, f, as("rxe"))
		expectError(t, second(rxe.device.OpenXRCDomain(nil)), syscall.EOPNOTSUPP, "XRC")
		expectError(t, second(rxe.pd.NewQP(rdma.QPOptions{Transport: rdma.XRC, SendCQ: rxe.sendCQ})), syscall.EOPNOTSUPP, "XRC")

		a, b := newSide(t, f, xrcOptions), newXRCSide(t, f, nil)
		connectXRC(a, b)
		expectError(t, a.qp.PostReceive(1), syscall.EINVAL, "SRQ")
		expectError(t, a.qp.Post(rdma.AtomicWrite(b.remote, 1)), syscall.EINVAL, "XRC")
		expectError(t, second(b.pd.NewQP(rdma.QPOptions{SendCQ: b.sendCQ, ReceiveCQ: b.sendCQ, SRQ: b.srq})), syscall.EINVAL, "XRC")
	})
}
