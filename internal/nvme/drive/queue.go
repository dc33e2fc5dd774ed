package drive

import (
	"sync"
	"time"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
)

const (
	// workers is how many of a queue's reads and writes can wait for storage at once.
	workers = 16

	// A host that rings no bell is polled, and less often the longer it is idle.
	busyPoll, idlePoll = time.Millisecond, 50 * time.Millisecond

	// No process has memory outside these addresses, and Go treats some of them specially.
	lowestAddress, highestAddress = 4096, 1 << 56
)

// Queue is an I/O queue pair that a Drive serves. A command's data pointer is an nvme.AddressSGL
// of this process's memory.
//
// A Read that the page cache can serve completes within the host's ring of the doorbell. Whatever
// might block goes to a worker, which interrupts the host when it is done.
type Queue struct {
	drive *Drive
	// jobs has room for every outstanding command, so sending to it never blocks.
	jobs    chan job
	nudged  chan struct{}
	running sync.WaitGroup

	// mu is held while commands are fetched, and guards closed and command. It is taken before
	// Drive.mu. The ring is safe for concurrent use.
	mu      sync.Mutex
	ring    *qpair.Controller
	closed  bool
	command nvme.Command
}

type job struct {
	command nvme.Command
	// namespace is nil for a Flush of all namespaces.
	namespace *Namespace
	data      []byte
}

// CreateQueue starts to serve a queue pair, and zeroes its completions and doorbells.
func (d *Drive) CreateQueue(id uint16, memory qpair.Memory) (*Queue, error) {
	q := &Queue{drive: d, nudged: make(chan struct{}, 1)}
	q.mu.Lock()
	defer q.mu.Unlock()
	controller, err := qpair.NewController(memory, id, q.rung)
	if err != nil {
		q.closed = true
		return nil, err
	}
	q.ring = controller
	controller.Offer(q)
	q.jobs = make(chan job, controller.Capacity())
	for range min(workers, controller.Capacity()) {
		q.running.Go(q.work)
	}
	q.running.Go(q.watch)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queues[q] = true
	if d.failed.Load() {
		controller.Fail()
	}
	return q, nil
}

// Close completes the commands that the drive has fetched, and then touches the queue's memory and
// their buffers no more. The caller must hold no lock that the host's interrupt takes.
func (q *Queue) Close() {
	q.mu.Lock()
	already := q.closed
	q.closed = true
	q.mu.Unlock()
	if already {
		return
	}
	q.drive.mu.Lock()
	delete(q.drive.queues, q)
	q.drive.mu.Unlock()
	close(q.jobs)
	q.nudge()
	q.running.Wait()
	q.ring.Close()
}

func (q *Queue) nudge() {
	select {
	case q.nudged <- struct{}{}:
	default:
	}
}

// rung runs inside the host's call that rang the doorbell, so it never interrupts the host.
func (q *Queue) rung() { q.fetch() }

// watch serves what no bell announced, and reports a failure, until the queue closes.
func (q *Queue) watch() {
	timer := time.NewTimer(busyPoll)
	defer timer.Stop()
	for interval := busyPoll; ; timer.Reset(interval) {
		select {
		case <-timer.C:
		case <-q.nudged:
		}
		fetched, open := q.fetch()
		if !open {
			return
		}
		failed := q.ring.Failed()
		interval = min(interval+interval/4, idlePoll)
		if fetched || failed {
			interval = busyPoll
			q.ring.Interrupt()
		}
		if failed {
			return
		}
	}
}

// fetch starts the waiting commands, at most one completion queue's worth.
func (q *Queue) fetch() (fetched, open bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false, false
	}
	for range q.ring.Capacity() + 1 {
		if q.drive.stalled.Load() || !q.ring.Fetch(&q.command) {
			break
		}
		fetched = true
		if done, err := q.start(&q.command); done {
			q.ring.Complete(q.command.ID, StatusOf(err))
		}
	}
	return fetched, true
}

// start finishes a command at once, or hands it on.
func (q *Queue) start(command *nvme.Command) (done bool, err error) {
	namespace := q.drive.Namespace(command.NSID)
	var data []byte
	switch {
	case namespace != nil:
		data, err = commandData(namespace, command)
		if err != nil {
			return true, err
		}
		done, err = namespace.TryExecute(command, data)
		if done {
			return true, err
		}
	case command.Opcode != nvme.OpFlush || command.NSID != nvme.AllNamespaces:
		return true, nvme.InvalidNamespace
	}
	q.jobs <- job{*command, namespace, data}
	return false, nil
}

func commandData(namespace *Namespace, command *nvme.Command) ([]byte, error) {
	needed, err := namespace.DataLength(command)
	if err != nil || needed == 0 {
		return nil, err
	}
	address := command.Data.Address
	length := uint64(command.Data.Length())
	switch {
	case command.Flags&nvme.FlagsPointer != nvme.FlagSGL:
		return nil, nvme.InvalidField
	case command.Data.Type != nvme.SGLAddress:
		return nil, nvme.InvalidSGLType
	case address < lowestAddress || address > highestAddress:
		return nil, nvme.DataTransferError
	}
	return dma.At(address, length), nil
}

func (q *Queue) work() {
	for job := range q.jobs {
		var err error
		if job.namespace != nil {
			err = job.namespace.executeCached(&job.command, job.data)
		}
		if err == nil && needsSync(&job.command) {
			q.finishAfterSync(job.command.ID, job.namespace)
		} else {
			q.finish(job.command.ID, err)
		}
	}
}

// finishAfterSync waits apart from the workers, so that a slow sync holds up no other command.
func (q *Queue) finishAfterSync(commandID uint16, namespace *Namespace) {
	flush := q.drive.Flush
	if namespace != nil {
		flush = namespace.Flush
	}
	q.running.Go(func() { q.finish(commandID, flush()) })
}

func (q *Queue) finish(commandID uint16, err error) {
	q.ring.Complete(commandID, StatusOf(err))
	q.ring.Interrupt()
}
