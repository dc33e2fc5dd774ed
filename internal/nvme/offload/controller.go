package offload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ControllerConfig is a drive's I/O queue pair, in registered memory.
type ControllerConfig struct {
	Submissions, Completions       transport.SGE
	SubmissionTail, CompletionHead transport.SGE
	Timeout                        time.Duration
}

const (
	defaultTimeout = 30 * time.Second
	// A drive that raises no interrupts is polled, and less often the longer it takes.
	busyPoll, idlePoll = 20 * time.Microsecond, 10 * time.Millisecond
	// readBudget is how much a controller starts to read in one step of the device. What the drive
	// returns at once is then sent while it is in the cache, and the host works meanwhile.
	readBudget = 128 << 10
)

// Controller is a drive that a Subsystem submits commands to.
type Controller struct {
	// Owner is whatever the caller wants to find in the controller's events.
	Owner any

	subsystem *Subsystem
	ring      *qpair.Host
	unpins    []func()
	timeout   time.Duration
	mapped    int
	removed   bool
	// cause says why the controller has failed, if it has.
	cause error

	backlog    fifo
	translated nvme.Command
	// budget is what is left of readBudget in this step.
	budget int
	// submitted is indexed by the command ID that the drive sees.
	submitted  []submission
	freeIDs    []uint16
	lastActive time.Duration
	// No command times out before nextExpiry.
	nextExpiry time.Duration
	interrupts bool
	// abandoned slots are those that the drive held when it failed, and may still write to.
	abandoned []int
}

type submission struct {
	command *command
	at      time.Duration
}

var errRemoved = errs.New(syscall.ENOENT, "the NVMe controller has been removed")

// Attach takes over a drive's idle queue pair.
func (s *Subsystem) Attach(config ControllerConfig) (*Controller, error) {
	switch {
	case config.Timeout < 0:
		return nil, errs.Invalid("the command timeout is negative")
	case len(s.controllers) == s.caps.MaxControllers:
		return nil, s.nic.Caps.Exhausted("NVMe controllers on an SRQ", s.caps.MaxControllers)
	}
	c := &Controller{subsystem: s, timeout: cmp.Or(config.Timeout, defaultTimeout)}
	if err := c.open(config); err != nil {
		c.unpin()
		return nil, err
	}
	c.submitted = make([]submission, c.ring.Capacity())
	for id := range slices.Backward(c.submitted) {
		c.freeIDs = append(c.freeIDs, uint16(id))
	}
	s.controllers = append(s.controllers, c)
	return c, nil
}

func (c *Controller) open(config ControllerConfig) (err error) {
	var m qpair.Memory
	for _, part := range []struct {
		name   string
		buffer transport.SGE
		memory *[]byte
	}{
		{"submission queue", config.Submissions, &m.Submissions}, {"completion queue", config.Completions, &m.Completions},
		{"submission doorbell", config.SubmissionTail, &m.SubmissionTail}, {"completion doorbell", config.CompletionHead, &m.CompletionHead},
	} {
		memory, unpin, err := c.subsystem.pin("NVMe "+part.name, part.buffer)
		if err != nil {
			return err
		}
		*part.memory = memory
		c.unpins = append(c.unpins, unpin)
		staging := c.subsystem.staging
		if at, from := dma.Address(memory), dma.Address(staging); at < from+uint64(len(staging)) && from < at+uint64(len(memory)) {
			return errs.Invalid("the NVMe %s lies in the staging buffer", part.name)
		}
	}
	c.ring, err = qpair.NewHost(m, c.interrupt)
	return err
}

func (c *Controller) unpin() {
	for _, unpin := range c.unpins {
		unpin()
	}
}

// Err says why the controller has failed, or is nil.
func (c *Controller) Err() error { return c.cause }

// Remove gives the queue pair back. The drive of a failed controller must have been stopped, since
// the staging memory of its commands is used again.
func (c *Controller) Remove() error {
	s := c.subsystem
	switch {
	case c.removed:
		return errRemoved
	case c.mapped > 0:
		return errs.New(syscall.EBUSY, "the NVMe controller still has namespaces (%d mapped)", c.mapped)
	case c.outstanding() > 0 && !s.shard.Closed():
		return errs.New(syscall.EBUSY, "the NVMe controller's drive has yet to complete %d commands", c.outstanding())
	}
	c.removed = true
	c.failBacklog()
	for _, slot := range c.abandoned {
		s.freeSlot(slot)
	}
	c.ring.Close()
	c.unpin()
	s.controllers = slices.DeleteFunc(s.controllers, func(other *Controller) bool { return other == c })
	return nil
}

// Abandon removes the controller whatever its state, for an owner that is going away.
func (c *Controller) Abandon() {
	maps.DeleteFunc(c.subsystem.namespaces, func(_ uint32, mapped namespace) bool { return mapped.controller == c })
	c.mapped = 0
	c.failSubmitted()
	c.abandoned = nil // The drive may still be running, so its slots are never used again.
	_ = c.Remove()    // Remove fails only if the controller has been removed already.
}

func (c *Controller) outstanding() int { return len(c.submitted) - len(c.freeIDs) }

