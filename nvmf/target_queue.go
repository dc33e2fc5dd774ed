package nvmf

import (
	"context"
	"errors"
	"math/bits"
	"net/netip"
	"sync"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
)

// queue is the target's end of a connection. One goroutine runs it; others may answer its commands.
type queue struct {
	target      *Target
	local, peer netip.Addr
	id          uint16
	entries     int
	// offload owns the SRQ that the queue is on. It is nil if the QP has its own receives.
	offload     *offload
	cq          *rdma.CQ
	qp          *rdma.QP
	receives    *receivePool
	invalidates bool

	ctx         context.Context
	end         context.CancelCauseFunc
	busy        sync.WaitGroup
	unconnected *time.Timer
	// controller is set by CONNECT, under Target.mu.
	controller *controller

	// requests holds at most entries, so that the send queue has room for them all. A host reuses
	// an entry when it has the response, which is before this side has the ACK; its command then
	// waits, in its receive buffer.
	requests []*request
	waiting  []rdma.Completion

	// mu guards the fields below, and is held to change entries. It is taken after Target.mu.
	mu        sync.Mutex
	spare     []*request
	head      int
	offloaded bool
	outbox    []rdma.Request
	answered  []*request
}

// request is a command that software serves.
type request struct {
	nvme.Command
	id       uint64
	fetching bool
	data     []byte
	buffer   *[]byte
	response nvme.Completion
}

var errOverrun = errors.New("the host sent more commands than its queue holds")

// run returns why the queue has ended.
func (q *queue) run() error {
	var done [64]rdma.Completion
	for q.ctx.Err() == nil {
		count, err := q.cq.WaitBatch(q.ctx, done[:])
		for _, c := range done[:count] {
			if c.ID < firstRequestID {
				q.waiting = append(q.waiting, c)
			} else if c.Status == rdma.Success {
				q.completed(q.requests[c.ID-firstRequestID])
			}
			if c.Status != rdma.Success && err == nil {
				err = q.failure(c)
			}
		}
		if err == nil {
			err = q.takeWaiting()
		}
		if err != nil {
			q.end(err)
		}
		q.flush()
	}
	for _, c := range q.waiting {
		_ = q.receives.post(c.ID) // An SRQ needs its receives back.
	}
	return context.Cause(q.ctx)
}

func (q *queue) failure(c rdma.Completion) error {
	if cause := q.qp.Err(); cause != nil {
		return cause
	}
	return c.Status
}

func (q *queue) takeWaiting() (err error) {
	taken := 0
	for ; taken < len(q.waiting) && err == nil; taken++ {
		r := q.newRequest()
		if r == nil {
			break
		}
		c := q.waiting[taken]
		status := r.parse(q.receives.at(c.ID)[:min(c.Length, capsuleSize)], c.Op)
		err = q.receives.post(c.ID)
		if status == nvme.Success {
			q.start(r)
		} else {
			q.answer(r, status, 0)
		}
	}
	q.waiting = q.waiting[:copy(q.waiting, q.waiting[taken:])]
	if len(q.waiting) > q.entries {
		return errOverrun
	}
	return err
}

func (q *queue) newRequest() (r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch last := len(q.spare) - 1; {
	case last >= 0:
		r = q.spare[last]
		q.spare = q.spare[:last]
	case len(q.requests) < q.entries:
		r = &request{id: firstRequestID + uint64(len(q.requests))}
		q.requests = append(q.requests, r)
	default:
		return nil
	}
	q.head = (q.head + 1) % q.entries
	return r
}

func (q *queue) release(r *request) {
	if r.buffer != nil {
		buffers[sizeClass(len(r.data))].Put(r.buffer)
	}
	*r = request{id: r.id}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.spare = append(q.spare, r)
}

// buffers holds data buffers of 4 KiB times each power of two.
var buffers [transferShift + 1]sync.Pool

func sizeClass(length int) int { return bits.Len(uint(length-1) / 4096) }

// parse takes the command and its data from a capsule, and gives it a buffer.
func (r *request) parse(capsule []byte, op rdma.Op) nvme.Status {
	if op != rdma.OpReceive {
		return nvme.InvalidField
	}
	// A short capsule is still answered under its ID, if it has one.
	if copy(nvme.Bytes(&r.Command), capsule) < nvme.CommandSize {
		r.Data = nvme.SGL{}
		return nvme.InvalidField
	}
	if status := r.CheckData(len(capsule)-nvme.CommandSize, maxTransfer); status != nvme.Success {
		return status
	}
	length := int(r.Data.Length())
	if length == 0 {
		return nvme.Success
	}
	r.buffer, _ = buffers[sizeClass(length)].Get().(*[]byte)
	if r.buffer == nil {
		r.buffer = new(make([]byte, 4096<<sizeClass(length)))
	}
	r.data = (*r.buffer)[:length]
	if !r.Data.Keyed() {
		copy(r.data, capsule[nvme.CommandSize+r.Data.Address:])
	}
	return nvme.Success
}

func (r *request) remote() rdma.Remote {
	return rdma.Remote{Address: r.Data.Address, Length: uint64(len(r.data)), Key: r.Data.Key()}
}

func (q *queue) start(r *request) {
	r.fetching = r.ToController() && r.Data.Keyed() && len(r.data) > 0
	if !r.fetching {
		q.execute(r)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.outbox = append(q.outbox, rdma.Read(q.target.memory.Buffer(r.data), r.remote()).Signaled(r.id))
}

func (q *queue) completed(r *request) {
	q.mu.Lock() // Taking the lock orders this after whichever goroutine answered the command.
	fetched := r.fetching
	q.mu.Unlock()
	r.fetching = false
	if fetched {
		q.execute(r)
	} else {
		q.release(r)
	}
}

// answer queues a command's response for the next flush. No error would go away on a retry, but
// for a busy controller.
func (q *queue) answer(r *request, status nvme.Status, result uint64) {
	if status != nvme.Success && status != nvme.ConnectControllerBusy && status != nvme.AbortRequested {
		status |= nvme.DoNotRetry
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	r.response = nvme.Completion{Result: result, SQID: q.id, ID: r.ID}
	r.response.SetStatus(status)
	q.answered = append(q.answered, r)
}

// flush posts what has been queued, in one call.
func (q *queue) flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	memory := q.target.memory
	head := uint16(q.head)
	if q.offloaded && len(q.answered) > 0 {
		head = q.qp.OffloadHead()
	}
	for _, r := range q.answered {
		if r.response.Status() == nvme.Success && r.ToHost() && len(r.data) > 0 {
			q.outbox = append(q.outbox, rdma.Write(memory.Buffer(r.data), r.remote()))
		}
		r.response.SQHead = head
		send := rdma.Send(memory.Buffer(nvme.Bytes(&r.response))).Signaled(r.id)
		if r.Data.Type == nvme.SGLKeyedInvalidate && q.invalidates {
			send = send.WithInvalidate(r.Data.Key())
		}
		q.outbox = append(q.outbox, send)
	}
	if len(q.outbox) > 0 && q.ctx.Err() == nil {
		if err := q.qp.Post(q.outbox...); err != nil {
			q.end(err)
		}
	}
	q.outbox = q.outbox[:0]
	q.answered = q.answered[:0]
}
