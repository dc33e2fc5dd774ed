package device

import "time"

// A server sleeps in epoll_wait on its completion channels. Left to the progress thread, each message
// would wake that thread, which would then wake the server's. So while there is traffic, a thread of
// the program that waits attends to the shard in the progress thread's place: it makes the steps, and
// sleeps on the link as well as on its own descriptors.

// Attendance is the state of one such wait. It starts as the zero value.
type Attendance struct {
	Next Advice
	// FD and Timeout are for Sleep.
	FD      int32
	Timeout time.Duration
}

// Advice is what a thread that attends does next.
type Advice uint32

// After Look and Sleep the thread calls Attend again, but after Look only if it still has to wait.
const (
	justBegun Advice = iota
	Look             // at its own descriptors, without waiting
	Sleep            // on them and on FD
	Leave            // the shard to the progress thread, and wait as it would have
)

// attendSpin is how long a thread that attends may spin after work. It is about a round trip to a
// server that does the same.
const attendSpin = 50 * time.Microsecond

// Attend makes a step for a thread of the program that waits, and says what it should do next. It
// takes the lock itself, and the shard must be a real one.
func (s *Shard) Attend(a *Attendance) {
	t := s.driver.(*progressThread)
	s.Lock()
	t.advise(a)
	idle := s.now - s.lastWork
	spins := t.attendant.spinner.isSpinning()
	s.UnlockQuietly()
	if a.Next == Look && spins {
		t.Idle(idle)
	}
}

// attendant is what the progress thread knows of the program's threads that attend. Guarded by Shard.mu.
type attendant struct {
	// sleepsUntil is 0 unless one of them sleeps on the link. It is a time, since the thread may be cancelled there.
	sleepsUntil time.Duration
	spinner     spinner
}

func (t *progressThread) advise(a *Attendance) {
	shard := t.shard
	previous := a.Next
	if previous == Sleep {
		t.attendant.sleepsUntil = 0
		shard.link.Unpark(false)
	}
	if t.attendant.sleepsUntil > shard.now {
		a.Next = Leave // Another thread attends.
		return
	}
	if previous != Sleep && (shard.closed || shard.now-shard.lastWork > activeWindow) {
		t.endAttendance()
		a.Next = Leave
		return
	}
	a.Next = Look
	t.attendedUntil.Store(int64(shard.now + lookInterval))
	if shard.poll() {
		t.attendant.spinner.foundWork()
		return
	}
	if previous != Look || t.attendant.spinner.keepOn(shard.now, min(t.spin, attendSpin)) {
		return
	}
	wakeAt := min(shard.Deadline(), shard.now+activeWindow)
	if wakeAt > shard.now && shard.link.Park() {
		t.attendant.sleepsUntil = wakeAt
		t.attendedUntil.Store(int64(wakeAt + lookInterval))
		*a = Attendance{Next: Sleep, FD: int32(t.linkFD), Timeout: wakeAt - shard.now}
	}
}

func (t *progressThread) isAttended(now time.Duration) bool {
	return int64(now) < t.attendedUntil.Load()
}

func (t *progressThread) endAttendance() {
	if t.isAttended(t.shard.now) {
		t.attendedUntil.Store(0)
		t.HandOver(t.shard.now)
	}
}
