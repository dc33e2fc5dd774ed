package nvmf

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
)

// hostQueue is the host's end of a connection. One goroutine at a time uses it, and polls it
// itself; any may disconnect it.
type hostQueue struct {
	conn *rdma.Conn
	pd   *rdma.PD
	cq   *rdma.CQ
	qp   *rdma.QP
	// region holds the commands and the responses.
	region   *rdma.Region
	receives receivePool
	// inCapsule is the most data that may follow a command.
	inCapsule int

	// slots is indexed by command ID.
	slots    []slot
	spare    []uint16
	outbox   []rdma.Request
	finished []uint16
	done     [64]rdma.Completion
	// pulse is odd while commands are outstanding, and changes as they finish. The keep-alive
	// goroutine reads it to notice a target that has stalled.
	pulse atomic.Uint64
}

// slot is a command under way.
type slot struct {
	capsule []byte
	// The command is finished, and its memory free, when both the response and the SEND's ACK have come.
	sending, unanswered bool
	response            nvme.Completion
	// tag is whatever the submitter wants back with the response.
	tag int

	// The data's registration is kept for the next command, which often has the same buffer.
	region *rdma.Region
	data   [1]rdma.Buffer
}

func dialQueue(ctx context.Context, device *rdma.Device, address string, id, controller uint16, entries int) (*hostQueue, error) {
	q := &hostQueue{slots: make([]slot, entries-1)}
	err := q.open(device)
	if err == nil {
		asked := nvme.CMRequest{QueueID: id, ReceiveEntries: uint16(entries), SendEntries0: uint16(entries - 1), ControllerID: controller}
		// Only the target moves data, so the host asks for no READs of its own.
		q.conn, err = device.Dial(ctx, address, rdma.ConnOptions{
			QP: q.qp, PrivateData: nvme.Bytes(&asked), ResponderOnly: true, Tuning: rdma.Tuning{MaxReadsAndAtomics: entries},
		})
	}
	if err == nil {
		return q, nil
	}
	q.free()
	if rejected, ok := errors.AsType[*rdma.RejectedError](err); ok {
		if reason, _ := nvme.Decode[nvme.CMReject](rejected.PrivateData); reason.Status != 0 {
			err = fmt.Errorf("%w: %w", err, reason.Status)
		}
	}
	return nil, err
}

func (q *hostQueue) open(device *rdma.Device) (err error) {
	depth := len(q.slots)
	q.pd, err = device.NewPD()
	if err != nil {
		return err
	}
	q.cq, err = device.NewCQ(2 * depth)
	if err != nil {
		return err
	}
	sizes := rdma.QueueSizes{SendDepth: depth, ReceiveDepth: depth, SGEs: min(2, device.Capabilities().MaxSGEs)}
	q.qp, err = q.pd.NewQP(rdma.QPOptions{SendCQ: q.cq, ReceiveCQ: q.cq, QueueSizes: sizes})
	if err != nil {
		return err
	}
	memory := make([]byte, depth*(nvme.CommandSize+nvme.CompletionSize))
	q.region, err = q.pd.Register(memory, rdma.LocalWrite)
	if err != nil {
		return err
	}
	for id := depth - 1; id >= 0; id-- {
		q.slots[id].capsule = memory[id*nvme.CommandSize:][:nvme.CommandSize]
		q.spare = append(q.spare, uint16(id))
	}
	q.receives = receivePool{qp: q.qp, region: q.region, memory: memory[depth*nvme.CommandSize:], size: nvme.CompletionSize}
	return q.receives.postAll()
}

// disconnect makes the queue's user get an error. The target can then touch no memory through it.
func (q *hostQueue) disconnect() { _ = q.conn.Close() }

// free can't fail, since nothing else uses what the queue made.
func (q *hostQueue) free() {
	if q.conn != nil {
		q.disconnect()
	}
	if q.qp != nil {
		_ = q.qp.Close()
	}
	if q.cq != nil {
		_ = q.cq.Close()
	}
	q.rest()
	if q.region != nil {
		_ = q.region.Close()
	}
	if q.pd != nil {
		_ = q.pd.Close()
	}
}

// rest marks the queue idle, and deregisters the caller's memory.
func (q *hostQueue) rest() {
	q.pulse.Store(q.pulse.Load() &^ 1)
	for i := range q.slots {
		q.slots[i].deregister()
	}
}

