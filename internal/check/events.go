package check

import (
	"time"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/transport"
)

// eventState follows the order in which a program polls, arms and waits on one CQ.
type eventState struct {
	// drained says that the program's last poll emptied the CQ, so it believes that nothing waits.
	drained bool
	arms    int
	// eagerTime is how long arms have waited eagerly, and eagerSince when one began to, or 0.
	eagerTime, eagerSince time.Duration
	// rescued is where the CQ was armed over a completion, on a device that raised the event anyway.
	rescued Stack
	// spent says that an event has been taken, and the CQ not armed since. awaited says that a thread
	// waits for an event although the CQ is not armed, and waiter is where.
	spent, awaited bool
	waiter         Stack
}

// A completion seldom comes just between a program's poll and its arm, so the arm waits for one. It
// waits long at first, to show the race at once. When the CQ or the process has spent its share of
// time on that, it waits seldom and briefly, to spare a program that has no race.
const (
	eagerGap        = 25 * time.Millisecond
	eagerTimePerCQ  = 500 * time.Millisecond
	eagerTimeInAll  = 3 * time.Second
	laterArmsPerGap = 16
	laterGap        = time.Millisecond
	// sleepTime is how long after an arm a thread that is asleep surely isn't on its way to a poll.
	sleepTime = 250 * time.Millisecond
)

func (c *Checker) notePoll(queue *completionQueue) {
	queue.events.drained = len(queue.waiting) == 0
	queue.events.rescued = nil
	c.acquit(strandedEntry{queue})
	c.acquit(unarmedQueue{queue})
}

// PolledNothing says that a poll found the CQ empty.
func (c *Checker) PolledNothing(cq *transport.CQ) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notePoll(c.completionQueue(cq))
}

// ArmDelay returns how long an arm should first wait for a completion.
func (c *Checker) ArmDelay(cq *transport.CQ) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	events := &c.completionQueue(cq).events
	if !events.drained {
		return 0
	}
	events.arms++
	switch {
	case events.eagerTime < eagerTimePerCQ && c.eagerTime < eagerTimeInAll:
		events.eagerSince = c.config.Now()
		return eagerGap
	case events.arms%laterArmsPerGap == 0:
		return laterGap
	}
	return 0
}

func (c *Checker) chargeEagerGap(events *eventState) {
	if events.eagerSince != 0 {
		waited := c.config.Now() - events.eagerSince
		events.eagerTime += waited
		c.eagerTime += waited
		events.eagerSince = 0
	}
}

// Arm is a program's request for an event.
type Arm struct {
	SolicitedOnly bool
	// RaisesEvent says that the device raises one for the completions that wait already.
	RaisesEvent bool
	// Asleep says, at any later time, whether the thread that asked is waiting for a descriptor.
	Asleep func() bool
}

// Arming is called before a CQ is armed.
func (c *Checker) Arming(cq *transport.CQ, arm Arm) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.completionQueue(cq)
	c.chargeEagerGap(&queue.events)
	queue.events.spent = false
	queue.events.awaited = false
	c.acquit(unarmedQueue{queue})
	switch {
	case len(queue.waiting) == 0 || arm.SolicitedOnly:
		return
	case arm.RaisesEvent:
		if queue.events.drained {
			queue.events.rescued = stack
		}
		return
	}
	m := Mistake{Kind: report.MissedEvent, Places: [3]Place{{"The CQ was armed", stack}}}
	m.Text = Textf("the program waits for an event, but the CQ held a completion already when it was armed, and has not been polled since")
	if r := queue.waiting[0].request; r != nil {
		m.Places[1] = r.place()
		m.Text = Textf("the program waits for an event, but the completion of %v was in the CQ before it was armed, and has not been polled since", r)
	}
	s := c.suspect(strandedEntry{queue}, HangTime, m)
	s.isAsleep = arm.Asleep
	// If the program thought the CQ empty, a later event that wakes it is only luck.
	if queue.events.drained {
		since := c.config.Now()
		s.certain = func() bool { return c.config.Now()-since > sleepTime && arm.Asleep() }
	}
}

// EventTaken says that the program has taken an event of the CQ.
func (c *Checker) EventTaken(cq *transport.CQ) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.completionQueue(cq)
	if queue.events.rescued != nil {
		c.report(Mistake{
			Kind: report.MissedEvent, Warning: true, Places: [3]Place{{"The CQ was armed", queue.events.rescued}},
			Text: Textf("a completion came between the last poll and the arm; this profile raises an event for it, but other devices don't"),
		})
	}
	queue.events.rescued = nil
	queue.events.drained = false
	queue.events.spent = !cq.Armed()
	c.acquit(strandedEntry{queue})
}

// Awaiting says that this thread is about to sleep until the CQ, or another, has an event.
func (c *Checker) Awaiting(cq *transport.CQ) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := c.completionQueue(cq)
	queue.events.awaited = !cq.Armed()
	queue.events.waiter = stack
	c.suspectUnarmed(queue)
}

// suspectUnarmed is called when a completion may have come to a CQ that will raise no event for it.
// A wait in poll or epoll is unseen, so without one in the library this is only a warning.
func (c *Checker) suspectUnarmed(queue *completionQueue) {
	events := &queue.events
	if len(queue.waiting) == 0 || queue.waiting[0].failed || !events.awaited && !events.spent {
		return
	}
	key := unarmedQueue{queue}
	if s := c.suspicions[key]; s != nil && s.Warning == !events.awaited {
		return
	}
	c.acquit(key)
	m := Mistake{Kind: report.NotArmed, Warning: !events.awaited}
	m.Text = Textf("a completion has been waiting for %v, in a CQ that was not armed again after its last event", HangTime)
	if events.awaited {
		m.Places[0] = Place{"The program waits", events.waiter}
		m.Text = Textf("the program has been waiting for an event for %v, but the CQ that holds a completion is not armed", HangTime)
	}
	if r := queue.waiting[0].request; r != nil {
		m.Places[1] = r.place()
	}
	c.suspect(key, HangTime, m)
}
