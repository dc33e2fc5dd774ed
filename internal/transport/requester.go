package transport

import (
	"errors"
	"fmt"
	"structs"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// extendedPSN is a PSN that keeps counting where its 24 bits wrap, so that < and > order two of them.
type extendedPSN int64

func (p extendedPSN) onWire() wire.PSN                      { return wire.NewPSN(uint32(p)) }
func (p extendedPSN) add(packets int64) extendedPSN         { return p + extendedPSN(packets) }
func (p extendedPSN) sub(other extendedPSN) (packets int64) { return int64(p - other) }

// requester is the state of a QP's outgoing requests. Always, unacked ≤ next ≤ highest ≤ assigned.
type requester struct {
	_        structs.HostLayout
	unacked  extendedPSN // the oldest PSN that is not acknowledged
	next     extendedPSN // the next to send
	highest  extendedPSN // the first that has never been sent
	assigned extendedPSN // the first that no request has

	// assignedCost and ackedCost are the congestion window cost of all PSNs before assigned and
	// before unacked.
	assignedCost, ackedCost int64
	bytesInFlight           int64 // this QP's part of the congestion window's inFlight
	sinceAckRequest         int64
	// outstandingReads counts the requests from unacked to next that use a responder resource.
	outstandingReads int
	// bytesBehindRead is the cost of the data sent since outstandingReads was 0. The responder may have
	// deferred all of it.
	bytesBehindRead int64
	// readCuts holds where the unanswered requests of READs end, unless that is the end of the READ.
	readCuts []extendedPSN
	// blocked says that the link had no room for the last packet.
	blocked bool
	// failure is the cause behind the first entry whose status is set.
	failure error

	deadline time.Duration
	paused   bool // An RNR NAK or the pacer has stopped the QP until deadline.
	pacer    pacer
	recovery
}

func (r *requester) startAt(psn extendedPSN) {
	r.unacked = psn
	r.next = psn
	r.highest = psn
	r.assigned = psn
}

const (
	maxWireLength = 1 << 31
	// maxUnacked keeps the PSNs in flight well inside the half of their space that counts as ahead.
	maxUnacked = 1 << 22
	// segmentTurn bounds a turn on a link that needs no congestion window.
	segmentTurn = 4 << 20
	// segmentStride is how much is sent on such a link for each ACK.
	segmentStride = 200 << 10
)

// turn is one QP's chance to send, before the next QP gets one.
type turn struct {
	budget  int64 // how much may be sent, as congestion window cost
	segment int64 // the most payload in one packet
	// usesCwnd says that packets count against the path's congestion window.
	usesCwnd bool
	// lossless says that the link neither drops nor reorders.
	lossless bool
}

func (qp *QP) newTurn() turn {
	if qp.kind != verbs.UD {
		if segment := int64(qp.nic.Network.Segment(&qp.route)); segment > 0 {
			if qp.kind == verbs.XRCSend {
				// The target may have to forward the packet to another process, in one message.
				segment = min(segment, MaxXRCPayload)
			}
			return turn{budget: segmentTurn, segment: segment, lossless: true, usesCwnd: qp.usesCwnd(true)}
		}
	}
	return turn{segment: qp.mtu, usesCwnd: qp.usesCwnd(false)}
}

// usesCwnd is true on a lossless link only where the window bounds this host's memory.
func (qp *QP) usesCwnd(lossless bool) bool {
	return qp.path != nil && (!lossless || qp.nic.buffered && qp.path.local)
}

// stride is how much is sent for each ACK.
func (qp *QP) stride(t *turn) int64 {
	if t.lossless {
		return max(segmentStride, t.segment)
	}
	return qp.path.stride()
}

// runRequester sends what it may, and queues the QP where it must wait.
func (qp *QP) runRequester(waited bool) {
	n, r, q := qp.nic, &qp.req, &qp.sq
	r.blocked = false
	if r.paused || q.next == q.tail {
		return
	}
	t := qp.newTurn()
	if !qp.grantBudget(&t, waited) {
		return
	}
	granted, before := t.budget, r.next
	var err error
	for err == nil && t.budget > 0 && qp.prepareNext(&t) {
		err = qp.sendNext(&t)
	}
	if !qp.kind.Reliable() && !t.lossless {
		r.pacer.left -= granted - t.budget
	} else if qp.kind.Reliable() && r.next > before && r.deadline == 0 {
		r.lossless = t.lossless
		qp.startTimer()
	}
	if !t.lossless && r.next > before+1 {
		qp.useECN()
	}
	switch {
	case errors.Is(err, link.ErrBusy):
		r.blocked = true
		n.block(qp, err)
	case err != nil:
		qp.failLocally(q.at(q.next), verbs.LocalProtectionError, err)
	case t.budget <= 0:
		qp.wake()
	}
	qp.retire()
}

func (qp *QP) grantBudget(t *turn, waited bool) bool {
	n, r := qp.nic, &qp.req
	switch {
	case r.probing:
		qp.grantProbe(t)
		return r.next == r.unacked
	case t.usesCwnd:
		return qp.grantWindow(t, waited)
	case t.lossless:
	default:
		t.budget = r.pacer.take(n.now, n.window/2)
		if t.budget <= 0 {
			r.paused = true
			qp.setDeadline(&r.deadline, r.pacer.refill)
			return false
		}
	}
	return true
}

// grantProbe allows one packet. It stays outside the congestion window, which other QPs need.
func (qp *QP) grantProbe(t *turn) {
	t.budget = 1
	t.usesCwnd = false
	switch oldest := qp.sq.at(qp.sq.head); oldest.Op {
	case verbs.OpFlush:
		t.budget = burst // rxe answers only what follows a repeated FLUSH.
	case verbs.OpSend, verbs.OpSendImmediate, verbs.OpSendInvalidate:
		t.segment = qp.mtu
	}
}

func (qp *QP) grantWindow(t *turn, waited bool) bool {
	p := qp.path
	if t.lossless {
		p.open()
	}
	t.budget = p.room()
	if t.budget == 0 || p.waiting.length > 0 && !waited {
		p.wait(qp)
		return false
	}
	if p.waiting.length+qp.nic.runnable.length > 0 {
		t.budget = min(t.budget, qp.stride(t))
	}
	return true
}

// prepareNext starts requests until one has a packet that may be sent now.
func (qp *QP) prepareNext(t *turn) bool {
	r, q := &qp.req, &qp.sq
	for ; q.next != q.tail; q.next++ {
		entry := q.at(q.next)
		// A fenced request waits for all earlier READs and atomics (IBA 10.8.3.3).
		if entry.Flags&verbs.Fence != 0 && r.outstandingReads > 0 && (q.next == q.started || r.next == entry.first && r.next < entry.end) {
			return false
		}
		if q.next == q.started {
			if started := qp.start(entry); !started {
				return false
			}
		}
		if entry.status != verbs.Success {
			return false
		}
		if r.next < entry.end {
			return r.next-r.unacked < maxUnacked && qp.responderHasRoom(t, entry)
		}
	}
	return false
}

func (qp *QP) responderHasRoom(t *turn, entry *sendEntry) bool {
	switch r := &qp.req; {
	case r.outstandingReads == 0:
		r.bytesBehindRead = 0
		return true
	case ops[entry.Op].class != carriesData:
		return r.outstandingReads < int(qp.attributes.InitiatorDepth)
	default:
		// What waits behind a slow FLUSH must leave some of the congestion window to other QPs.
		return r.bytesBehindRead < maxDeferredPerQP/2 && (t.lossless || r.bytesBehindRead < qp.path.cwnd.size/2)
	}
}

// start checks a request and gives it its PSNs, or executes it if it is local.
func (qp *QP) start(entry *sendEntry) bool {
	r, q := &qp.req, &qp.sq
	// A local invalidate waits for all earlier requests (IBA 10.6.5.1): one that has to be resent may
	// need the key again.
	if qp.state == verbs.Draining || entry.Op == verbs.OpInvalidate && r.unacked != r.assigned {
		return false
	}
	if (qp.pipelined || entry.Op == verbs.OpConfigure) && qp.mustHoldBack(entry) {
		return false
	}
	q.started++
	qp.notifyOperation()
	entry.first = r.assigned
	entry.end = r.assigned
	entry.costBefore = r.assignedCost
	if entry.canceled || qp.nic.Doom != nil && qp.failOnRequest(entry) {
		return true
	}
	if ops[entry.Op].class == local {
		qp.executeLocal(entry)
		return true
	}
	if qp.kind == verbs.UD && entry.length > qp.mtu && qp.nic.Caps.Behavior.DiscardOversizeDatagrams {
		qp.nic.explain(fmt.Errorf("QP %#x discarded a datagram of %d bytes, which is more than the MTU of %d", qp.number, entry.length, qp.mtu))
		return true
	}
	if status, err := qp.checkLocalMemory(entry, q.sgesAt(q.next)); err != nil {
		qp.failLocally(entry, status, err)
		return true
	}
	entry.end = entry.first.add(qp.packets(entry.length))
	r.assigned = entry.end
	r.assignedCost = qp.costAt(entry, entry.end)
	return true
}

// packets returns how many PSNs a message takes.
func (qp *QP) packets(length int64) int64 {
	if length <= qp.mtu {
		return 1
	}
	return (length + qp.mtu - 1) / qp.mtu
}

// costAt returns the congestion window cost of everything before a PSN of this request.
func (qp *QP) costAt(entry *sendEntry, psn extendedPSN) int64 {
	packets := psn.sub(entry.first)
	return entry.costBefore + min(packets*qp.mtu, entry.length) + packets*link.PacketOverhead
}

func (qp *QP) checkLocalMemory(entry *sendEntry, sges []SGE) (verbs.Status, error) {
	var need verbs.Access
	if ops[entry.Op].class == returnsData {
		need = verbs.LocalWrite
	}
	switch most := qp.nic.Caps.MaxMessage; {
	case entry.length > most:
		return verbs.LocalLengthError, fmt.Errorf("a message holds at most %d bytes, not %d", most, entry.length)
	case qp.kind == verbs.UD && entry.length > qp.mtu:
		return verbs.LocalLengthError, fmt.Errorf("a datagram holds at most the MTU, %d bytes, not %d", qp.mtu, entry.length)
	case entry.Op == verbs.OpCompareSwap || entry.Op == verbs.OpFetchAdd:
		entry.length = 8
	case entry.Flags&verbs.Inline != 0:
		return verbs.Success, nil
	}
	if need != 0 && qp.nic.Caps.Behavior.LateLkeyCheck {
		return verbs.Success, nil // placeResponse checks it.
	}
	for _, sge := range sges {
		if sge.Length == 0 || qp.pd.LookupMR(sge.Key, sge.Address, uint64(sge.Length), need) != nil {
			continue
		}
		if _, err := qp.pd.Local(sge.Key, sge.Address, uint64(sge.Length), need); err != nil {
			return verbs.LocalProtectionError, err
		}
	}
	return verbs.Success, nil
}

func (qp *QP) executeLocal(entry *sendEntry) {
	var err error
	status := verbs.BindError
	switch entry.Op {
	case verbs.OpBind:
		err = qp.pd.Bind(mr.Binding{
			Key: entry.NewKey, RegionKey: entry.Key, Address: entry.Address, Length: entry.Length, Access: entry.Access,
		}, qp.number)
	case verbs.OpConfigure:
		err = qp.pd.Configure(qp.sq.configurations[qp.sq.slot(qp.sq.next)])
	case verbs.OpRegister:
		err = qp.pd.Activate(entry.registration())
	default:
		err = qp.pd.Invalidate(wire.Key(entry.Immediate), qp.number)
		if !errors.Is(err, mr.ErrOtherQP) {
			status = verbs.LocalOperationError
		}
	}
	if err != nil {
		qp.failLocally(entry, status, err)
	}
}

// failLocally stops the send queue at this request, which fails once those before it are done.
func (qp *QP) failLocally(entry *sendEntry, status verbs.Status, cause error) {
	entry.status = status
	qp.req.failure = cause
}

// sent accounts for the PSNs of a packet that has just left.
func (qp *QP) sent(t *turn, entry *sendEntry, packets int64) {
	r := &qp.req
	cost := qp.costAt(entry, r.next.add(packets)) - qp.costAt(entry, r.next)
	t.budget -= cost
	if ops[entry.Op].class == carriesData {
		r.bytesBehindRead += cost
	}
	if t.usesCwnd {
		r.bytesInFlight += cost
		qp.path.sent(cost)
	}
	if r.next < r.highest {
		qp.nic.Counters.Inc(stats.Retransmits)
	} else if r.timedAt == 0 && !t.lossless && entry.Op != verbs.OpFlush {
		r.timedPSN = r.next
		r.timedAt = qp.nic.now
		r.timedTwice = false
	}
	qp.nic.packetsOut++
	r.sentAt = qp.nic.now
	r.next = r.next.add(packets)
	r.highest = max(r.highest, r.next)
	if !qp.kind.Reliable() {
		r.unacked = r.next
	}
}
