package device

import "time"

// spinner lets the thread spin after work only while that pays. It doesn't when the thread has
// taken the CPU from the very application whose answer it is waiting for.
type spinner struct {
	until   time.Duration // 0 when not spinning
	rested  bool          // has slept since the last work
	skip    int           // chances to pass up
	penalty int
}

const maxSpinSkips = 64

func (s *spinner) foundWork() {
	if s.until != 0 {
		s.penalty = 0
	}
	s.until = 0
	s.rested = false
}

func (s *spinner) isSpinning() bool { return s.until != 0 }

func (s *spinner) keepOn(now, spin time.Duration) bool {
	switch {
	case s.rested:
	case s.until == 0 && s.skip > 0:
		s.skip--
	case s.until == 0:
		s.until = now + spin
		return true
	case now < s.until:
		return true
	default:
		s.until = 0
		s.skip = s.penalty
		s.penalty = min(2*s.penalty+1, maxSpinSkips)
	}
	s.rested = true
	return false
}
