package check

import (
	"time"

	"github.com/softverbs/softverbs/internal/check/report"
)

// A wait looks like a hang only after a while, and is surely one only if it never ends. So it is
// reported after HangTime as an error that is pending, and becomes a warning if it ends after all.
const (
	// HangTime is how long a wait lasts before it is reported.
	HangTime = 3 * time.Second
	// TickInterval is how often Tick should be called.
	TickInterval = 100 * time.Millisecond
)

type suspicion struct {
	Mistake
	due time.Duration
	// reported says that it has come due, and pending is then its number, or 0 if it was a repeat.
	reported bool
	pending  int
	// certain, if not nil, is asked at each tick whether it is an error already.
	certain func() bool
	// isAsleep, if not nil, is asked at each tick once the suspicion is due, until it says yes. A program
	// that goes on to its end without that was not waiting.
	isAsleep func() bool
}

// suspect starts a suspicion under a key, unless there is one.
func (c *Checker) suspect(key any, after time.Duration, m Mistake) *suspicion {
	if c.suspicions[key] == nil {
		c.suspicions[key] = &suspicion{Mistake: m, due: c.config.Now() + after}
	}
	s := c.suspicions[key]
	if after == 0 {
		c.reportPending(s)
	}
	return s
}

func (c *Checker) reportPending(s *suspicion) {
	if s.reported {
		return
	}
	s.reported = true
	if c.isNew(&s.Mistake, true) {
		c.lastPending++
		s.pending = c.lastPending
		c.config.Emit(report.Record{Finding: s.finding(), Pending: s.pending})
	}
}

// acquit ends a suspicion because the wait has ended well.
func (c *Checker) acquit(key any) {
	s := c.suspicions[key]
	if s == nil {
		return
	}
	delete(c.suspicions, key)
	if s.pending != 0 {
		c.config.Emit(report.Record{Pending: s.pending})
	}
}

// abandon ends a suspicion because the program has given up. One that had come due stays an error,
// unless the program was busy all the while.
func (c *Checker) abandon(key any) {
	if s := c.suspicions[key]; s != nil && s.reported {
		if s.isAsleep != nil {
			c.acquit(key)
			s.Warning = true
		}
		c.report(s.Mistake)
	}
	delete(c.suspicions, key)
}

// Suspect reports a wait that the front end sees, if it lasts. The key is any comparable value of the caller's own.
func (c *Checker) Suspect(key any, m Mistake) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.suspect(key, HangTime, m)
}

// Acquit says that the wait under a key has ended.
func (c *Checker) Acquit(key any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acquit(key)
}

// Tick reports the waits that have lasted, and places data that has been held back too long.
func (c *Checker) Tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.config.Now()
	for key, s := range c.suspicions {
		switch {
		case s.certain != nil && s.certain(), s.Warning && now >= s.due:
			c.report(s.Mistake)
			delete(c.suspicions, key)
		case now >= s.due:
			c.reportPending(s)
			if s.isAsleep != nil && s.isAsleep() {
				s.isAsleep = nil
			}
		}
	}
	c.placeOverdue(now)
}

// Finish is for a program that ends. With stuck, it is known that no wait of its ever would have.
func (c *Checker) Finish(stuck bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, s := range c.suspicions {
		if stuck {
			s.reported = true
			s.isAsleep = nil
		}
		c.abandon(key)
	}
}
