// Package device runs a device: it joins a link, the transport and the connection manager under
// one lock, gives them the time, and makes progress whether or not the application polls. It
// decides no protocol behaviour.
//
// Callers use the transport's and the CM's objects directly, between Lock and Unlock. The
// objects' callbacks run with the lock held, on whichever thread is making progress.
package device

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Never is the deadline of a device with nothing to do.
const Never = time.Duration(math.MaxInt64)

// ErrClosed is returned by calls on a device that has been closed.
var ErrClosed = errs.New(syscall.ENODEV, "the device is closed")

// Parts is what a device is assembled from.
type Parts struct {
	Caps     verbs.Caps
	Link     link.Link
	Driver   Driver
	Storage  mr.Storage
	Rand     *rand.Rand
	Counters *stats.Counters
	Explain  func(cause error)
	// Watcher and Relax are those of transport.Config.
	Watcher transport.Watcher
	Relax   bool
	// Sibling, if not nil, is another shard of the same device.
	Sibling *Shard
}

// Shard is one RDMA device: one link, its QPs, their deadlines and one lock.
type Shard struct {
	NIC      *transport.NIC
	CM       *cm.Manager
	Caps     *verbs.Caps
	Counters *stats.Counters
	// OnEvent, if not nil, takes the asynchronous events.
	OnEvent func(transport.Event)
	// PortDown says that an injected fault has cut the device off.
	PortDown bool

	mu        sync.Mutex
	link      link.Link
	driver    Driver
	now       time.Duration
	lastStep  time.Duration
	lastWork  time.Duration
	closed    bool
	acks      ackPolicy
	mads      madQueue
	deferred  []func()
	alarms    alarms
	sleepers  sleeperPool
	awaited   map[*Signal]struct{} // those with sleepers
	spinning  bool
	syncs     *atomic.Int32 // running, on any shard
	readied   bool          // a goroutine has been woken or started
	lingering Signal
	monitor   *fds.Watcher
}

// NewShard assembles a device. Its driver calls Step when packets arrive and when Schedule says.
func NewShard(parts Parts) *Shard {
	d := &Shard{Caps: &parts.Caps, Counters: parts.Counters, link: parts.Link, driver: parts.Driver, awaited: map[*Signal]struct{}{}}
	var sibling *transport.NIC
	if d.syncs = new(atomic.Int32); parts.Sibling != nil {
		sibling, d.syncs = parts.Sibling.NIC, parts.Sibling.syncs
	}
	d.NIC = transport.NewNIC(transport.Config{
		Caps: d.Caps, Network: d.link, Host: nicHost{d}, Storage: parts.Storage,
		Rand: parts.Rand, Counters: d.Counters, Explain: parts.Explain, Watcher: parts.Watcher, Relax: parts.Relax,
		Sibling: sibling,
	})
	info := d.link.Info()
	d.CM = cm.New(cm.Config{
		Addr: info.Addr, Slot: info.Slot, Rand: parts.Rand, Counters: d.Counters, Host: cmHost{d.link, d}, MTU: d.NIC.MTU,
	})
	return d
}

// Lock takes the device.
func (d *Shard) Lock() {
	d.mu.Lock()
	d.readClock()
}

func (d *Shard) readClock() {
	d.now = d.driver.Now()
	d.NIC.SetTime(d.now)
}

// Unlock transmits what the caller has queued, on its thread, and releases the device.
func (d *Shard) Unlock() {
	if !d.closed {
		d.transmit()
	}
	d.UnlockQuietly()
}

// LockQuietly is Lock without the cost of reading the clock, for a call that sends nothing.
func (d *Shard) LockQuietly() { d.mu.Lock() }

// UnlockQuietly is Unlock for a caller that has queued nothing to send.
func (d *Shard) UnlockQuietly() {
	if !d.closed {
		d.driver.Schedule()
	}
	d.mu.Unlock()
}

// Now returns the time at which the lock was taken, for calls on the CM.
func (d *Shard) Now() time.Duration { return d.now }

