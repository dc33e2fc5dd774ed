package rdmatest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/fault/netem"
)

// Plan describes a random schedule of partitions, heals and power cuts.
type Plan struct {
	// Seed decides the schedule, with the other fields.
	Seed uint64
	// Hosts can lose power and be partitioned. Spared can only be partitioned.
	Hosts, Spared []netip.Addr
	// Steps is how many commands there are before the last heal: 10 by default.
	Steps int
	// Interval is the mean time between them: 1 s by default.
	Interval time.Duration
}

// Schedule returns what `softverbs fabric random` prints for the same plan, for [Fabric.Play] or
// [Cluster.Play].
func (p Plan) Schedule(t testing.TB) string {
	t.Helper()
	plan := netem.Plan{Seed: p.Seed, Hosts: p.Hosts, Spared: p.Spared, Steps: cmp.Or(p.Steps, 10), Interval: cmp.Or(p.Interval, time.Second)}
	steps, err := plan.Schedule()
	failIf(t, err)
	text := fmt.Sprintln("# seed", p.Seed)
	for _, step := range steps {
		text += step.String() + "\n"
	}
	return text
}

func failIf(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("rdmatest: %v", err)
	}
}

func parseCommand(t testing.TB, format string, args ...any) netem.Command {
	t.Helper()
	command, err := netem.ParseCommand(strings.Fields(fmt.Sprintf(format, args...)))
	failIf(t, err)
	return command
}

// Do gives one of the commands of `softverbs fabric`, formatted as by fmt.Sprintf:
//
//	f.Do("partition --one-way %v %v", a.Addr(), b.Addr())
//	f.Do("faults %v loss=1%%,delay=2ms", a.Addr())
//
// The others are heal, port-down, port-up, power-cut and reset. The fabric's seed takes the place of
// theirs, and reset leaves the [Faults] of Options and SetFaults, which hold for hosts without their own.
func (f *Fabric) Do(format string, args ...any) {
	f.t.Helper()
	f.apply(parseCommand(f.t, format, args...))
}

// Play gives each command of a schedule at its time from now, and returns after the last. A line of
// it is a time and a command, such as "250ms heal". After each power cut it calls restart, unless that
// is nil, with each host's address.
func (f *Fabric) Play(schedule string, restart func(host netip.Addr)) {
	f.t.Helper()
	steps, err := netem.ParseSchedule(schedule)
	failIf(f.t, err)
	began := f.Now()
	for _, step := range steps {
		f.Sleep(began + step.At - f.Now())
		f.apply(step.Command)
		restartAfter(f.t, step, restart)
	}
}

func restartAfter(t testing.TB, step netem.Step, restart func(netip.Addr)) {
	t.Helper()
	t.Log("rdmatest:", step)
	if step.Action == netem.PowerCut && restart != nil {
		for _, host := range step.Hosts() {
			restart(host)
		}
	}
}

func (f *Fabric) apply(c netem.Command) {
	f.scheduler.network().Lock()
	f.network.Rules.Apply(c)
	f.scheduler.network().Unlock()
	for _, h := range f.allHosts() {
		if c.Action == netem.PowerCut && slices.Contains(c.Hosts(), h.Addr()) && !h.crashed.Load() {
			h.PowerCut()
		}
		h.followPort()
	}
}

// followPort takes the port down or brings it up, as the rules say.
func (h *Host) followPort() {
	f := h.fabric
	h.shard.Lock()
	defer h.shard.UnlockQuietly()
	f.scheduler.network().Lock()
	down := f.network.Rules.IsDown(h.Addr())
	f.scheduler.network().Unlock()
	if down != h.shard.PortDown {
		h.shard.HoldPortDown(down)
	}
}
