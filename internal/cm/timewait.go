package cm

import (
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
)

// timewaitPeriod spans two of a peer's slowest retries.
const timewaitPeriod = 2 * time.Second

// finish ends a connection and says why.
func (id *ID) finish(now time.Duration, event Event) {
	id.end(now)
	id.report(event)
}

// report emits an ID's final event, unless it has had one.
func (id *ID) report(event Event) {
	if id.outcome == 0 {
		id.outcome = event.Kind
		id.cause = event.Err
		id.emit(event)
	}
}

// end moves an ID that has a communication ID into timewait.
func (id *ID) end(now time.Duration) {
	m := id.manager
	if id.closed && id.state == disconnecting {
		m.closingIDs--
	}
	id.stopRepeating()
	if id.state != requested {
		id.leaveBacklog() // A request stays in it until the application answers or closes it.
	}
	id.releaseRemoteQP()
	id.leavePeer()
	if m.timewait.Len() >= maxTimewait {
		m.config.Counters.Inc(stats.CMRefused)
		m.timewait.Front().Value.(*ID).leaveTimewait()
	}
	id.state = ended
	id.timewaitEntry = m.timewait.PushBack(id)
	m.timers.set(&id.timer, now+timewaitPeriod)
	m.config.Host.DREQChanged(id)
}

func (id *ID) leaveTimewait() {
	m := id.manager
	m.timers.stop(&id.timer)
	m.timewait.Remove(id.timewaitEntry)
	id.timewaitEntry = nil
	id.finalAnswer = nil
	delete(m.byLocalID, id.ids.Local)
	if id.passive {
		delete(m.requests, id.requestKey())
	}
	if id.outcome == Disconnected {
		id.emit(Event{Kind: TimewaitExit})
	}
}
