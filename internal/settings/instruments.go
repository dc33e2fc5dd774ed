package settings

import (
	"cmp"
	"errors"
	"os"
	"strconv"

	"github.com/softverbs/softverbs/internal/engine"
	"github.com/softverbs/softverbs/internal/errs"
	"github.com/softverbs/softverbs/internal/instrument"
)

func isOn(flag, value string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(value, "false"))
	if err != nil {
		return false, errs.Invalid("--%s is on or off: type true or false, not %q", flag, value)
	}
	return on, nil
}

func (d Device) addInstruments(c *engine.Config) error {
	explain, explainErr := isOn("explain", d.Explain)
	checkFlush, checkErr := isOn("check-flush", d.CheckFlush)
	faults, faultsErr := instrument.ParseFaults(d.Faults)
	if err := errors.Join(explainErr, checkErr, faultsErr); err != nil {
		return err
	}
	report := instrument.NewReporter(os.Stderr).Report
	if explain {
		c.Explain = report
	}
	// The capture lies beneath the faults, and so shows what really left.
	if d.Capture != "" {
		c.Instruments = append(c.Instruments, instrument.Capture(d.Capture, report))
	}
	if d.Faults != "" || checkFlush {
		c.Instruments = append(c.Instruments, instrument.Inject(faults, checkFlush, report))
	}
	return nil
}

// CutsPower says whether the faults include a power cut.
func (d Device) CutsPower() bool {
	faults, _ := instrument.ParseFaults(d.Faults) // Config reports the error
	return faults.PowerCut > 0
}
