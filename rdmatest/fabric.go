package rdmatest

import (
	"cmp"
	"context"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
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
	// checker is nil without Options.Check.
	checker *fabricChecker

	// mu guards hosts, which holds all that there have been.
	mu    sync.Mutex
	hosts []*Host
}

const seedVariable = "SOFTVERBS_SEED"

func init() { bridge.Network = func(f any) *sim.Network { return f.(*Fabric).network } }

// Run calls body in a new fabric, and ends the fabric's other goroutines when it returns. The test
// fails if body waits for something that can't happen.
func Run(t testing.TB, options Options, body func(*Fabric)) {
	t.Helper()
	seed := chooseSeed(t, options.Seed)
	s := &serialScheduler{now: start}
	f := newFabric(t, seed, options, s)

	failedBefore, finished := t.Failed(), false
	stuck := false
	defer func() {
		f.checker.finish(stuck)
		if !finished || t.Failed() && !failedBefore {
			f.logSeed(seed)
		}
		s.kill(func(*task) bool { return true })
		s.runTasks()
	}()
	main, limit := s.spawn(nil, func() { body(f) }), options.timeLimit()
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

func (o Options) timeLimit() time.Duration { return cmp.Or(o.TimeLimit, time.Hour) }

func newFabric(t testing.TB, seed uint64, options Options, s scheduler) *Fabric {
	t.Helper()
	f := &Fabric{t: t, scheduler: s, rand: rand.New(rand.NewPCG(seed, 0))}
	f.network = sim.NewNetwork(networkClock{s}, f.newRand())
	f.SetFaults(options.Faults)
	if options.Check {
		f.checker = newFabricChecker(t, f.Now)
	}
	return f
}

func (f *Fabric) logSeed(seed uint64) {
	f.t.Helper()
	f.t.Logf("rdmatest: failed at %v of virtual time; replay with %s=%d", f.Now(), seedVariable, seed)
}

func (f *Fabric) allHosts() []*Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hosts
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
	return cmp.Or(seed, netem.NewSeed())
}

func (f *Fabric) newRand() *rand.Rand { return rand.New(rand.NewPCG(f.rand.Uint64(), f.rand.Uint64())) }

// Rand returns a source of randomness that follows from the seed.
func (f *Fabric) Rand() *rand.Rand { return f.rand }

// Now returns the virtual time since Run began.
func (f *Fabric) Now() time.Duration { return f.scheduler.Now() - start }

// Sleep lets virtual time pass.
func (f *Fabric) Sleep(d time.Duration) { f.scheduler.sleep(d) }

// WithTimeout is context.WithTimeout in virtual time. The context's Cause is DeadlineExceeded, and
// that is what package rdma returns.
func (f *Fabric) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	f.scheduler.At(f.scheduler.Now()+d, func() { cancel(context.DeadlineExceeded) })
	return ctx, func() { cancel(nil) }
}

// Go starts a goroutine that belongs to no host. Calling the result waits for it to end.
func (f *Fabric) Go(body func()) (wait func()) { return f.scheduler.start(nil, body) }

// SetFaults changes the network, for the packets sent from now on.
func (f *Fabric) SetFaults(rates Faults) {
	f.t.Helper()
	for _, share := range []float64{rates.Loss, rates.Duplicate, rates.Reorder, rates.Corrupt} {
		if inRange := share >= 0 && share <= 1; !inRange {
			f.t.Fatalf("rdmatest: a share of %v in Faults: give one from 0 to 1, such as 0.05 for 5%%", share)
		}
	}
	f.scheduler.network().Lock()
	defer f.scheduler.network().Unlock()
	f.network.Faults = netem.Rates(rates)
}

// Partition drops all packets between two hosts, until Heal.
func (f *Fabric) Partition(a, b *Host) {
	f.apply(netem.Command{Action: netem.Partition, Groups: []netem.Group{{a.Addr()}, {b.Addr()}}})
}

// Heal ends every partition.
func (f *Fabric) Heal() { f.apply(netem.Command{Action: netem.Heal}) }
