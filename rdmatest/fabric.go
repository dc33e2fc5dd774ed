package rdmatest

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/fault/sim"
)

// Faults describes a bad network. The shares are from 0 to 1, and apply to each packet.
type Faults struct {
	Loss, Duplicate, Reorder, Corrupt float64
	// Delay is added to every packet.
	Delay time.Duration
}

// Options describes a fabric. The zero value gives a perfect network and a new seed for each run.
type Options struct {
	// Seed, if not 0, fixes the run. SOFTVERBS_SEED, if set, takes its place.
	Seed   uint64
	Faults Faults
	// TimeLimit is the virtual time after which the test counts as hung: one hour by default.
	TimeLimit time.Duration
	// Check makes every host's device as harsh as the rules allow, as `softverbs check` does. Each
	// error fails the test with its report, and each warning is logged.
	Check bool
}

// Fabric is a simulated network and its hosts.
type Fabric struct {
	t         testing.TB
	scheduler scheduler
	network   *sim.Network
	rand      *rand.Rand
	hosts     int
	// checker is nil without Options.Check.
	checker *fabricChecker
}

const seedVariable = "SOFTVERBS_SEED"

func init() { bridge.Network = func(f any) *sim.Network { return f.(*Fabric).network } }

// Run calls body in a new fabric, and ends the fabric's other goroutines when it returns. The test
// fails if body waits for something that can't happen.
func Run(t testing.TB, options Options, body func(*Fabric)) {
	t.Helper()
	seed := chooseSeed(t, options.Seed)
	f := &Fabric{t: t, scheduler: scheduler{now: start, between: func(bool) {}}, rand: rand.New(rand.NewPCG(seed, 0))}
	f.network = sim.NewNetwork(&f.scheduler, f.newRand())
	f.SetFaults(options.Faults)
	if options.Check {
		f.checker = newFabricChecker(t, f.Now)
	}

	s, failedBefore, finished := &f.scheduler, t.Failed(), false
	stuck := false
	defer func() {
		f.checker.finish(stuck)
		if !finished || t.Failed() && !failedBefore {
			t.Logf("rdmatest: failed at %v of virtual time; replay with %s=%d", f.Now(), seedVariable, seed)
		}
		s.kill(func(*task) bool { return true })
		s.runTasks()
	}()
	main, limit := s.spawn(nil, func() { body(f) }), cmp.Or(options.TimeLimit, time.Hour)
	for s.runTasks(); !main.done; s.runTasks() {
		if !s.runEvent() {
			stuck = true
			t.Fatal("rdmatest: deadlock: every goroutine waits, and nothing is under way")
		}
		f.checker.tickIfDue()
		if f.Now() > limit {
			stuck = true
			t.Fatalf("rdmatest: still waiting after the time limit of %v", limit)
		}
	}
	finished = true
}

func chooseSeed(t testing.TB, seed uint64) uint64 {
	t.Helper()
	if text := os.Getenv(seedVariable); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("rdmatest: %s=%q is not a seed: give the number that the failure printed", seedVariable, text)
		}
		return seed
	}
	return cmp.Or(seed, 1+rand.Uint64N(1e9))
}

func (f *Fabric) newRand() *rand.Rand { return rand.New(rand.NewPCG(f.rand.Uint64(), f.rand.Uint64())) }

// Rand returns a source of randomness that follows from the seed.
func (f *Fabric) Rand() *rand.Rand { return f.rand }

// Now returns the virtual time since Run began.
func (f *Fabric) Now() time.Duration { return f.scheduler.now - start }

// Sleep lets virtual time pass.
func (f *Fabric) Sleep(d time.Duration) { f.scheduler.sleep(d) }

// WithTimeout is context.WithTimeout in virtual time. The context's Cause is DeadlineExceeded, and
// that is what package rdma returns.
func (f *Fabric) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	f.scheduler.At(f.scheduler.now+d, func() { cancel(context.DeadlineExceeded) })
	return ctx, func() { cancel(nil) }
}

// Go starts a goroutine that belongs to no host. Calling the result waits for it to end.
func (f *Fabric) Go(body func()) (wait func()) { return f.start(nil, body) }

func (f *Fabric) start(host *Host, body func()) (wait func()) {
	t := f.scheduler.spawn(host, body)
	t.killed = host != nil && host.crashed
	return func() { f.scheduler.wait(func() bool { return t.done }) }
}

// SetFaults changes the network, for the packets sent from now on.
func (f *Fabric) SetFaults(rates Faults) {
	f.t.Helper()
	for _, share := range []float64{rates.Loss, rates.Duplicate, rates.Reorder, rates.Corrupt} {
		if inRange := share >= 0 && share <= 1; !inRange {
			f.t.Fatalf("rdmatest: a share of %v in Faults: give one from 0 to 1, such as 0.05 for 5%%", share)
		}
	}
	f.network.Faults = netem.Rates(rates)
}

// Partition drops all packets between two hosts, until Heal.
func (f *Fabric) Partition(a, b *Host) { f.network.Partition(a.Addr(), b.Addr()) }

// Heal ends every partition.
func (f *Fabric) Heal() { f.network.Heal() }
