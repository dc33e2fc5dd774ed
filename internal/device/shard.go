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
	"github.com/softverbs/softverbs/internal/wire"
)

// Never is the deadline of a shard with nothing to do.
const Never = time.Duration(math.MaxInt64)

// ErrClosed is returned by calls on a device that has been closed.
var ErrClosed = errs.New(syscall.ENODEV, "the device is closed")

// Parts is what a shard is assembled from.
type Parts struct {
	Caps     verbs.Caps
	Link     link.Link
	Driver   Driver
	Storage  mr.Storage
	Rand     *rand.Rand
	Counters *stats.Counters
	Explain  func(cause error)
	// Observers, Delayer, OnStore and Relax are those of transport.Config.
	Observers []transport.Observer
	Delayer   transport.Delayer
	OnStore   func(qp wire.QPN, memory []byte)
	Relax     bool
	// PeerTimeout is that of Config.
	PeerTimeout time.Duration
	// Opened holds what Open calls once the whole device runs, without any lock.
	Opened []func(*Device)
	// Port may be nil, for a link whose one address never changes.
	Port *Port
	// Sibling, if not nil, is another shard of the same device.
	Sibling *Shard
}

// Shard is the part of a device that runs on one core: one link, its QPs, their deadlines and one
// lock. Most devices have a single shard.
type Shard struct {
	NIC      *transport.NIC
	CM       *cm.Manager
	Port     *Port
	Caps     *verbs.Caps
	Counters *stats.Counters
	// OnEvent, if not nil, takes the asynchronous events.
	OnEvent func(transport.Event)
	// OnConnection, if not nil, is called when a connection's PendingDREQ may have changed.
	OnConnection func(*cm.ID)
	// TraceCM and TraceEvent, if not nil, see the connection manager's and the asynchronous events first.
	TraceCM    func(cm.Event)
	TraceEvent func(transport.Event)
	// TraceFault, if not nil, records an injected fault.
	TraceFault func(text string)
	// PortDown says that an injected fault has cut the device off. HoldPortDown sets it.
	PortDown bool
	// EventsWaiting is the front end's count of completion events that the program has yet to take.
	EventsWaiting int

	// mu and gate, which acquire takes, guard every other field, and every object of the NIC and the CM.
	// Caps never changes, and Counters and syncs are atomic.
	// A caller that needs several shards takes them in their order.
	mu        sync.Mutex
	link      link.Link
	driver    Driver
	now       time.Duration
	closed    bool
	portHolds int
	opened    []func(*Device)
	acks      ackPolicy
	cork      cork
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
	// rings is nil until Share has found that the link has some. noFastPath keeps them from C.
	rings      link.Rings
	noFastPath bool
	sharedShard
	// device is nil for a shard that was assembled alone.
	device *Device
}

// NewShard assembles a shard. Its driver calls Step when packets arrive and when Schedule says.
func NewShard(parts Parts) *Shard {
	s := &Shard{Caps: &parts.Caps, Counters: parts.Counters, link: parts.Link, driver: parts.Driver, awaited: map[*Signal]struct{}{}}
	s.opened = parts.Opened
	var sibling *transport.NIC
	s.syncs = new(atomic.Int32)
	if parts.Sibling != nil {
		sibling = parts.Sibling.NIC
		s.syncs = parts.Sibling.syncs
	}
	info := s.link.Info()
	s.Port = parts.Port
	if s.Port == nil {
		s.Port = fixedPort(info.Addr)
	}
	s.NIC = transport.NewNIC(transport.Config{
		Caps: s.Caps, Network: s.link, Host: nicHost{s}, Storage: parts.Storage,
		Rand: parts.Rand, Counters: s.Counters, Explain: parts.Explain,
		Observers: parts.Observers, Delayer: parts.Delayer, OnStore: parts.OnStore, Relax: parts.Relax, PeerTimeout: parts.PeerTimeout,
		Sibling: sibling, GIDs: s.Port.GIDs[:],
	})
	s.CM = cm.New(cm.Config{
		Slot: info.Slot, Rand: parts.Rand, Counters: s.Counters, Host: cmHost{s.link, s}, MTU: s.NIC.MTU,
		KeepIdleConnections: s.Caps.Behavior.KeepIdleConnections, PeerTimeout: parts.PeerTimeout,
	})
	return s
}

// Lock takes the shard.
func (s *Shard) Lock() {
	s.acquire()
	s.readClock()
}

func (s *Shard) readClock() {
	s.now = s.driver.Now()
	s.NIC.SetTime(s.now)
}

// Unlock transmits what the caller has queued, on its thread, and releases the shard.
func (s *Shard) Unlock() {
	if !s.closed {
		s.transmit()
	}
	s.UnlockQuietly()
}

// LockQuietly is Lock without the cost of reading the clock, for a call that sends nothing.
func (s *Shard) LockQuietly() { s.acquire() }

// UnlockQuietly is Unlock for a caller that has queued nothing to send.
func (s *Shard) UnlockQuietly() {
	if !s.closed {
		s.driver.Schedule()
	}
	s.release()
}

