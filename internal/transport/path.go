package transport

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/link"
)

// path is what the reliable QPs that lead to one device share: a congestion window, a round trip and a pace.
type path struct {
	nic *NIC
	to  destination
	qps int
	// local says that the device is on this host.
	local bool

	// hasReconnected says that a broken stream may explain a gap, which then uses no retry.
	hasReconnected bool

	cwnd congestionWindow
	rtt  roundTrip
	// heardAt is the time of the last progress, and silent says that a timer has run out since.
	heardAt time.Duration
	silent  bool
	// answeredSentAt is when the newest timed packet that has been answered was sent.
	answeredSentAt time.Duration
	// nextProbe is when a silent path may be probed again.
	nextProbe time.Duration
	// delivered counts the bytes acknowledged since rateSince, from which lossFloor is worked out.
	delivered, lossFloor int64
	rateSince            time.Duration
	lostAt               time.Duration
	// pacedUntil is when the next packet may leave.
	pacedUntil time.Duration

	// waiting holds the QPs that wait for room, and listed says that the path is in NIC.waitingPaths.
	waiting qpQueue
	listed  bool
}

// destination names a device.
type destination struct {
	addr netip.Addr
	slot uint8
}

func destinationOf(route *link.Route) destination { return destination{route.Addr, route.QPN.Slot()} }

const (
	// paceQuantum is how late a timer may run. A shorter round trip isn't paced.
	paceQuantum = time.Millisecond
	// batchTime is how much time's worth of packets a batch holds between hosts.
	batchTime = 500 * time.Microsecond
	// bufferedTime is how much of a long path's traffic the receive buffer must be able to hold.
	bufferedTime = 4 * time.Millisecond
	// maxWindowBuffers bounds a long path's window, in receive buffers.
	maxWindowBuffers = 32
	// A loss leaves the window what the path carries in lossFloorTime, up to a lossFloorShare of the
	// receive buffer. Less would cost more in idle time than it saves in resent packets.
	lossFloorTime  = 150 * time.Microsecond
	lossFloorShare = 5
	// holdRounds is how long a window that has backed off waits for a slight delay to end.
	holdRounds      = 6
	mildestDecrease = 0.85
	// rateTime is the least time over which the rate is measured for that.
	rateTime = 5 * time.Millisecond
	// What is in flight within a host lies in its memory, so all local paths share one receive buffer's
	// worth. Each counts for at most a localShare of that, so a few slow ones hold up no other.
	localShare = 4
)

// followRoute puts a reliable QP on the path that its route takes.
func (qp *QP) followRoute() {
	n, to := qp.nic, destinationOf(&qp.route)
	if !qp.kind.Reliable() || qp.mtu == 0 || qp.path != nil && qp.path.to == to {
		return
	}
	qp.leavePath()
	packet := qp.mtu + link.PacketOverhead
	p := n.paths[to]
	if p == nil {
		p = &path{nic: n, rateSince: n.now, to: to, local: to.addr.IsLoopback() || slices.Contains(n.GIDs, to.addr), cwnd: newCongestionWindow(packet)}
		p.cwnd.size = min(p.cwnd.size, n.window)
		n.paths[to] = p
	}
	p.cwnd.packet = max(p.cwnd.packet, packet)
	p.qps++
	qp.path = p
}

func (qp *QP) leavePath() {
	p := qp.path
	if p == nil {
		return
	}
	qp.releaseWindow()
	qp.path = nil
	p.qps--
	if p.qps == 0 {
		delete(qp.nic.paths, p.to)
	}
}

// maxWindow keeps the receiver's buffer from overflowing. On a long path, most is on the wire instead.
func (p *path) maxWindow() int64 {
	if p.rtt.base <= bufferedTime || p.rtt.smoothed > 2*p.rtt.base {
		return max(p.nic.window, min(p.cwnd.size, p.nic.window*maxWindowBuffers))
	}
	return p.nic.window * int64(min(p.rtt.base, maxWindowBuffers*bufferedTime)) / int64(bufferedTime)
}

