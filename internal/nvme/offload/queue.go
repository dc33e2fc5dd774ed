package offload

import (
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// queue is an offloaded QP: its transport.Offload.
type queue struct {
	subsystem *Subsystem
	qp        *transport.QP
	id        uint16
	entries   uint32
	// invalidates says that the device can send with invalidate.
	invalidates bool

	// The submission queue's head moves with each message, whoever takes it.
	head, counted uint32
	commands      int
	arriving      *command
	stopped       bool
}

// Enable offloads a QP, which carries the I/O queue with this ID and number of entries.
func Enable(qp *transport.QP, id uint16, entries int) error {
	s, err := Of(qp.SRQ())
	switch {
	case err != nil:
		return errs.Invalid("only a QP on an NVMe-oF SRQ can be offloaded")
	case qp.PD() != s.domain:
		return errs.Invalid("the QP and its SRQ must be in one protection domain")
	case id == 0:
		return errs.Invalid("the admin queue can't be offloaded")
	case entries < 2 || entries > s.config.QueueEntries:
		return errs.Invalid("the queue has %d entries; on this SRQ it must have 2 to %d", entries, s.config.QueueEntries)
	}
	q := &queue{
		subsystem: s, qp: qp, id: id, entries: uint32(entries),
		invalidates: s.nic.CheckOp(verbs.RC, verbs.OpSendInvalidate) == nil,
	}
	return qp.SetOffload(q, !s.caps.NonOffload)
}

// Head returns the submission queue head of an offloaded QP, and else 0.
func Head(qp *transport.QP) uint16 {
	if q, offloaded := qp.Offload().(*queue); offloaded {
		return q.currentHead()
	}
	return 0
}

func (q *queue) currentHead() uint16 {
	messages := q.qp.Messages()
	q.head = (q.head + (messages-q.counted)%q.entries) % q.entries
	q.counted = messages
	return uint16(q.head)
}

func (q *queue) Begin(head []byte, more bool) ([]byte, error) {
	s := q.subsystem
	if q.arriving != nil {
		s.release(q.arriving)
		q.arriving = nil
	}
	capsule, whole := nvme.Decode[nvme.Command](head)
	switch {
	case !whole || !s.config.Ops.has(capsule.Opcode), s.caps.NonOffload && s.namespaces[capsule.NSID].controller == nil:
		return nil, transport.ErrNotOffloaded
	// A host reuses an entry when it has the response, which is before this side has the ACK.
	case q.commands >= 2*int(q.entries), more && len(s.freeSlots) == 0:
		return nil, transport.ErrOffloadBusy
	}
	c := s.newCommand(q)
	c.Command = capsule
	q.arriving = c
	if !more {
		return nil, nil
	}
	s.takeSlot(c)
	return s.staging[c.slot:][:s.config.CapsuleSize-nvme.CommandSize], nil
}

func (q *queue) End(placed int) {
	c, s := q.arriving, q.subsystem
	q.arriving = nil
	c.inCapsule = max(placed-s.config.DataOffset, 0)
	s.ready.push(c)
	s.schedule()
}

func (q *queue) Completed(id uint64) {
	s := q.subsystem
	c := s.commands[id]
	if c.stage == responding {
		s.release(c)
		return
	}
	c.stage = fetched
	s.ready.push(c)
	s.schedule()
}

// Lent holds the response back unless the data that went before it was sound. The connection then
// fails, and the host's next try of the Read gets the drive's error.
func (q *queue) Lent(request *transport.WorkRequest) ([]byte, error) {
	c := q.subsystem.commands[request.ID]
	if request.Op == verbs.OpWrite {
		return c.loan.Data, nil
	}
	return nvme.Bytes(&c.response), c.loan.From.Verify()
}

// Stopped frees the commands that were waiting for the QP. The others go at their next step.
func (q *queue) Stopped() {
	if q.stopped {
		return
	}
	s := q.subsystem
	q.stopped = true
	for _, c := range s.commands {
		if c.queue == q && (c == q.arriving || c.stage == fetching || c.stage == responding) {
			s.release(c)
		}
	}
	q.arriving = nil
	s.schedule()
}
