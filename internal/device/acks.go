package device

import (
	"time"

	"github.com/softverbs/softverbs/internal/transport"
)

// ackPolicy decides when owed ACKs leave. Usually that is at the end of the step that earned them.
// But while the application answers each message at once, an ACK waits a moment to share the
// answer's system call, as TCP's does. The ACK of a message that completes a receive never waits.
type ackPolicy struct {
	owedAt  time.Duration // when ACKs last became owed
	holding bool
	// answering rises when the application sends something soon after that, and falls when not.
	answering int
}

const (
	ackDelay = 20 * time.Microsecond
	// answerTime is how soon a send must follow a message to count as its answer.
	answerTime = 100 * time.Microsecond
	// maxAnswering is how many late answers in a row end the holding, so that one hiccup doesn't.
	maxAnswering = 3
)

func (a *ackPolicy) received(nic *transport.NIC, now time.Duration) {
	if !a.holding && nic.OwesAcks() {
		a.owedAt, a.holding = now, a.answering > 0
	}
}

func (a *ackPolicy) due(nic *transport.NIC, now time.Duration, sent bool) bool {
	switch {
	case sent && now-a.owedAt < answerTime:
		a.answering = min(a.answering+1, maxAnswering)
	case nic.AckUrgent():
	case a.holding && !sent && now < a.owedAt+ackDelay:
		return false
	case a.holding:
		a.answering--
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
