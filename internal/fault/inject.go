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
	Faults
	checkFlush bool
	report     func(error)
	rand       *rand.Rand
	journal    *powercut.Journal // nil unless needed
	device     *device.Shard
	operations uint64
	failed     bool
	// reported holds the QPs whose end has been checked.
	reported map[wire.QPN]bool
}

// Inject returns the instrument behind --faults and --check-flush.
func Inject(f Faults, checkFlush bool, report func(error)) device.Instrument {
	return func(parts *device.Parts) (func(*device.Shard), error) {
		in := &injector{Faults: f, checkFlush: checkFlush, report: report, reported: map[wire.QPN]bool{}}
		in.Seed = cmp.Or(f.Seed, 1+rand.Uint64N(1e9))
		in.rand = rand.New(rand.NewPCG(in.Seed, 0))
		parts.Watcher = in
		parts.Relax = f.Relax
		if checkFlush || f.PowerCut > 0 {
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
			d.NIC.OnOperation = in.count
		}, nil
	}
}

func (in *injector) count(qp *transport.QP) {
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

func (in *injector) Storing(qp wire.QPN, memory []byte, commit bool) {
	if in.journal == nil {
		return
	}
	if commit {
		in.reportUnflushed(qp, memory, "an ATOMIC WRITE")
	}
	delete(in.reported, qp)
	in.journal.Storing(qp, memory)
}

func (in *injector) Stopped(qp wire.QPN) {
	if in.checkFlush && !in.reported[qp] && in.reportUnflushed(qp, nil, "its disconnect") {
		in.reported[qp] = true
	}
}

func (in *injector) reportUnflushed(qp wire.QPN, except []byte, when string) (any bool) {
	if !in.checkFlush {
		return false
	}
	all := in.journal.Unflushed(qp, except)
	if len(all) == 0 {
		return false
	}
	first, more := all[0], ""
	if len(all) > 1 {
		more = fmt.Sprintf(", and %d more ranges,", len(all)-1)
	}
	in.report(fmt.Errorf("QP %#x left bytes %d to %d of the persistent region at %#x%s unflushed at %s: a power cut could lose them; send a persistent FLUSH of them first",
		qp, first.Offset, first.Offset+first.Length, first.Region, more, when))
	return true
}
