package rdmatest

import (
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/check"
	"github.com/softverbs/softverbs/internal/check/report"
)

// fabricChecker is the checker of all hosts of a fabric, in virtual time.
type fabricChecker struct {
	*check.Checker
	records  report.Direct
	now      func() time.Duration
	lastTick time.Duration
}

func newFabricChecker(t testing.TB, now func() time.Duration) *fabricChecker {
	c := &fabricChecker{now: now}
	c.records.Tell = func(f *report.Finding) {
		if f.Warning {
			t.Logf("rdmatest: %v", f)
		} else {
			t.Errorf("rdmatest: %v", f)
		}
	}
	c.Checker = check.New(check.Config{Stack: check.GoStack, Emit: c.records.Emit, Now: now})
	return c
}

// tickIfDue sets no timer, which would keep a fabric that has deadlocked busy.
func (c *fabricChecker) tickIfDue() {
	if c != nil && c.now()-c.lastTick >= check.TickInterval {
		c.lastTick = c.now()
		c.Tick()
	}
}

// finish reports to the test. stuck says that the test hangs.
func (c *fabricChecker) finish(stuck bool) {
	if c != nil {
		c.Finish(stuck)
		c.records.News(c.now(), true)
	}
}
