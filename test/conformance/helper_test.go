package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var ctx = context.Background()

const (
	readWrite  = rdma.LocalWrite | rdma.RemoteWrite | rdma.RemoteRead
	everything = readWrite | rdma.RemoteAtomic | rdma.FlushGlobal | rdma.FlushPersistent | rdma.WindowBind
)

func randomBytes(random *rand.Rand, n int) []byte {
	b := make([]byte, n, n+16)
	for i := range b {
		b[i] = byte(random.Uint32())
	}
	return b
}

// side is a host with one QP and one registered file.
type side struct {
	world
	t      *testing.T
	device *rdma.Device
	// These are nil on a real link.
	fabric *rdmatest.Fabric
	host   *rdmatest.Host
	file   *rdmatest.File

	pd                *rdma.PD
	sendCQ, receiveCQ *rdma.CQ
	qp                *rdma.QP
	memory            []byte
	region            *rdma.Region
	remote            rdma.Remote
}

type sideOptions struct {
	host   rdmatest.HostOptions
	qp     rdma.QPOptions
	access rdma.Access
	size   int
}

func newSide(t *testing.T, w world, o sideOptions) *side {
	s := &side{t: t, world: w}
	content := randomBytes(w.Rand(), cmp.Or(o.size, 16<<10))
	switch w := w.(type) {
	case *rdmatest.Fabric:
		s.fabric, s.host = w, w.NewHost(o.host)
		s.device, s.file = s.host.Device(), s.host.NewFile(content)
		s.memory = s.file.Bytes()
	case *realWorld:
		s.memory = local.MapFile(t, len(content))
		s.device = w.open()
		copy(s.memory, content)
	}
	s.pd, s.sendCQ, s.receiveCQ = must.Get(s.device.NewPD()), must.Get(s.device.NewCQ(256)), must.Get(s.device.NewCQ(256))
	s.qp = s.newQP(o.qp)
	s.region = must.Get(s.pd.Register(s.memory, cmp.Or(o.access, everything)))
	s.remote = s.region.Remote()
	return s
}

func (s *side) Addr() netip.Addr { return s.device.Addr() }

func (s *side) newQP(o rdma.QPOptions) *rdma.QP {
	o.SendCQ, o.ReceiveCQ, o.SGEs = s.sendCQ, s.receiveCQ, 4
	return must.Get(s.pd.NewQP(o))
}

func connect(a, b *rdma.QP, path rdma.Path) {
	path.Addr, path.QP = b.PD().Device().Addr(), b.Number()
	must.Do(a.Connect(path))
	path.Addr, path.QP, path.SendPSN, path.ReceivePSN = a.PD().Device().Addr(), a.Number(), path.ReceivePSN, path.SendPSN
	must.Do(b.Connect(path))
}

func simulate(t *testing.T, body func(f *rdmatest.Fabric)) {
	t.Helper()
	rdmatest.Run(t, rdmatest.Options{Seed: 1}, body)
}

func newPair(t *testing.T, w world, o sideOptions, path rdma.Path) (a, b *side) {
	a, b = newSide(t, w, o), newSide(t, w, o)
	connect(a.qp, b.qp, path)
	return a, b
}

// withPair runs body on two devices whose QPs are connected, on every link.
func withPair(t *testing.T, o sideOptions, path rdma.Path, body func(t *testing.T, a, b *side)) {
	onEveryLink(t, func(t *testing.T, w world) {
		a, b := newPair(t, w, o, path)
		body(t, a, b)
	})
}

func withSimulatedPair(t *testing.T, o sideOptions, path rdma.Path, body func(a, b *side)) {
	simulate(t, func(f *rdmatest.Fabric) { body(newPair(t, f, o, path)) })
}

// do posts requests and returns the first error, or the last one's completion.
func (s *side) do(requests ...rdma.Request) rdma.Completion {
	requests[len(requests)-1] = requests[len(requests)-1].Signaled(1)
	must.Do(s.qp.Post(requests...))
	return must.Get(s.sendCQ.Wait(ctx))
}

func (s *side) expect(want rdma.Status, requests ...rdma.Request) {
	s.t.Helper()
	if got := s.do(requests...).Status; got != want {
		s.t.Fatalf("completed with %q, want %q (cause: %v)", got, want, s.qp.Err())
	}
}

func (s *side) received() rdma.Completion { return must.Get(s.receiveCQ.Wait(ctx)) }

func (s *side) expectEvent(want rdma.EventType) rdma.Event {
	s.t.Helper()
	event, err := s.device.NextEvent(ctx)
	if err != nil || event.Type != want {
		s.t.Fatalf("got event %q and error %v, want %q", event.Type, err, want)
	}
	return event
}

func (s *side) expectQuiet(cq *rdma.CQ, d time.Duration) {
	s.t.Helper()
	limited, cancel := s.WithTimeout(ctx, d)
	defer cancel()
	if c, err := cq.Wait(limited); !errors.Is(err, context.DeadlineExceeded) {
		s.t.Fatalf("got completion %+v and error %v, want neither", c, err)
	}
}

func (s *side) counter(name string) uint64 { return s.device.Counters()[name] }

func expectError(t *testing.T, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("error %q does not mention %q", err, word)
		}
	}
}

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func expectBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	expectEqual(t, what+", length", len(got), len(want))
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("%s differs at byte %d of %d", what, i, len(want))
		}
	}
}

// tap shows each packet to keep, which drops it by returning false.
func tap(f *rdmatest.Fabric, keep func(from netip.Addr, p wire.Packet) bool) {
	bridge.Network(f).Tap = func(from, _ netip.Addr, p wire.Packet) bool { return keep(from, p) }
}

// tracePackets logs the last packets if the test fails, and returns all of them.
func tracePackets(t *testing.T, f *rdmatest.Fabric) *[]tracedPacket {
	trace := new([]tracedPacket)
	tap(f, func(from netip.Addr, p wire.Packet) bool {
		*trace = append(*trace, tracedPacket{f.Now(), from, p.BTH().Opcode(), uint32(p.BTH().PSN()), len(p)})
		return true
	})
	t.Cleanup(func() {
		if t.Failed() {
			for _, p := range (*trace)[max(len(*trace)-60, 0):] {
				t.Log(p)
			}
		}
	})
	return trace
}

type tracedPacket struct {
	at     time.Duration
	from   netip.Addr
	opcode wire.Opcode
	psn    uint32
	length int
}

func (p tracedPacket) String() string {
	return fmt.Sprintf("%12v %v %v PSN %d, %d bytes", p.at, p.from, p.opcode, p.psn, p.length)
}

func contains(err error, text string) bool { return strings.Contains(err.Error(), text) }
