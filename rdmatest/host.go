package rdmatest

import (
	"cmp"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/fault/sim"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/rdma"
)

// HostOptions describes a host. The zero value gives one with every capability.
type HostOptions struct {
	// Addr is by default the next of 192.0.2.1, 192.0.2.2 and so on. Give a crashed host's address
	// to restart it.
	Addr netip.Addr
	// Capabilities, from rdma.Profile, makes the device a lesser one.
	Capabilities *rdma.Capabilities
	// MTU is the largest path MTU: 4096 by default.
	MTU int
	// SocketBuffer is how many bytes may be in flight: 1 MiB by default.
	SocketBuffer int
	// SyncTime is how long a persistent FLUSH keeps the storage busy: 200 µs by default.
	SyncTime time.Duration
	// RelaxOrdering makes WRITEs to memory with relaxed ordering land out of order: the last word
	// first. Completions, FLUSH and ATOMIC WRITE still wait for the rest.
	RelaxOrdering bool
	// Explain is as in rdma.Options.
	Explain func(cause error)
}

// Host is a simulated machine with one device.
type Host struct {
	fabric  *Fabric
	device  *rdma.Device
	shard   *device.Shard
	driver  *driver
	link    link.Link
	disk    disk
	journal *powercut.Journal
	crashed atomic.Bool
}

// NewHost adds a host to the fabric.
func (f *Fabric) NewHost(o HostOptions) *Host {
	f.t.Helper()
	if !o.Addr.IsValid() {
		n := len(f.allHosts()) + 1
		o.Addr = netip.AddrFrom4([4]byte{192, 0, byte(2 + n>>8), byte(n)})
	}
	capabilities, err := bridge.Caps(o.Capabilities)
	if err != nil {
		f.t.Fatalf("rdmatest: %v", err)
	}
	if o.MTU != 0 && !wire.IsMTU(o.MTU) {
		f.t.Fatalf("rdmatest: HostOptions.MTU is %d: a path MTU is 256, 512, 1024, 2048 or 4096", o.MTU)
	}
	h := &Host{fabric: f}
	h.disk = disk{host: h, syncTime: cmp.Or(o.SyncTime, 200*time.Microsecond)}
	h.journal = powercut.NewJournal(&h.disk)
	counters, d := new(stats.Counters), &driver{scheduler: f.scheduler, next: device.Never}
	h.driver = d
	h.link = f.attach(sim.Config{
		Addr: o.Addr, MTU: cmp.Or(o.MTU, wire.MaxMTU), Window: cmp.Or(o.SocketBuffer, 1<<20),
		Counters: counters, OnArrival: func() { d.stepBy(d.Now() + wakeTime) },
	})
	parts := device.Parts{
		Caps: capabilities, Link: h.link, Driver: d, Storage: h.journal, Rand: f.newRand(), Counters: counters,
		Explain: o.Explain, Observers: []transport.Observer{journalObserver{journal: h.journal}}, Relax: o.RelaxOrdering,
	}
	attach := func(*device.Shard) {}
	if f.checker != nil {
		parts.Observers = append(parts.Observers, powercut.NewFlushCheck(h.journal, f.checker.Unflushed))
		attach, _ = f.checker.Harshen(&parts) // It never fails.
	}
	d.device = device.NewShard(parts)
	attach(d.device)
	h.shard = d.device
	h.device = bridge.Wrap(d.device).(*rdma.Device)
	h.followPort()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hosts = append(f.hosts, h)
	return h
}

// attach puts a link on the network, which ends the silence of an address that has lost power.
func (f *Fabric) attach(config sim.Config) link.Link {
	lock := f.scheduler.network()
	lock.Lock()
	defer lock.Unlock()
	f.network.Rules.Apply(netem.Command{Action: netem.PowerOn, Groups: []netem.Group{{config.Addr}}})
	return lockedLink{f.network.Attach(config), lock}
}

// Device returns the host's device.
func (h *Host) Device() *rdma.Device { return h.device }

// Addr returns the host's address.
func (h *Host) Addr() netip.Addr { return h.device.Addr() }

// Go starts a goroutine on the host. Calling the result waits for it to end.
func (h *Host) Go(body func()) (wait func()) { return h.fabric.scheduler.start(h, body) }

// Crash kills the host's process: its device falls silent, and its goroutines end where they wait.
// Their deferred calls run, but reach no peer. Its files keep all that was written, as the page
// cache does. Under [RunConcurrent] the goroutines go on, and find the device closed.
func (h *Host) Crash() {
	h.crashed.Store(true)
	_ = h.link.Close() // it never fails
	h.fabric.scheduler.crash(h)
}
