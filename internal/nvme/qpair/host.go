package qpair

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Host is the end that submits commands. Its owner calls it from one goroutine at a time. An error
// from it is ErrFailed or dma.ErrFault.
type Host struct {
	end
	sqHead, sqTail, cqHead uint32
	// phase is the phase bit of the completions not yet seen.
	phase bool
}

// NewHost takes over an idle queue pair, new or left by another Host.
//
// The controller calls interrupt when it has failed, or has completed commands in the background.
// It never does so from within a Host's method, so interrupt may take the owner's lock. A
// controller that rings no bell doesn't call it at all: Poll now and then while commands are out.
func NewHost(m Memory, interrupt func()) (*Host, error) {
	opened, err := openEnd(m)
	if err != nil {
		return nil, err
	}
	h := &Host{end: opened}
	err = h.resume()
	if err == nil && !h.finished.Listen(interrupt) {
		err = errs.New(syscall.EBUSY, "the NVMe completion queue already has a host")
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

// resume reads the positions from the doorbells, and the phase from the last entry consumed.
func (h *Host) resume() (err error) {
	h.sqTail, err = load(h.memory.SubmissionTail)
	if err != nil {
		return err
	}
	h.cqHead, err = load(h.memory.CompletionHead)
	if err != nil {
		return err
	}
	if h.sqTail >= h.sqEntries || h.cqHead >= h.cqEntries {
		return errs.Invalid("the NVMe doorbells hold %d and %d, which are past the ends of their queues", h.sqTail, h.cqHead)
	}
	last, err := load(h.completion((h.cqHead + h.cqEntries - 1) % h.cqEntries)[lastWord:])
	h.sqHead = h.sqTail
	h.phase = (last&phaseBit != 0) != (h.cqHead == 0)
	return err
}

// Close gives the queue pair up. An interrupt that has begun may still arrive.
func (h *Host) Close() {
	h.finished.Unlisten()
	h.close()
}

// Capacity returns how many commands can always be outstanding without Submit refusing one.
func (h *Host) Capacity() int { return int(h.sqEntries - 1) }

// Submit adds a command for the next Ring, and reports false if the queue is full.
func (h *Host) Submit(command *nvme.Command) (bool, error) {
	next := (h.sqTail + 1) % h.sqEntries
	if next == h.sqHead {
		return false, nil
	}
	if err := dma.Copy(h.command(h.sqTail), nvme.Bytes(command)); err != nil {
		return false, err
	}
	h.sqTail = next
	return true, nil
}

// Ring hands the submitted commands over. Some may complete within the call, with no interrupt, so
// Poll afterwards until it finds nothing.
func (h *Host) Ring() error {
	if err := store(h.memory.SubmissionTail, h.sqTail); err != nil {
		return err
	}
	h.submitted.Ring()
	if h.submitted.Broken() {
		return ErrFailed
	}
	return nil
}

// Poll takes the next completion, if there is one.
func (h *Host) Poll() (completion nvme.Completion, found bool, err error) {
	entry := h.completion(h.cqHead)
	last, err := load(entry[lastWord:])
	if err != nil {
		return completion, false, err
	}
	if (last&phaseBit != 0) != h.phase {
		if h.submitted.Broken() {
			err = ErrFailed
		}
		return completion, false, err
	}
	if err := dma.Copy(nvme.Bytes(&completion), entry); err != nil {
		return completion, false, err
	}
	h.sqHead = uint32(completion.SQHead) % h.sqEntries
	h.cqHead++
	if h.cqHead == h.cqEntries {
		h.cqHead = 0
		h.phase = !h.phase
	}
	if err := store(h.memory.CompletionHead, h.cqHead); err != nil {
		return completion, false, err
	}
	h.consumed.Ring()
	return completion, true, nil
}