func (s *slot) deregister() {
	if s.region != nil {
		_ = s.region.Close() // No request uses the region any more, so this can't fail.
		s.region = nil
	}
}

func (s *slot) register(pd *rdma.PD, data []byte, access rdma.Access) (err error) {
	if r := s.region; r != nil && r.All().Address == dma.Address(data) && r.All().Length == len(data) && r.Access() == access {
		return nil
	}
	s.deregister()
	s.region, err = pd.Register(data, access)
	return err
}

func (q *hostQueue) outstanding() int { return len(q.slots) - len(q.spare) }

// submit queues a command for the next wait. The queue must have room.
func (q *hostQueue) submit(command nvme.Command, data []byte, tag int) error {
	last := len(q.spare) - 1
	s := &q.slots[q.spare[last]]
	command.ID = q.spare[last]
	command.Data = nvme.KeyedSGL(0, 0, 0, false)
	send := rdma.Send(q.region.Buffer(s.capsule)).Signaled(firstRequestID + uint64(command.ID))
	if len(data) > 0 {
		access := rdma.LocalWrite | rdma.RemoteWrite
		inCapsule := command.ToController() && len(data) <= q.inCapsule
		if command.ToController() {
			access = rdma.RemoteRead
		}
		if err := s.register(q.pd, data, access); err != nil {
			return err
		}
		s.data[0] = s.region.All()
		if inCapsule {
			command.Data = nvme.InCapsuleSGL(0, uint32(len(data)))
			send = send.And(s.data[:]...)
		} else {
			command.Data = nvme.KeyedSGL(s.data[0].Address, uint32(len(data)), s.data[0].Key, false)
		}
	}
	copy(s.capsule, nvme.Bytes(&command))
	s.sending = true
	s.unanswered = true
	s.tag = tag
	q.spare = q.spare[:last]
	q.outbox = append(q.outbox, send)
	return nil
}

// wait sends what was submitted, and returns when a command has finished. Take those with next.
// After an error the queue is of no more use.
func (q *hostQueue) wait(ctx context.Context) (err error) {
	q.pulse.Store(q.pulse.Load() | 1 + 2)
	if len(q.outbox) > 0 {
		err = q.qp.Post(q.outbox...)
		q.outbox = q.outbox[:0]
	}
	for count := 0; err == nil && len(q.finished) == 0; {
		count, err = q.cq.WaitBatch(ctx, q.done[:])
		for i := 0; i < count && err == nil; i++ {
			err = q.take(&q.done[i])
		}
	}
	return err
}

func (q *hostQueue) take(c *rdma.Completion) error {
	if c.Status != rdma.Success {
		if cause := q.conn.Err(); cause != nil {
			return cause
		}
		return c.Status
	}
	id := uint16(c.ID)
	if c.ID >= firstRequestID {
		q.slots[id].sending = false
	} else {
		response, whole := nvme.Decode[nvme.Completion](q.receives.at(c.ID)[:min(c.Length, nvme.CompletionSize)])
		id = response.ID
		if !whole || c.Op != rdma.OpReceive || int(id) >= len(q.slots) || !q.slots[id].unanswered {
			return fmt.Errorf("the target sent %d bytes that answer no command", c.Length)
		}
		q.slots[id].unanswered = false
		q.slots[id].response = response
		if err := q.receives.post(c.ID); err != nil {
			return err
		}
	}
	if s := &q.slots[id]; !s.sending && !s.unanswered {
		q.finished = append(q.finished, id)
	}
	return nil
}

// next returns a finished command, or nil. Its slot is the one that submit uses next.
func (q *hostQueue) next() *slot {
	last := len(q.finished) - 1
	if last < 0 {
		return nil
	}
	id := q.finished[last]
	q.finished = q.finished[:last]
	q.spare = append(q.spare, id)
	return &q.slots[id]
}

// call runs one command on an idle queue. An error that is no Status ends the queue.
func (q *hostQueue) call(ctx context.Context, command nvme.Command, data []byte) (result uint64, err error) {
	defer q.rest()
	err = q.conn.Err()
	if err == nil {
		err = q.submit(command, data, 0)
	}
	if err == nil {
		err = q.wait(ctx)
	}
	if err != nil {
		q.disconnect()
		return 0, err
	}
	response := &q.next().response
	return response.Result, errorOf(response)
}
