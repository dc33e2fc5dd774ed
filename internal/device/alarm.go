package device

import (
	"slices"
	"time"
)

// alarm is a deadline of a part of the device that has few, such as NVMe-oF offload.
type alarm struct {
	at   time.Duration // 0 when not set
	ring func()
}

type alarms []*alarm

// Alarm returns a function that sets when ring is next deferred; 0 means never. It needs the lock.
func (s *Shard) Alarm(ring func()) (set func(at time.Duration)) {
	a := &alarm{ring: ring}
	return func(at time.Duration) {
		if at != 0 && a.at == 0 {
			s.alarms = append(s.alarms, a)
		} else if at == 0 && a.at != 0 {
			s.alarms = slices.DeleteFunc(s.alarms, func(other *alarm) bool { return other == a })
		}
		a.at = at
	}
}

func (s *Shard) ringAlarms() {
	s.alarms = slices.DeleteFunc(s.alarms, func(a *alarm) bool {
		if a.at <= s.now {
			a.at = 0
			s.Defer(a.ring)
		}
		return a.at == 0
	})
}

func (all alarms) deadline() time.Duration {
	next := Never
	for _, a := range all {
		next = min(next, a.at)
	}
	return next
}
