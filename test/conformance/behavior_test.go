package conformance

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

func as(profile string) sideOptions {
	return sideOptions{host: rdmatest.HostOptions{Capabilities: new(must.Get(rdma.Profile(profile)))}, access: readWrite | rdma.WindowBind}
}

func TestACardsBehaviorComesWithItsProfileAndCanBeLeftOut(t *testing.T) {
	lenient := as("cx7")
	lenient.host.Capabilities.Behavior = rdma.Behavior{}
	for want, options := range map[error]sideOptions{syscall.ENOMEM: as("cx7"), nil: lenient} {
		withSimulatedPair(t, options, rdma.Path{}, func(a, b *side) {
			expectEqual(t, "the device's capabilities", a.device.Capabilities(), *options.host.Capabilities)
			var err error
			for i := 0; i < 1000 && err == nil; i++ {
				err = a.qp.Post(rdma.WriteInline(nil, b.remote))
				a.Sleep(time.Millisecond)
			}
			expectError(t, err, want)
		})
	}
}

func TestAConnectXEnforcesItsReadDepthButTakesOneLongRead(t *testing.T) {
	simulate(t, func(f *rdmatest.Fabric) {
		options := as("cx7")
		options.size = 1 << 20
		a, b := newSide(t, f, options), newSide(t, f, options)
		must.Do(a.qp.Connect(rdma.Path{Addr: b.Addr(), QP: b.qp.Number()}))
		must.Do(b.qp.Connect(rdma.Path{Addr: a.Addr(), QP: a.qp.Number(), Tuning: rdma.Tuning{MaxReadsAndAtomics: 1}}))
		a.expect(rdma.Success, rdma.Read(a.region.All(), b.remote))
		short := rdma.Read(a.region.Slice(0, 8), b.remote)
		a.expect(rdma.RemoteInvalidRequest, short, short)
		expectEqual(t, "the responder names the cause", contains(b.qp.Err(), "max_dest_rd_atomic"), true)
	})
}

// A requester that keeps to the depth must never get the NAK, whatever is lost or repeated.
func TestReadsWithinTheDepthPassOnABadNetwork(t *testing.T) {
	forEachSeed(t, func(t *testing.T, f *rdmatest.Fabric) {
		random := f.Rand()
		f.SetFaults(randomFaults(random))
		a, b := newPair(t, f, as("cx7"), rdma.Path{Tuning: rdma.Tuning{MTU: 1024, MaxReadsAndAtomics: oneOf(random, 1, 2, 4)}})
		requests := []rdma.Request{}
		for range 12 {
			from := random.IntN(len(a.memory))
			requests = append(requests, oneOf[operation](random, rdma.Read, rdma.Read, rdma.Write)(a.region.Slice(from, len(a.memory)), b.remote))
		}
		a.expect(rdma.Success, requests...)
	})
}

func TestOnlyRxeInvalidatesAnotherQPsWindow(t *testing.T) {
	for profile, want := range map[string]rdma.Status{"default": rdma.BindError, "cx7": rdma.BindError, "rxe": rdma.Success} {
		withSimulatedPair(t, as(profile), rdma.Path{}, func(a, b *side) {
			bind, remote := must.Get(b.pd.NewWindow(rdma.Window2)).Bind(b.region.All(), rdma.RemoteRead)
			b.expect(rdma.Success, bind)
			reconnect(a, b)
			b.expect(want, rdma.Invalidate(remote.Key))
		})
	}
}

func TestAnEmptyRegionRegistersAndGrantsNoByte(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		empty := must.Get(b.pd.Register(b.memory[1:][:0], readWrite))
		a.expect(rdma.Success, rdma.WriteInline(nil, empty.Remote()))
		a.expect(rdma.RemoteAccessError, rdma.WriteInline([]byte{1}, empty.Remote()))
		must.Do(empty.Close())
		if err := second(b.pd.Register(nil, readWrite)); !errors.Is(err, syscall.EINVAL) {
			t.Fatalf("no memory at all: %v", err)
		}
	})
}