// Closed says whether Close has been called.
func (d *Shard) Closed() bool { return d.closed }

// Info describes the link. It needs the lock.
func (d *Shard) Info() link.Info { return d.link.Info() }

// Explain passes on why a call or a connection was refused, if the user asked to be told.
func (d *Shard) Explain(cause error) {
	if d.NIC.Explain != nil {
		d.NIC.Explain(cause)
	}
}

// Raise reports an asynchronous event.
func (d *Shard) Raise(event transport.Event) {
	if d.OnEvent != nil {
		d.OnEvent(event)
	}
}

// Defer runs f, with the lock held, once the call on the transport or the CM that is under way
// has returned. Callbacks use it to call back in.
func (d *Shard) Defer(f func()) { d.deferred = append(d.deferred, f) }

// maxCatchUpSteps bounds the wait for a link to be quiet, which it may never be.
const maxCatchUpSteps = 8

// Step makes a bounded amount of progress, and reports whether there was any to make.
func (d *Shard) Step() (worked bool) {
	if d.closed {
		return false
	}
	d.lastStep = d.now
	received := d.link.Receive(d.NIC)
	// After a pause, what a timer waits for may be here already.
	for more, steps := received, 1; more > 0 && d.NIC.Due() && steps < maxCatchUpSteps; steps++ {
		more = d.link.Receive(d.NIC)
	}
	d.acks.received(d.NIC, d.now)
	worked = d.handleMADs(received == 0) || received > 0
	d.NIC.Expire()
	if len(d.alarms) > 0 {
		d.ringAlarms()
	}
	if at, any := d.CM.Deadline(); any && at <= d.now {
		d.CM.Expire(d.now)
		d.lingering.Broadcast()
	}
	if worked = d.transmit() || worked; worked {
		d.lastWork = d.now
	}
	return worked
}

func (d *Shard) transmit() (sent bool) {
	if len(d.deferred) > 0 {
		d.runDeferred()
	}
	sent = d.NIC.Transmit()
	if d.acks.due(d.NIC, d.now, sent) {
		d.NIC.SendAcks()
	}
	d.link.Flush()
	return sent
}

func (d *Shard) runDeferred() {
	for i := 0; i < len(d.deferred); i++ {
		d.deferred[i]()
	}
	clear(d.deferred)
	d.deferred = d.deferred[:0]
}

// Deadline returns when Step is next due, if no packet comes first.
func (d *Shard) Deadline() time.Duration {
	if d.NIC.Runnable() || len(d.deferred) > 0 || len(d.mads.waiting) > 0 {
		return d.now
	}
	next := min(d.acks.deadline(), d.alarms.deadline())
	if at, any := d.NIC.Deadline(); any {
		next = min(next, at)
	}
	if at, any := d.CM.Deadline(); any {
		next = min(next, at)
	}
	return next
}

// FlushAcks sends the ACKs that are being held back, for a process that is about to exit.
func (d *Shard) FlushAcks() {
	if !d.closed {
		d.NIC.SendAcks()
		d.link.Flush()
	}
}

// lingerTime is how long a closing device waits for its disconnects to be answered.
const lingerTime = 500 * time.Millisecond

// Close stops the device and frees its link. It takes the lock itself. Waiters get ErrClosed.
func (d *Shard) Close() error {
	if !d.shutDown() {
		return nil
	}
	d.driver.Stop()
	if d.monitor != nil {
		d.monitor.Close()
	}
	return d.link.Close()
}

func (d *Shard) shutDown() (first bool) {
	d.Lock()
	defer d.Unlock()
	for limit := d.now + lingerTime; !d.closed && d.CM.Lingering() && d.now < limit; {
		_ = d.block(context.Background(), &d.lingering) // the DREQ's own timer ends the wait
	}
	if d.closed {
		return false
	}
	d.FlushAcks()
	d.closed = true
	for signal := range d.awaited {
		signal.Broadcast()
	}
	return true
}