func (p *path) isPaced() bool { return p.rtt.empty() >= paceQuantum }

// paceRate is in bytes a nanosecond. It is above the window's own rate, so that the window can grow.
func (p *path) paceRate() float64 {
	gain := 1.1
	if p.cwnd.inSlowStart() {
		gain = 2
	}
	return gain * float64(p.cwnd.size) / float64(p.rtt.empty())
}

// batch is the least that is worth sending. Large bursts on a slow path would disturb the delay that
// others measure.
func (p *path) batch() int64 {
	batch := int64(burst)
	if p.cwnd.size < 2*burst {
		batch = p.cwnd.size / 4
	}
	if rtt := p.rtt.smoothed; rtt > batchTime && !p.local {
		batch = min(batch, max(p.cwnd.size*int64(batchTime)/int64(rtt), p.cwnd.packet))
	}
	return max(batch, 1)
}

// stride is how much is sent for each ACK.
func (p *path) stride() int64 {
	batch := p.batch()
	if batch < burst {
		return batch
	}
	return max(p.cwnd.size/4/burst, 1) * burst
}

// windowRoom returns how much the window allows now, whatever the pace.
func (p *path) windowRoom() int64 {
	size := p.cwnd.size
	if p.silent {
		size = min(size, minPackets*p.cwnd.packet)
	}
	room := size - p.cwnd.inFlight
	switch batch := min(p.batch(), size/2); {
	case room < batch || p.local && p.nic.localInFlight >= p.nic.window:
		return 0
	case p.isPaced():
		return min(room, batch)
	case batch == burst && size == p.nic.window:
		return room / burst * burst
	}
	return room
}

// room returns how much may be sent now.
func (p *path) room() int64 {
	if p.pacedUntil > p.nic.now {
		return 0
	}
	return p.windowRoom()
}

// open lets a link that has its own congestion control use the whole receive buffer.
func (p *path) open() {
	p.cwnd.size = p.nic.window
	p.rtt = roundTrip{}
}

func (p *path) sent(cost int64) {
	if p.isPaced() {
		// A timer that ran late is made up for, and an idle path may start with a burst.
		rate, credit := p.paceRate(), paceQuantum
		if p.cwnd.inFlight == 0 {
			credit = max(credit, time.Duration(float64(min(initialPackets*p.cwnd.packet, p.cwnd.size))/rate))
		}
		p.pacedUntil = max(p.pacedUntil, p.nic.now-credit) + time.Duration(float64(cost)/rate)
	}
	p.charge(cost)
}

func (p *path) charge(cost int64) {
	before := p.localLoad()
	p.cwnd.sent(cost)
	p.nic.localInFlight += p.localLoad() - before
}

func (p *path) release(cost int64) {
	before := p.localLoad()
	p.cwnd.release(cost)
	p.nic.localInFlight += p.localLoad() - before
}

func (p *path) localLoad() int64 {
	if !p.local {
		return 0
	}
	return min(p.cwnd.inFlight, p.nic.window/localShare)
}

func (p *path) acknowledged(cost int64) {
	p.heardAt = p.nic.now
	p.silent = false
	if cost > 0 {
		p.delivered += cost
		if p.rtt.verdict != draining {
			p.cwnd.grow(cost, p.maxWindow(), p.rtt.base)
		}
		p.release(cost)
	}
}

// measured takes the round trip of a packet that was sent at a time, and has just been answered.
func (p *path) measured(sentAt time.Duration) {
	p.answeredSentAt = max(p.answeredSentAt, sentAt)
	p.rtt.add(max(p.nic.now-sentAt, 1))
	if sentAt >= p.rtt.judgeAfter {
		p.judgeDelay()
	}
}

