package bench

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/cli/reject"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func startPeer(t *testing.T) (client *rdma.Device, address string) {
	t.Helper()
	options := rdma.Options{UDPPort: local.UDPPort(t), Link: rdma.LinkUDP}
	client, server := must.Get(rdma.Open(options)), must.Get(rdma.Open(options))
	listener, dir, served := must.Get(server.Listen(0)), local.DurableDir(t), make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	go func() { served <- Serve(ctx, listener, dir) }()
	t.Cleanup(func() {
		stop()
		if err := <-served; err != nil {
			t.Error(err)
		}
		_ = client.Close()
		_ = server.Close()
	})
	return client, listener.Addr().String()
}

func TestEveryKindOfRunPassesItsChecks(t *testing.T) {
	device, peer := startPeer(t)
	for op := Write; op <= Flush; op++ {
		for _, spec := range []Spec{{Size: 1, Latency: true}, {Size: 9001, Latency: true}, {Size: 100, Batch: 3, Depth: 7, QPs: 5}, {Size: 70_001}} {
			spec.Op = op
			spec.Duration = 10 * time.Millisecond
			if op == Atomic {
				spec.Size = wordSize
			}
			result, err := Run(t.Context(), device, peer, spec)
			if err != nil || result.Operations == 0 || result.P50 <= 0 || result.P99 < result.P50 {
				t.Errorf("%+v: %+v, %v", spec, result, err)
			}
		}
	}
}

func TestASurplusQPIsRefusedWhenItsRunEnds(t *testing.T) {
	device, peer := startPeer(t)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	e := &endpoint{Spec: Spec{Size: 8, Depth: 1, QPs: 1}}
	defer e.close()
	control := must.Get(e.connect(ctx, device, peer))
	var w welcome
	must.Do(decode(control.PrivateData(), &w))
	outcomes := make(chan error, 2)
	for range 2 {
		go func() {
			_, err := device.Dial(ctx, peer, rdma.ConnOptions{PrivateData: encode(hello{Magic: magic, Token: w.Token})})
			outcomes <- err
		}()
	}
	// One is refused at once, which shows that the other is waiting.
	first := <-outcomes
	must.Do(control.Close())
	for _, err := range []error{first, <-outcomes} {
		if reject.Reason(err) != errEnded.Error() {
			t.Errorf("got %v, want a reject", err)
		}
	}
}

func TestOperationsDontAllocate(t *testing.T) {
	device, peer := startPeer(t)
	for _, spec := range []Spec{{Op: Write, Size: 64 << 10}, {Op: Read, Size: 4096}, {Op: Send, Size: 8}, {Op: Atomic, Size: 8}, {Op: Write, Size: 8, Latency: true}} {
		// Starting and ending allocate a little, so a slow machine needs longer to tell.
		var result Result
		for spec.Duration = 50 * time.Millisecond; result.Operations < 1000; spec.Duration *= 2 {
			result = must.Get(Run(t.Context(), device, peer, spec))
		}
		// So do the connection manager's keepalives, which come with time and not with operations.
		const backgroundPerSecond = 200
		if result.Allocations > 0.25+backgroundPerSecond/result.Rate {
			t.Errorf("%v", result)
		}
	}
}

func TestWrongDataIsNoticed(t *testing.T) {
	for _, size := range []int{1, 100, 200_001} {
		spec := Spec{Op: Write, Size: size}
		memory := make([]byte, spec.memorySize())
		spec.fill(memory, warmUpSeed)
		if spec.check(memory, math.MaxUint64) == nil {
			t.Errorf("size %d: the warm-up's data passed", size)
		}
		spec.fill(memory, measuredSeed)
		if err := spec.check(memory, math.MaxUint64); err != nil {
			t.Error(err)
		}
		spec.slot(memory, spec.slots()-1)[size-1] ^= 1
		if spec.check(memory, math.MaxUint64) == nil {
			t.Errorf("size %d: a flipped last bit passed", size)
		}
	}
}

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	for _, unit := range []time.Duration{time.Nanosecond, time.Microsecond, time.Second} {
		var h histogram
		for i := range time.Duration(1000) {
			h.add((i + 1) * unit)
		}
		for _, share := range []float64{0.5, 0.99} {
			if got, want := h.microseconds(share), share*float64(unit); math.Abs(got/want-1) > 0.01 {
				t.Errorf("share %v: got %v, want %v", share, got, want)
			}
		}
	}
}

func FuzzHelloGivesABoundedRun(f *testing.F) {
	f.Add(encode(hello{Magic: magic, Size: 8, Depth: 1, QPs: 1}))
	f.Fuzz(func(t *testing.T, b []byte) {
		var h hello
		if decode(b, &h) != nil {
			return
		}
		if spec, err := h.spec(); err == nil && (spec.memorySize() < spec.Size || spec.memorySize() > 2*maxSize || spec.Depth*spec.QPs > maxOutstanding) {
			t.Fatal(spec)
		}
	})
}
