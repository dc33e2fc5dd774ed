package fault

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// injector makes faults happen at their operations, and checks for missing FLUSHes.
type injector struct {
	transport.NopObserver
	Faults
	unflushed  Unflushed
	report     func(error)
	rand       *rand.Rand
	journal    *powercut.Journal // nil unless needed
	device     *device.Shard
	operations uint64
	failed     bool
	// reported holds the QPs whose end has been checked.
	reported map[wire.QPN]bool
}

// Unflushed is told of persistent memory that a QP has left unflushed at an ATOMIC WRITE, or else at
// its disconnect.
type Unflushed func(cause error, atCommit bool)

// Inject returns the instrument behind --faults, and unless unflushed is nil, behind --check-flush.
func Inject(f Faults, unflushed Unflushed, report func(error)) device.Instrument {
	return func(parts *device.Parts) (func(*device.Shard), error) {
		in := &injector{Faults: f, unflushed: unflushed, report: report, reported: map[wire.QPN]bool{}}
		in.Seed = cmp.Or(f.Seed, 1+rand.Uint64N(1e9))
		in.rand = rand.New(rand.NewPCG(in.Seed, 0))
		parts.Observers = append(parts.Observers, in)
		parts.Relax = f.Relax
		if unflushed != nil || f.PowerCut > 0 {
			in.journal = powercut.NewJournal(parts.Storage)
			parts.Storage = in.journal
		}
		faulty := &faultyLink{Link: parts.Link, rates: f.Rates, rand: rand.New(rand.NewPCG(in.Seed, 1))}
		if f.Rates != (Faults{}).Rates || f.PortDown > 0 || f.DeviceFail > 0 {
			parts.Link = faulty
		}
		return func(d *device.Shard) {
			in.device = d
			faulty.device = d
			faulty.setAlarm = d.Alarm(faulty.release)
		}, nil
	}
}

func (in *injector) Operation(qp *transport.QP) {
	d := in.device
	in.operations++
	happens := func(at uint64, what string) bool {
		if at == in.operations {
			in.report(fmt.Errorf("injected %s at operation %d (seed=%d)", what, at, in.Seed))
		}
		return at == in.operations
	}
	if happens(in.PowerCut, "a power cut") {
		in.cutPower()
	}
	if happens(in.QPFail, "a QP failure") {
		d.Defer(func() { qp.Abort(errInjected) })
	}
	if happens(in.PortDown, "a port failure") {
		in.setPort(false)
		if in.PortUp > 0 {
			d.Alarm(func() { in.setPort(!in.failed) })(d.Now() + in.PortUp)
		}
	}
	if happens(in.DeviceFail, "a device failure") {
		in.failed = true
		d.PortDown = true
		d.Raise(transport.Event{Type: verbs.EventDeviceFatal})
		d.Defer(func() {
			for _, qp := range d.NIC.QPs() {
				qp.Fail(errInjected)
			}
		})
	}
}

var errInjected = errors.New("--faults made it fail")

func (in *injector) setPort(up bool) {
	d := in.device
	if wasUp := !d.PortDown; wasUp == up {
		return
	}
	d.PortDown = !up
	event := verbs.EventPortError
	if up {
		event = verbs.EventPortActive
	}
	d.Raise(transport.Event{Type: event})
}

var alsoCut struct {
	sync.Mutex // guards caches
	caches     []func(seed uint64)
}

// OnPowerCut has a cache of this process lose its contents in an injected power cut.
func OnPowerCut(lose func(seed uint64)) {
	alsoCut.Lock()
	defer alsoCut.Unlock()
	alsoCut.caches = append(alsoCut.caches, lose)
}

// cutPower leaves in the page cache what a real cut could have left on the disk.
func (in *injector) cutPower() {
	in.journal.CutAll(in.rand)
	alsoCut.Lock()
	for _, lose := range alsoCut.caches {
		lose(in.rand.Uint64())
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

func (in *injector) Storing(qp *transport.QP, memory []byte, commit bool) {
	if in.journal == nil {
		return
	}
	if commit {
		in.reportUnflushed(qp.Number(), memory)
	}
	delete(in.reported, qp.Number())
	in.journal.Storing(qp.Number(), memory)
}

func (in *injector) QPStopped(qp *transport.QP) {
	if !in.reported[qp.Number()] && in.reportUnflushed(qp.Number(), nil) {
		in.reported[qp.Number()] = true
	}
}

// reportUnflushed is given the word of an ATOMIC WRITE, or nil at a disconnect.
func (in *injector) reportUnflushed(qp wire.QPN, committed []byte) (any bool) {
	if in.unflushed == nil {
		return false
	}
	when := "its disconnect"
	if committed != nil {
		when = "an ATOMIC WRITE"
	}
	all := in.journal.Unflushed(qp, committed)
	if len(all) == 0 {
		return false
	}
	first, more := all[0], ""
	if len(all) > 1 {
		more = fmt.Sprintf(", and %d more ranges,", len(all)-1)
	}
	in.unflushed(fmt.Errorf("QP %#x left bytes %d to %d of the persistent region at %#x%s unflushed at %s: a power cut could lose them; send a persistent FLUSH of them first",
		qp, first.Offset, first.Offset+first.Length, first.Region, more, when), committed != nil)
	return true
}
