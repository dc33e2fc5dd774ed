package offload

import (
	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// command is a host's command, from its capsule to the ACK of its response.
type command struct {
	nvme.Command
	// index is the command's place in Subsystem.commands, and the ID of its work requests.
	index uint64
	// queue is nil while the command is spare.
	queue     *queue
	stage     stage
	inCapsule int
	// slot is an offset in the staging buffer, or noSlot.
	slot   int
	backID uint32
	next   *command
	// loan is a Read's data, if that is not in its slot. response then waits here to be sent.
	loan     qpair.Loan
	response nvme.Completion
}

type stage uint8

const (
	arrived    stage = iota
	fetching         // an RDMA READ is bringing its data
	fetched          // on its way through the drive
	responding       // its data and response are on the send queue
)

const noSlot = -1

// fifo is a list of commands. A command is in at most one.
type fifo struct{ first, last *command }

func (f *fifo) push(c *command) {
	if f.first == nil {
		f.first = c
	} else {
		f.last.next = c
	}
	f.last = c
}

func (f *fifo) pop() *command {
	c := f.first
	f.first = c.next
	c.next = nil
	return c
}

func (s *Subsystem) newCommand(q *queue) *command {
	if s.spare.first == nil {
		s.commands = append(s.commands, &command{index: uint64(len(s.commands))})
		s.spare.push(s.commands[len(s.commands)-1])
	}
	c := s.spare.pop()
	c.queue = q
	c.stage = arrived
	c.slot = noSlot
	q.commands++
	return c
}

func (s *Subsystem) release(c *command) {
	s.freeSlot(c.slot)
	if c.loan.From != nil {
		c.loan.From.Release()
		c.loan = qpair.Loan{}
	}
	c.queue.commands--
	c.queue = nil
	s.spare.push(c)
}

func (s *Subsystem) takeSlot(c *command) {
	last := len(s.freeSlots) - 1
	c.slot = s.freeSlots[last]
	s.freeSlots = s.freeSlots[:last]
}

func (s *Subsystem) freeSlot(slot int) {
	if slot == noSlot {
		return
	}
	s.freeSlots = append(s.freeSlots, slot)
	if s.starved.first != nil {
		s.schedule()
	}
}

// dataOffset returns where in the staging buffer a checked command's data is.
func (s *Subsystem) dataOffset(c *command) int {
	if c.Data.Keyed() {
		return c.slot
	}
	return c.slot + s.config.DataOffset + int(c.Data.Address)
}

func (s *Subsystem) advance(c *command) {
	if c.stage == fetched || c.queue.stopped {
		s.submit(c)
		return
	}
	switch status := s.check(c); {
	case status != nvme.Success:
		s.respond(c, status|nvme.DoNotRetry)
	case c.Opcode == nvme.OpFlush || !c.Data.Keyed():
		s.submit(c)
	case c.slot == noSlot && (len(s.freeSlots) == 0 || s.starved.first != nil):
		s.starved.push(c)
	default:
		s.fetch(c)
	}
}

// check refuses what the device can see to be wrong. The range and the rest are the drive's.
func (s *Subsystem) check(c *command) nvme.Status {
	if status := c.CheckData(c.inCapsule, s.config.MaxTransfer); status != nvme.Success {
		return status
	}
	mapped := s.namespaces[c.NSID]
	if mapped.controller == nil {
		return nvme.InvalidNamespace
	}
	io := c.IO()
	length := int(c.Data.Length())
	if c.Opcode == nvme.OpFlush {
		io.Blocks = 0
	}
	// With PRACT, the tags may stay in the drive.
	blocks := int(io.Blocks)
	size := mapped.extendedBlockSize
	if length != blocks*size && (io.Control&nvme.PRACT == 0 || length != blocks*(size-t10dif.TagSize)) {
		return nvme.InvalidSGLLength
	}
	return nvme.Success
}

// fetch gives a command a slot, and brings a Write's data into it.
func (s *Subsystem) fetch(c *command) {
	if c.queue.stopped {
		s.release(c)
		return
	}
	if c.slot == noSlot {
		s.takeSlot(c)
	}
	if c.Opcode == nvme.OpWrite {
		c.stage = fetching
		s.move(c, verbs.OpRead, verbs.Signaled)
	} else {
		s.submit(c)
	}
}

func (s *Subsystem) move(c *command, op verbs.Op, flags verbs.Flags) {
	request := &transport.WorkRequest{ID: c.index, Op: op, Flags: flags, Address: c.Data.Address, Key: wire.Key(c.Data.Key())}
	if c.loan.From != nil {
		c.queue.qp.PostLent(request, len(c.loan.Data))
		return
	}
	staging := s.config.Staging
	c.queue.qp.PostForOffload(request, transport.SGE{Address: staging.Address + uint64(c.slot), Length: c.Data.Length(), Key: staging.Key}, nil)
}

func (s *Subsystem) submit(c *command) {
	// The namespace may have gone while the data came.
	if mapped := s.namespaces[c.NSID]; mapped.controller == nil || c.queue.stopped {
		s.respond(c, nvme.InvalidNamespace|nvme.DoNotRetry)
	} else {
		c.stage = fetched
		c.backID = mapped.backID
		mapped.controller.backlog.push(c)
	}
}

var counters = [...]stats.Counter{nvme.OpFlush: stats.OffloadedFlushes, nvme.OpWrite: stats.OffloadedWrites, nvme.OpRead: stats.OffloadedReads}

// respond sends a Read's data and the response, if the host is still there.
func (s *Subsystem) respond(c *command, status nvme.Status) {
	q := c.queue
	if q.stopped {
		s.release(c)
		return
	}
	if status == nvme.Success {
		s.nic.Counters.Inc(counters[c.Opcode])
	}
	if status == nvme.Success && c.Opcode == nvme.OpRead {
		s.move(c, verbs.OpWrite, 0)
	} else {
		s.freeSlot(c.slot)
		c.slot = noSlot
	}
	request := transport.WorkRequest{ID: c.index, Op: verbs.OpSend, Flags: verbs.Signaled}
	if c.Data.Type == nvme.SGLKeyedInvalidate && q.invalidates {
		request.Op = verbs.OpSendInvalidate
		request.Immediate = c.Data.Key()
	}
	c.response = nvme.Completion{SQHead: q.currentHead(), SQID: q.id, ID: c.ID}
	c.response.SetStatus(status)
	c.stage = responding
	if c.loan.From != nil {
		q.qp.PostLent(&request, nvme.CompletionSize)
	} else {
		q.qp.PostForOffload(&request, transport.SGE{}, nvme.Bytes(&c.response))
	}
}
