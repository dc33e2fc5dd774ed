package transport

import (
	"fmt"
	"math/bits"
	"structs"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// sendQueue is a ring of work requests. Its counters only grow, and head ≤ next ≤ started ≤ tail.
type sendQueue struct {
	_              structs.HostLayout
	entries        []sendEntry
	sges           []SGE
	inline         []byte
	sizes          QPSizes
	head           uint32 // the oldest request that is not complete
	next           uint32 // the one being sent, perhaps again
	started        uint32 // the first that has never been started
	tail           uint32
	offloadEntries int // how many of the requests are the Offload's
	// configurations has, by slot, what each OpConfigure is to do. It is nil until one is posted.
	configurations []*mr.Configuration
	// unpolled counts the requests that are done but still take a slot. The last sinceCompletion of
	// them have had no completion.
	unpolled        *atomic.Uint32
	sinceCompletion uint32
}

type sendEntry struct {
	_ structs.HostLayout
	WorkRequest
	length      int64
	sges        uint8
	fromOffload bool
	canceled    bool // see CancelPosted
	// status is not Success once the request has failed here. It completes when it is the oldest.
	status verbs.Status
	lent   bool // see PostLent
	// The request's PSNs run from first up to end; a local operation has none.
	first, end extendedPSN
	// costBefore is the congestion window cost of all earlier requests.
	costBefore int64
}

func newSendQueue(sizes QPSizes) sendQueue {
	slots := 1 << bits.Len(uint(max(sizes.SendDepth, 1)-1))
	return sendQueue{
		entries: make([]sendEntry, slots), sges: make([]SGE, slots*sizes.SendSGEs),
		inline: make([]byte, slots*sizes.Inline), sizes: sizes, unpolled: new(atomic.Uint32),
	}
}

func (q *sendQueue) slot(index uint32) int      { return int(index) & (len(q.entries) - 1) }
func (q *sendQueue) at(index uint32) *sendEntry { return &q.entries[q.slot(index)] }
func (q *sendQueue) clear() {
	q.head = 0
	q.next = 0
	q.started = 0
	q.tail = 0
}

func (q *sendQueue) sgesAt(index uint32) []SGE {
	return q.sges[q.slot(index)*q.sizes.SendSGEs:][:q.at(index).sges]
}

func (q *sendQueue) inlineRoom(index uint32) []byte {
	return q.inline[q.slot(index)*q.sizes.Inline:][:q.sizes.Inline]
}

func (q *sendQueue) inlineAt(index uint32) []byte { return q.inlineRoom(index)[:q.at(index).length] }

// SendRoom returns how many more work requests the send queue takes.
func (qp *QP) SendRoom() int {
	return qp.sizes.SendDepth + qp.sq.offloadEntries - int(qp.sq.tail-qp.sq.head+qp.sq.unpolled.Load())
}

// Post queues a work request. The next Transmit starts it.
func (qp *QP) Post(request *WorkRequest, sges []SGE) error {
	qp.touch()
	if class := ops[request.Op].class; class == local || class == returnsEmpty {
		sges = nil
	}
	length := TotalLength(sges)
	if err := qp.checkRequest(request, len(sges), length); err != nil {
		qp.nic.notify(func(o Observer) { o.SendRefused(qp, err) })
		return err
	}
	q := &qp.sq
	entry := q.at(q.tail)
	*entry = sendEntry{WorkRequest: *request, length: int64(length), sges: uint8(len(sges))}
	if ops[request.Op].class != carriesData {
		entry.Flags &^= verbs.Inline
	}
	kept := q.sgesAt(q.tail)
	copy(kept, sges)
	if entry.Flags&verbs.Inline != 0 {
		if err := gatherInline(q.inlineAt(q.tail), sges); err != nil {
			qp.nic.notify(func(o Observer) { o.SendRefused(qp, err) })
			return err
		}
	}
	q.tail++
	qp.nic.notify(func(o Observer) { o.SendPosted(qp, &entry.WorkRequest, kept) })
	if qp.state >= verbs.SendError {
		qp.flushSends()
	} else {
		qp.wake()
	}
	return nil
}

// Unpost takes back the newest count requests, so that a list can be posted whole or not at all.
// No Transmit may have come between.
func (qp *QP) Unpost(count int) {
	count = min(count, int(qp.sq.tail-qp.sq.started))
	qp.sq.tail -= uint32(count)
	qp.nic.notify(func(o Observer) { o.SendsWithdrawn(qp, count) })
}

func gatherInline(into []byte, sges []SGE) error {
	const firstPage = 4096
	for _, sge := range sges {
		if sge.Length > 0 && (sge.Address < firstPage || dma.Copy(into, dma.At(sge.Address, uint64(sge.Length))) != nil) {
			return errs.New(syscall.EFAULT, "the inline data at %#x can't be read", sge.Address)
		}
		into = into[sge.Length:]
	}
	return nil
}

func (qp *QP) checkRequest(request *WorkRequest, sges int, length uint64) error {
	op, caps := request.Op, qp.nic.Caps
	if err := qp.nic.CheckOp(qp.kind, op); err != nil {
		return err
	}
	if err := qp.offload.checkPost(op, qp.sq.tail); err != nil {
		return err
	}
	switch {
	case qp.state < verbs.ReadyToSend:
		return qp.stateError("send")
	case qp.SendRoom() == 0 && qp.sq.unpolled.Load() > 0:
		return errs.New(syscall.ENOMEM, "the send queue is full with %d requests: with profile %s, one that is done takes its slot until its completion or a later one is polled, so signal some and poll",
			qp.sizes.SendDepth, caps.Profile)
	case qp.SendRoom() == 0:
		return errs.New(syscall.ENOMEM, "the send queue is full with %d requests: wait for completions, or make it deeper", qp.sizes.SendDepth)
	case sges > qp.sizes.SendSGEs:
		return errs.New(caps.OversizeErrno(), "the request has %d scatter entries, but the QP was made for %d", sges, qp.sizes.SendSGEs)
	case request.Flags&verbs.Inline != 0 && ops[op].class == carriesData && length > uint64(qp.sizes.Inline):
		return errs.New(caps.OversizeErrno(), "%d bytes of inline data are more than the %d that the QP was made for", length, qp.sizes.Inline)
	case (op == verbs.OpCompareSwap || op == verbs.OpFetchAdd) && length < 8:
		return errs.Invalid("%v needs 8 bytes for its result, not %d", op, length)
	case (op == verbs.OpCompareSwap || op == verbs.OpFetchAdd) && request.Address%8 != 0 && caps.Behavior.CheckAtomicAlignment:
		return errs.Invalid("%v needs an address that is a multiple of 8, not %#x", op, request.Address)
	case op == verbs.OpFlush:
		return qp.nic.checkFlush(request)
	case op == verbs.OpRegister:
		return qp.pd.CheckRegistration(request.registration())
	case qp.kind == verbs.UD:
		return qp.nic.CheckAddress(request.Dest)
	}
	return nil
}

// CheckOp says whether a kind of QP on this device can post an operation.
func (n *NIC) CheckOp(kind verbs.QPKind, op verbs.Op) error {
	if ops[op].kinds&(1<<kind) == 0 {
		return errs.Invalid("a %v QP can't post %v", kind, op)
	}
	if !Supports(n.Caps, op) {
		return n.Caps.Missing(syscall.EOPNOTSUPP, op.String())
	}
	return nil
}

// Supports says whether a device has an operation at all.
func Supports(c *verbs.Caps, op verbs.Op) bool {
	switch op {
	case verbs.OpCompareSwap, verbs.OpFetchAdd:
		return c.Atomics
	case verbs.OpFlush:
		return c.FlushGlobal || c.FlushPersistent
	case verbs.OpAtomicWrite:
		return c.AtomicWrite
	case verbs.OpBind:
		return c.Windows1 || c.Windows2
	case verbs.OpInvalidate, verbs.OpSendInvalidate:
		return c.FastRegistration || c.Windows2
	case verbs.OpRegister:
		return c.FastRegistration
	}
	return true
}

func (n *NIC) checkFlush(request *WorkRequest) error {
	if !validFlush(request.Placement, request.Selectivity) {
		return errs.Invalid("a FLUSH needs placement type 1, 2 or both and selectivity 0 or 1, not %d and %d", request.Placement, request.Selectivity)
	}
	if request.Selectivity == wire.SelectRange && request.Length > maxWireLength {
		return errs.Invalid("a FLUSH covers at most 2 GiB, not %d bytes: flush the whole region instead", request.Length)
	}
	if missing := flushRights(request.Placement) &^ n.flushRights(); missing != 0 {
		return n.Caps.Missing(syscall.EOPNOTSUPP, fmt.Sprintf("this placement type (%v)", missing))
	}
	return nil
}

func (qp *QP) flushSends() {
	q := &qp.sq
	for ; q.head != q.tail; q.head++ {
		qp.completeSend(q.at(q.head), verbs.Flushed)
	}
	q.next = q.tail
	q.started = q.tail
}