// judgeDelay backs off if the round trip is too long. Outside slow start it must be so twice in a row,
// as that of a peer which has lost its CPU for a moment is not. The second time it need only be halfway
// to the target, so that all who share the queue back off together. That empties a long path's queue, and
// a sender that first met it full learns the true base.
func (p *path) judgeDelay() {
	r, w := &p.rtt, &p.cwnd
	target := r.target(w.inSlowStart())
	isLong := r.latest > target
	r.judgeAfter = p.nic.now
	switch {
	case isLong && r.verdict == draining && w.isLeast():
		// The delay is not of this sender's making: the path is long, or others keep its queue full.
		if r.latest < r.least+r.least/4 {
			w.threshold = math.MaxInt64 // There is no queue, so slow start has ended too soon.
		}
		r.base = r.latest
		r.verdict = short
	case isLong && r.verdict == draining && r.latest < target+target/2 && p.nic.now < r.holdUntil:
		// Others may have yet to back off.
	case isLong && (r.verdict == draining || w.inSlowStart()), r.verdict == suspect && r.latest > (r.base+target)/2:
		w.backOff(earlySignal, 0)
		if r.verdict != draining {
			r.judgeAfter += r.latest // The others need a round trip to back off too.
		}
		r.verdict = draining
		r.holdUntil = p.nic.now + holdRounds*r.latest
	case isLong:
		r.verdict = suspect
	default:
		r.verdict = short
	}
}

// takeProbe lets one QP probe a silent path in each timeout. All at once could swamp a slow one.
func (p *path) takeProbe() bool {
	if p.nic.now < p.nextProbe {
		return false
	}
	p.nextProbe = p.nic.now + min(p.rtt.timeout()<<p.rtt.doublings, minAckTimeout/2)
	p.rtt.doublings = min(p.rtt.doublings+1, maxDoublings)
	return true
}

func (p *path) lost() {
	n := p.nic
	if elapsed := n.now - p.rateSince; elapsed >= rateTime {
		p.lossFloor = min(p.delivered/int64(elapsed/lossFloorTime), n.window/lossFloorShare)
		p.delivered = 0
		p.rateSince = n.now
	}
	least := p.lossFloor
	if p.rtt.base > 0 && !p.cwnd.inSlowStart() {
		// Emptying the queue is enough, and more would leave a long path idle. This is H-TCP's adaptive backoff.
		least = max(least, int64(float64(p.cwnd.size)*min(float64(p.rtt.base)/float64(p.rtt.latest), mildestDecrease)))
	}
	if queued := p.rtt.latest - p.rtt.empty(); p.cwnd.recovering == 0 && queued > 2*lossFloorTime {
		// The queue is full of packets that the responder will throw away, and has no room for their copies.
		p.pacedUntil = max(p.pacedUntil, n.now+min(queued, p.rtt.smoothed))
	}
	// On a long path, the first copies often meet the same full queue.
	if n.now >= p.lostAt+2*p.rtt.base {
		p.lostAt = n.now
		p.cwnd.backOff(lossSignal, least)
	}
}

// wait queues a QP until the path has room.
func (p *path) wait(qp *QP) {
	p.waiting.push(qp)
	p.list()
}

func (p *path) list() {
	if !p.listed && p.waiting.length > 0 {
		p.listed = true
		p.nic.waitingPaths = append(p.nic.waitingPaths, p)
	}
}

// serveWaitingPaths gives turns to the QPs whose paths have room. Those paths then go to the back.
func (n *NIC) serveWaitingPaths() {
	count := len(n.waitingPaths)
	for i, p := range n.waitingPaths[:count] {
		if p.room() == 0 {
			continue
		}
		for p.waiting.length > 0 && p.room() > 0 {
			p.waiting.pop().turn(true)
		}
		n.waitingPaths[i] = nil
		p.listed = false
		p.list()
	}
	n.waitingPaths = slices.DeleteFunc(n.waitingPaths, func(p *path) bool { return p == nil })
}

// nextPacedTurn returns when a waiting path may next send, unless all must wait for answers.
func (n *NIC) nextPacedTurn() (at time.Duration, any bool) {
	for _, p := range n.waitingPaths {
		if (!any || p.pacedUntil < at) && p.windowRoom() > 0 {
			at = p.pacedUntil
			any = true
		}
	}
	return at, any
}