// Now returns the time at which the lock was taken, for calls on the CM.
func (s *Shard) Now() time.Duration { return s.now }

// Closed says whether Close has been called.
func (s *Shard) Closed() bool { return s.closed }

// Info describes the link. It needs the lock.
func (s *Shard) Info() link.Info { return s.link.Info() }

// Refresh is Device.Refresh for the shard's device, if it has one.
func (s *Shard) Refresh() {
	if s.device != nil {
		s.device.Refresh()
	}
}

// Active says whether the port is up.
func (s *Shard) Active() bool { return s.Port.Up && !s.PortDown }

// FindQP returns one of the device's QPs and its shard, or nil. It needs every lock of the device.
func (s *Shard) FindQP(number wire.QPN) (*transport.QP, *Shard) {
	shards := []*Shard{s}
	if s.device != nil {
		shards = s.device.shards
	}
	for _, shard := range shards {
		if qp := shard.NIC.QP(number); qp != nil {
			return qp, shard
		}
	}
	return nil, nil
}

// Explain passes on why a call or a connection was refused, if the user asked to be told.
func (s *Shard) Explain(cause error) {
	if s.NIC.Explain != nil {
		s.NIC.Explain(cause)
	}
}

// Raise reports an asynchronous event.
func (s *Shard) Raise(event transport.Event) {
	if s.TraceEvent != nil {
		s.TraceEvent(event)
	}
	if s.OnEvent != nil {
		s.OnEvent(event)
	}
}

// Defer runs f, with the lock held, once the call on the transport or the CM that is under way
// has returned. Callbacks use it to call back in.
func (s *Shard) Defer(f func()) { s.deferred = append(s.deferred, f) }

// maxCatchUpSteps bounds the wait for a link to be quiet, which it may never be.
const maxCatchUpSteps = 8

// Step makes a bounded amount of progress, and reports whether there was any to make.
func (s *Shard) Step() (worked bool) {
	if s.closed {
		return false
	}
	s.lastStep = s.now
	received := s.link.Receive(s.NIC)
	// After a pause, what a timer waits for may be here already.
	for more, steps := received, 1; more > 0 && s.NIC.Due() && steps < maxCatchUpSteps; steps++ {
		more = s.link.Receive(s.NIC)
	}
	s.acks.received(s.NIC, s.now)
	worked = s.handleMADs(received == 0) || received > 0
	s.NIC.Expire()
	if len(s.alarms) > 0 {
		s.ringAlarms()
	}
	if at, set := s.CM.Deadline(); set && at <= s.now {
		s.CM.Expire(s.now)
		s.lingering.Broadcast()
	}
	worked = s.transmit() || worked
	if worked {
		s.lastWork = s.now
	}
	return worked
}

func (s *Shard) transmit() (sent bool) {
	if len(s.deferred) > 0 {
		s.runDeferred()
	}
	sent = s.NIC.Transmit()
	if s.acks.due(s.NIC, s.now, sent) {
		s.sendAcks()
	} else {
		s.link.Flush()
	}
	s.cork.flushed(s.now)
	return sent
}

func (s *Shard) runDeferred() {
	for i := 0; i < len(s.deferred); i++ {
		s.deferred[i]()
	}
	clear(s.deferred)
	s.deferred = s.deferred[:0]
}

// Deadline returns when Step is next due, if no packet comes first.
func (s *Shard) Deadline() time.Duration {
	if s.NIC.Runnable() || len(s.deferred) > 0 || len(s.mads.waiting) > 0 || s.cork.since != 0 {
		return s.now
	}
	next := min(s.acks.deadline(), s.alarms.deadline())
	if at, set := s.NIC.Deadline(); set {
		next = min(next, at)
	}
	if at, set := s.CM.Deadline(); set {
		next = min(next, at)
	}
	return next
}

// FlushAcks sends the ACKs that are being held back, for a process that is about to exit.
func (s *Shard) FlushAcks() {
	if !s.closed {
		s.sendAcks()
	}
}

func (s *Shard) sendAcks() {
	s.NIC.SendAcks()
	s.link.Flush()
	s.acks.sent()
}

// lingerTime is how long a closing shard waits for its disconnects to be answered.
const lingerTime = 500 * time.Millisecond

// Close stops the shard and frees its link. It takes the lock itself. Waiters get ErrClosed.
func (s *Shard) Close() error {
	if !s.shutDown() {
		return nil
	}
	s.driver.Stop()
	if s.device != nil && s.device.First() == s {
		s.device.network.close()
	}
	if s.monitor != nil {
		s.monitor.Close()
	}
	return s.link.Close()
}

func (s *Shard) shutDown() (first bool) {
	s.Lock()
	defer s.Unlock()
	for limit := s.now + lingerTime; !s.closed && s.CM.Lingering() && s.now < limit; {
		_ = s.block(context.Background(), &s.lingering) // the DREQ's own timer ends the wait
	}
	if s.closed {
		return false
	}
	s.FlushAcks()
	s.closed = true
	for signal := range s.awaited {
		signal.Broadcast()
	}
	return true
}
