package fault

import (
	"cmp"
	"fmt"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// injector makes faults happen at their operations.
type injector struct {
	transport.NopObserver
	Faults
	report     func(error)
	link       *netem.Link  // nil unless needed
	rules      *netem.Rules // nil without rates
	failer     *Failer
	journal    *powercut.Journal // nil unless needed
	device     *device.Shard
	operations uint64
	failed     bool
}

// Inject returns the instrument behind --faults, and unless unflushed is nil, behind --check-flush.
func Inject(f Faults, unflushed powercut.FlushReporter, report func(error)) device.Instrument {
	return func(parts *device.Parts) (func(*device.Shard), error) {
		in := &injector{Faults: f, report: report}
		in.Seed = cmp.Or(f.Seed, netem.NewSeed())
		parts.Observers = append(parts.Observers, in)
		parts.Relax = f.Relax
		if unflushed != nil || f.PowerCut > 0 {
			in.journal = powercut.NewJournal(parts.Storage)
			parts.Storage = in.journal
			parts.Observers = append(parts.Observers, powercut.NewRecorder(in.journal))
		}
		if unflushed != nil {
			parts.Observers = append(parts.Observers, powercut.NewFlushCheck(in.journal, unflushed))
		}
		if f.Rates != (netem.Rates{}) || f.PortDown > 0 || f.DeviceFail > 0 || f.PowerCut > 0 {
			in.wrapLink(parts)
		}
		return in.attach, nil
	}
}

func (in *injector) wrapLink(parts *device.Parts) {
	if in.Rates != (netem.Rates{}) {
		in.rules = new(netem.Rules)
		in.rules.Apply(netem.Command{Action: netem.SetFaults, Rates: in.Rates, Seed: in.Seed})
	}
	in.link = netem.NewLink(parts.Link, func() *netem.Rules { return in.rules }, parts.Counters)
	parts.Link = in.link
}

func (in *injector) attach(d *device.Shard) {
	in.device = d
	if in.link != nil {
		in.link.Start(d)
	}
	if len(in.Failures) > 0 {
		in.failer = in.NewFailer()
		d.NIC.Doom = in.doomRequest
		d.CM.Doom = in.doomHandshake
	}
}

// nextFailure counts a request or a handshake, and returns how it is to fail, or nothing.
func (in *injector) nextFailure(what string) Failure {
	n, failure := in.failer.Count(what)
	if failure == nil || failure.NeedsLibrary() {
		return Failure{}
	}
	in.report(failure.Injected(n))
	return *failure
}

func (in *injector) doomRequest() verbs.Status { return in.nextFailure(Request).Status }

func (in *injector) doomHandshake(passive bool) cm.EventKind {
	call := "rdma_connect"
	if passive {
		call = "rdma_accept"
	}
	return map[string]cm.EventKind{EventRejected: cm.Rejected, EventUnreachable: cm.Unreachable}[in.nextFailure(call).Event]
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
		d.Defer(func() { qp.Abort(transport.ErrInjected) })
	}
	if happens(in.PortDown, "a port failure") {
		in.holdPortDown(true)
		if in.PortUp > 0 {
			d.Alarm(func() { in.holdPortDown(false) })(d.Now() + in.PortUp)
		}
	}
	if happens(in.DeviceFail, "a device failure") {
		in.failed = true
		d.Raise(transport.Event{Type: verbs.EventDeviceFatal})
		in.holdPortDown(true)
		d.Defer(func() {
			for _, qp := range d.NIC.QPs() {
				qp.Fail(transport.ErrInjected)
			}
		})
	}
}

func (in *injector) holdPortDown(hold bool) {
	in.device.HoldPortDown(hold)
	in.link.Down = hold || in.failed
}

// cutPower ends the process without a word that its peers' programs would hear.
func (in *injector) cutPower() {
	in.rules = nil // The announcement must be neither lost nor delayed.
	in.link.Down = false
	in.device.CM.AnnouncePowerCut()
	in.link.Flush()
	in.journal.CutWithSeed(in.Seed)
	powercut.Now(in.Seed)
}
