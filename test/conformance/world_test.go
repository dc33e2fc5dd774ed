package conformance

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/fault/sim"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// world is a simulated fabric, or this host.
type world interface {
	Go(func()) (wait func())
	// Sleep and WithTimeout are for giving things time to happen that must not.
	Sleep(time.Duration)
	WithTimeout(context.Context, time.Duration) (context.Context, context.CancelFunc)
	Rand() *rand.Rand
}

// realWorld opens devices on loopback, on a port of its own.
type realWorld struct {
	t      *testing.T
	config device.Config
	rand   *rand.Rand
}

var realLinks = map[string]device.Config{
	"udp": {Link: "udp"}, "udp-unbatched": {Link: "udp", NoOffload: true, SocketBuffer: 212_992}, "shm": {Link: "shm"}, "tcp": {Link: "tcp"},
}

func onRealLinks(t *testing.T, body func(t *testing.T, w *realWorld)) {
	for name, config := range realLinks {
		t.Run(name, func(t *testing.T) { body(t, newRealWorld(t, config)) })
	}
}

func newRealWorld(t *testing.T, config device.Config) *realWorld {
	config.UDPPort = local.UDPPort(t)
	return &realWorld{t, config, rand.New(rand.NewPCG(1, 2))}
}

func onEveryLink(t *testing.T, body func(t *testing.T, w world)) {
	t.Run("sim", func(t *testing.T) { simulate(t, func(f *rdmatest.Fabric) { body(t, f) }) })
	t.Run("sim-lossless", func(t *testing.T) {
		simulate(t, func(f *rdmatest.Fabric) {
			makeLossless(f)
			body(t, f)
		})
	})
	onRealLinks(t, func(t *testing.T, w *realWorld) { body(t, w) })
}

// makeLossless has a fabric carry packets as shared memory does, in rings of a random size.
func makeLossless(f *rdmatest.Fabric) {
	bridge.Network(f).Lossless = sim.Lossless{Segment: oneOf(f.Rand(), 4096, 8192, 60<<10), RingSize: oneOf(f.Rand(), 1, 20<<10, 1<<20)}
}

func (w *realWorld) open() *rdma.Device {
	device := bridge.Wrap(must.Get(device.OpenShard(w.config))).(*rdma.Device)
	w.t.Cleanup(func() { must.Do(device.Close()) })
	return device
}

const longestRealWait = 30 * time.Millisecond

func (w *realWorld) Rand() *rand.Rand    { return w.rand }
func (*realWorld) Sleep(d time.Duration) { time.Sleep(min(d, longestRealWait)) }

func (*realWorld) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(parent, min(d, longestRealWait))
}

func (*realWorld) Go(body func()) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		body()
	}()
	return func() { <-done }
}
