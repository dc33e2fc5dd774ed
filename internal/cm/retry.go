package cm

import (
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

const (
	firstRetry = 100 * time.Millisecond
	// Linux forgets a SIDR request as it answers, so its application would see a hasty copy again.
	firstSIDRRetry = 400 * time.Millisecond
	slowestRetry   = 800 * time.Millisecond
	// answerTimeout allows 12 transmissions. At 20% loss each way, all fail once in 200,000 times.
	answerTimeout = 7500 * time.Millisecond
	// maxAnswerTimeout bounds what MRAs can add.
	maxAnswerTimeout = 5 * time.Minute

	// What we tell peers, as timeout codes.
	responseTimeout = 18 // 1 s, after which Linux repeats its REP or DREQ
	mraTimeout      = 21 // 8.6 s, renewed by each MRA
	ackDelay        = 15
	maxCMRetries    = 15
)

// retry is a message that is repeated until it is answered. Its waiting is summed from the planned
// intervals, so time during which this process wasn't run doesn't count against the peer.
type retry struct {
	datagram                []byte
	interval, waited, limit time.Duration
	// mark is for Host.Lagging.
	mark link.Mark
}

// sendUntilAnswered sends a message, and repeats it until the state changes.
func (id *ID) sendUntilAnswered(now time.Duration, message mad.Message, interval time.Duration) {
	id.repeatUntilAnswered(now, message, interval)
	id.manager.send(id.path.Way, id.retry.datagram)
}

func (id *ID) repeatUntilAnswered(now time.Duration, message mad.Message, interval time.Duration) {
	id.retry = retry{datagram: id.marshal(message), interval: interval, limit: answerTimeout}
	id.manager.timers.set(&id.timer, now+interval)
}

func (id *ID) stopRepeating() {
	id.retry = retry{}
	id.request = nil
	id.doom = 0
	id.search = search{}
	id.manager.timers.stop(&id.timer)
}

func (id *ID) repeat() {
	id.manager.config.Counters.Inc(stats.CMRetries)
	id.manager.send(id.path.Way, id.retry.datagram)
}

func (id *ID) expire(now time.Duration) {
	if id.state == ended {
		id.leaveTimewait()
		return
	}
	if id.doom != 0 {
		id.meetDoom(now)
		return
	}
	if id.search.paused {
		id.searchAgain(now)
		return
	}
	r := &id.retry
	r.waited += r.interval
	switch {
	case id.state == requesting && id.presence(id.path.Way) == link.Gone:
		id.search.repeats = maxSearches // The pauses have been waited out already.
		id.foundNoListener(now)
	case r.waited >= r.limit && !id.peerMayBeStopped():
		id.giveUp(now, errs.New(syscall.ETIMEDOUT, "no answer from %v in %v", id.remote, r.waited.Round(time.Second)))
	default:
		r.interval = min(2*r.interval, slowestRetry)
		id.manager.timers.set(&id.timer, now+r.interval)
		id.repeat()
	}
}

// peerMayBeStopped extends a handshake for a peer that hasn't run, as the MRAs of its kernel would.
func (id *ID) peerMayBeStopped() bool {
	config, r := &id.manager.config, &id.retry
	if id.state == disconnecting {
		return false
	}
	to := link.Route{Source: id.path.Source, Addr: id.path.Dest, QPN: wire.ManagementQP}
	if id.ids.Remote != 0 {
		to.QPN = wire.NewQPN(uint8(id.ids.Remote>>24), 0)
	}
	return r.waited < config.PeerTimeout || r.waited < maxAnswerTimeout && config.Host.Lagging(&to, &r.mark)
}

func (id *ID) giveUp(now time.Duration, cause error) {
	switch id.state {
	case disconnecting:
		id.finish(now, Event{Kind: Disconnected, Err: errNoDREP})
		return
	case requesting:
		id.abandonRequest(now)
	default:
		id.sendREJ(mad.ReasonTimeout, nil)
		id.end(now)
	}
	id.report(Event{Kind: Unreachable, Err: cause})
}

func (m *Manager) onMRA(in arrival, mra *mad.MRA) {
	id := m.find(in, mra.Remote)
	switch {
	case id == nil || id.path.Type == UD:
		return
	case id.state == requesting && mra.Subject == mad.AboutREQ:
		id.ids.Remote = mra.Local // so that a REJ can be routed to the peer's slot
	case id.state != accepted || mra.Subject != mad.AboutREP || mra.Local != id.ids.Remote:
		return
	}
	r := &id.retry
	r.limit = min(max(r.limit, r.waited+wire.Timeout(mra.Timeout)), maxAnswerTimeout)
}
