package device

import "time"

// A server that has woken to many events answers each with a post, and over a socket each post is a
// system call. So while more events wait, its packets stay in the link's batch for a moment, as behind
// TCP_CORK. Any step sends them. If the program then makes no call, they wait for the progress thread,
// and after such a miss nothing is held for a while.

// cork is the state of that. It is guarded by Shard.mu.
type cork struct {
	// since is when the oldest packet that is held was posted, or 0.
	since    time.Duration
	offUntil time.Duration
}

const (
	corkTime    = 100 * time.Microsecond
	corkMiss    = 5 * corkTime
	corkPenalty = 100 * time.Millisecond
)

// UnlockAfterPost is Unlock for a caller that has only posted requests. The shard must be a real one.
func (s *Shard) UnlockAfterPost() {
	if !s.mayCork() {
		s.Unlock()
		return
	}
	if s.cork.since == 0 {
		s.cork.since = s.now
	}
	s.NIC.Transmit()
	s.UnlockQuietly()
}

func (s *Shard) mayCork() bool {
	if s.EventsWaiting == 0 || s.closed || s.now < s.cork.offUntil || s.cork.since != 0 && s.now-s.cork.since > corkTime {
		return false
	}
	usesSockets := s.rings == nil || !s.rings.IsQuiet()
	return usesSockets && s.driver.(*progressThread).isAttended(s.now)
}

// flushed is called when the link's batch has left.
func (c *cork) flushed(now time.Duration) {
	if c.since != 0 && now-c.since > corkMiss {
		c.offUntil = now + corkPenalty
	}
	c.since = 0
}
