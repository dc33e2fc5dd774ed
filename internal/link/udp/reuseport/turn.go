package reuseport

import (
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Two members of an unsteered group that forwarded at once would reorder a connection's packets. So
// they take turns, by a word in the registry's file that holds when the current turn began, or 0.
const (
	turnOffset = 32 // between the secret and the table's headings
	// longestTurn is how long a member that is stopped or killed in its turn holds up the others.
	longestTurn = 50 * time.Millisecond
)

// Turns is a member's view of that word.
type Turns struct {
	mapping []byte
	began   *atomic.Int64
}

// OpenTurns is for a member of an unsteered group that has a slot.
func (m *Member) OpenTurns() (*Turns, error) {
	mapping, err := unix.Mmap(m.registry.file, 0, firstHeading, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the list of services: %w", err)
	}
	return &Turns{mapping, (*atomic.Int64)(unsafe.Pointer(&mapping[turnOffset]))}, nil
}

// Try calls work unless it is another member's turn, and reports whether it did.
func (t *Turns) Try(work func()) bool {
	began, now := t.began.Load(), time.Now().UnixNano()
	if time.Duration(now-began).Abs() < longestTurn || !t.began.CompareAndSwap(began, now) {
		return false
	}
	work()
	t.began.CompareAndSwap(now, 0)
	return true
}

// Close ends the view.
func (t *Turns) Close() {
	_ = unix.Munmap(t.mapping) // It fails only for memory that Mmap didn't return.
}