// interrupt runs on the drive's goroutine.
func (c *Controller) interrupt() {
	shard := c.subsystem.shard
	shard.Lock()
	defer shard.Unlock()
	if !c.removed && !shard.Closed() {
		c.interrupts = true
		c.subsystem.schedule()
	}
}

// drive submits what waits and answers what is done, and reports whether anything was.
func (c *Controller) drive() (completed bool) {
	if c.cause != nil {
		return c.failBacklog()
	}
	err := c.submitBacklog()
	if err == nil {
		completed, err = c.reap()
	}
	switch {
	case err != nil:
		c.fail(verbs.EventNVMePCIError, errs.New(syscall.EIO, "%v", err))
	case c.expired():
		c.fail(verbs.EventNVMeTimeout, errs.New(syscall.ETIMEDOUT, "the NVMe drive left a command unanswered for %v", c.timeout))
	}
	return completed || c.cause != nil
}

func (c *Controller) submitBacklog() error {
	s, added := c.subsystem, false
	for c.backlog.first != nil && len(c.freeIDs) > 0 && c.budget > 0 {
		next := c.backlog.first
		if next.queue.stopped {
			s.release(c.backlog.pop())
			continue
		}
		last := len(c.freeIDs) - 1
		entry := c.translate(next, c.freeIDs[last])
		next.loan = c.ring.Borrow(entry)
		if next.loan.From != nil {
			s.respond(c.backlog.pop(), nvme.Success)
			continue
		}
		if fits, err := c.ring.Submit(entry); err != nil {
			return err
		} else if !fits {
			break
		}
		c.lastActive = s.shard.Now()
		added = true
		if entry.Opcode == nvme.OpRead {
			c.budget -= int(entry.Data.Length())
		}
		c.submitted[entry.ID] = submission{c.backlog.pop(), c.lastActive}
		c.freeIDs = c.freeIDs[:last]
	}
	if !added {
		return nil
	}
	return c.ring.Ring()
}

// translate returns a host's command as the drive is to see it. It is valid until the next call.
func (c *Controller) translate(from *command, id uint16) *nvme.Command {
	s, entry := c.subsystem, &c.translated
	*entry = from.Command
	entry.ID = id
	entry.NSID = from.backID
	entry.Metadata = 0
	entry.Data = nvme.SGL{}
	if length := from.Data.Length(); length > 0 {
		entry.Data = nvme.AddressSGL(dma.Address(s.staging[s.dataOffset(from):]), length)
	}
	return entry
}

func (c *Controller) reap() (completed bool, err error) {
	for {
		done, found, err := c.ring.Poll()
		if !found {
			return completed, err
		}
		if int(done.ID) >= len(c.submitted) || c.submitted[done.ID].command == nil {
			return completed, fmt.Errorf("the NVMe drive completed command %d, which it was not given", done.ID)
		}
		completed = true
		c.lastActive = c.subsystem.shard.Now()
		status := done.Status()
		if status != nvme.Success && !done.Retryable() {
			status |= nvme.DoNotRetry
		}
		c.subsystem.respond(c.take(done.ID), status)
	}
}

func (c *Controller) take(id uint16) *command {
	taken := c.submitted[id].command
	c.submitted[id] = submission{}
	c.freeIDs = append(c.freeIDs, id)
	return taken
}

func (c *Controller) expired() bool {
	now := c.subsystem.shard.Now()
	if c.outstanding() == 0 || now < c.nextExpiry {
		return false
	}
	oldest := now
	for _, each := range c.submitted {
		if each.command != nil {
			oldest = min(oldest, each.at)
		}
	}
	c.nextExpiry = oldest + min(c.timeout, now+time.Hour) // A huge timeout must not overflow.
	return now-oldest >= c.timeout
}

// nextPoll returns when to drive the controller again, or 0 if it has no commands.
func (c *Controller) nextPoll() time.Duration {
	now := c.subsystem.shard.Now()
	wait := idlePoll
	switch {
	case c.backlog.first != nil && c.budget <= 0:
		wait = 0
	case c.outstanding() == 0:
		return 0
	case !c.interrupts:
		wait = min(max((now-c.lastActive)/2, busyPoll), idlePoll)
	}
	return now + wait
}

// fail ends the controller's commands with an error that lets hosts try again.
func (c *Controller) fail(event verbs.EventType, cause error) {
	s := c.subsystem
	c.cause = cause
	c.failSubmitted()
	if s.nic.Explain != nil {
		s.nic.Explain(cause)
	}
	s.nic.Host.Event(transport.Event{Type: event, SRQ: s.srq, Controller: c.Owner})
}

func (c *Controller) failSubmitted() {
	for id, each := range c.submitted {
		if each.command != nil {
			c.abandoned = append(c.abandoned, each.command.slot)
			each.command.slot = noSlot
			c.subsystem.respond(c.take(uint16(id)), nvme.InternalError)
		}
	}
}

func (c *Controller) failBacklog() (failedAny bool) {
	failedAny = c.backlog.first != nil
	for c.backlog.first != nil {
		c.subsystem.respond(c.backlog.pop(), nvme.InternalError)
	}
	return failedAny
}
