package qpair

import (
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Controller is the end that serves commands. It is safe for concurrent use. A memory fault or a
// doorbell past the end of its queue makes it Fail.
type Controller struct {
	end
	id uint16
	// starved says that a command may be waiting for room in the completion queue.
	starved atomic.Bool

	// mu guards the fields below. No other lock is taken under it once the controller has started.
	mu             sync.Mutex
	sqHead, cqTail uint32
	// outstanding counts the commands fetched and not completed. Each has a completion entry set aside.
	outstanding uint32
	phase       bool
}

// NewController zeroes a queue pair's completions and doorbells, and starts to serve it. The host's
// goroutine calls wake, which must not block, when there may be something to Fetch.
func NewController(m Memory, queueID uint16, wake func()) (*Controller, error) {
	opened, err := openEnd(m)
	if err != nil {
		return nil, err
	}
	c := &Controller{end: opened, id: queueID, phase: true}
	if err := c.start(wake); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *Controller) start(wake func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.submitted.Listen(wake) {
		return errs.New(syscall.EBUSY, "the NVMe submission doorbell already has a drive")
	}
	if !c.consumed.Listen(func() {
		if c.starved.Load() {
			wake()
		}
	}) {
		c.submitted.Unlisten()
		return errs.New(syscall.EBUSY, "the NVMe completion doorbell already has a drive")
	}
	for _, part := range [][]byte{c.memory.Completions, c.memory.SubmissionTail, c.memory.CompletionHead} {
		if err := dma.Copy(part, make([]byte, len(part))); err != nil {
			c.submitted.Unlisten()
			c.consumed.Unlisten()
			return errs.New(syscall.EFAULT, "the NVMe queue pair: %v", err)
		}
	}
	c.submitted.SetBroken(false)
	return nil
}

// Close stops serving. A host that remains sees ErrFailed.
func (c *Controller) Close() {
	c.Fail()
	c.submitted.SetDevice(nil)
	c.submitted.Unlisten()
	c.consumed.Unlisten()
	c.close()
}

// Fail stops fetching and completing, and makes the host see ErrFailed.
func (c *Controller) Fail() { c.submitted.SetBroken(true) }

// Failed reports whether the controller has stopped.
func (c *Controller) Failed() bool { return c.submitted.Broken() }

// Interrupt tells the host to Poll. Never call it from wake, or with a lock that wake takes.
func (c *Controller) Interrupt() { c.finished.Ring() }

// Capacity returns the most commands that can be outstanding.
func (c *Controller) Capacity() int { return int(c.cqEntries - 1) }

// Fetch takes the next command, if there is one and room for its completion.
func (c *Controller) Fetch(command *nvme.Command) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if tail, ok := c.readDoorbell(c.memory.SubmissionTail, c.sqEntries); !ok || tail == c.sqHead {
		return false
	}
	if !c.hasRoom() {
		// Set before the second look, so that a host that frees an entry after it sees the flag.
		c.starved.Store(true)
		if !c.hasRoom() {
			return false
		}
	}
	// A load for each command is cheaper than a store.
	if c.starved.Load() {
		c.starved.Store(false)
	}
	if dma.Copy(nvme.Bytes(command), c.command(c.sqHead)) != nil {
		c.Fail()
		return false
	}
	c.sqHead = (c.sqHead + 1) % c.sqEntries
	c.outstanding++
	return true
}

// hasRoom says whether the completion queue can take one more command's entry.
func (c *Controller) hasRoom() bool {
	head, ok := c.readDoorbell(c.memory.CompletionHead, c.cqEntries)
	return ok && (c.cqTail+c.cqEntries-head)%c.cqEntries+c.outstanding < c.cqEntries-1
}

func (c *Controller) readDoorbell(word []byte, entries uint32) (value uint32, ok bool) {
	if c.Failed() {
		return 0, false
	}
	value, err := load(word)
	if err != nil || value >= entries {
		c.Fail()
		return 0, false
	}
	return value, true
}

// Complete posts the completion of a fetched command.
func (c *Controller) Complete(commandID uint16, status nvme.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Failed() {
		return
	}
	completion := nvme.Completion{SQHead: uint16(c.sqHead), SQID: c.id}
	completion.SetStatus(status)
	completion.SetPhase(c.phase)
	entry := c.completion(c.cqTail)
	if dma.Copy(entry, nvme.Bytes(&completion)[:lastWord]) != nil ||
		store(entry[lastWord:], uint32(completion.StatusPhase)<<16|uint32(commandID)) != nil {
		c.Fail()
		return
	}
	c.outstanding--
	c.cqTail++
	if c.cqTail == c.cqEntries {
		c.cqTail = 0
		c.phase = !c.phase
	}
}
