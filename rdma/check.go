package rdma

import (
	"github.com/softverbs/softverbs/internal/check"
	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/device"
)

// Finding is a mistake that [Options.Check] is told of.
type Finding struct {
	// Kind names the mistake, such as "send-buffer-changed". docs/check.md lists the kinds.
	Kind string
	// Warning says that the mistake can't corrupt, fail or hang on a card, as it happened here.
	Warning bool
	// Report says what happened and where, what a card would do, and the fix.
	Report string
}

// startChecker adds what the options, or else `softverbs check`, ask for. Call stop once the device has closed.
func startChecker(options Options, config *device.Config) (stop func(), err error) {
	checker, err := check.Process()
	stop = func() {}
	if options.Check != nil {
		checker, stop = check.NewDirect(func(f *report.Finding) {
			options.Check(Finding{Kind: string(f.Kind), Warning: f.Warning, Report: f.String()})
		})
	}
	if checker != nil {
		config.Instruments = append(config.Instruments, checker.FollowFlushes, checker.Harshen)
	}
	return stop, err
}
