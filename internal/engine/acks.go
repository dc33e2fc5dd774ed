package engine

import (
	"time"

	"github.com/softverbs/softverbs/internal/transport"
)

// ackPolicy decides when owed ACKs leave. Usually that is at the end of the step that earned them.
// But while the application answers each message at once, an ACK waits a moment to share the
// answer's system call, as TCP's does.
type ackPolicy struct {
	owedAt   time.Duration // when ACKs last became owed
	holding  bool
	answered bool // the application sent something soon after that
}

const (
	ackDelay = 20 * time.Microsecond
	// answerTime is how soon a send must follow a message to count as its answer.
	answerTime = 100 * time.Microsecond
)

func (a *ackPolicy) received(nic *transport.NIC, now time.Duration) {
	if !a.holding && nic.OwesAcks() {
		a.owedAt, a.holding = now, a.answered
	}
}

func (a *ackPolicy) due(nic *transport.NIC, now time.Duration, sent bool) bool {
	switch {
	case sent:
		a.answered = now-a.owedAt < answerTime
	case a.holding && now < a.owedAt+ackDelay:
		return false
	case a.holding:
		a.answered = false
	}
	a.holding = false
	return nic.OwesAcks()
}

func (a *ackPolicy) deadline() time.Duration {
	if a.holding {
		return a.owedAt + ackDelay
	}
	return Never
}
