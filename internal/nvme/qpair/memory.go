// Package qpair runs an NVMe queue pair in this process's memory, from either end: Host submits
// commands, and Controller serves them. It knows nothing of what the commands mean.
//
// Each end rings a doorbell.Bell after its stores: the host those of the two doorbells' addresses,
// and the controller that of the completion ring's address, as its interrupt.
package qpair

import (
	"errors"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/doorbell"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ErrFailed reports that the controller has stopped for good.
var ErrFailed = errors.New("the NVMe drive has failed")

// MaxEntries is the size of the largest ring. A ring holds one entry fewer than its size.
const MaxEntries = 1 << 16

// Memory is a queue pair's rings and doorbells. They start zeroed, and at multiples of 4.
type Memory struct {
	Submissions, Completions []byte
	// The two doorbells have 4 bytes each.
	SubmissionTail []byte
	CompletionHead []byte
}

// Size returns how many bytes Carve needs.
func Size(entries int) int { return entries*(nvme.CommandSize+nvme.CompletionSize) + 8 }

// Carve lays out two rings of this many entries, and then their doorbells, at the start of b.
func Carve(b []byte, entries int) Memory {
	completions := entries * nvme.CommandSize
	bells := Size(entries) - 8
	return Memory{b[:completions], b[completions:bells], b[bells : bells+4], b[bells+4 : bells+8]}
}

// Validate returns an EINVAL error for a bad size or alignment, or parts that overlap.
func (m Memory) Validate() error {
	parts := [...]struct {
		name              string
		memory            []byte
		unit, least, most int
	}{
		{"submission queue", m.Submissions, nvme.CommandSize, 2, MaxEntries},
		{"completion queue", m.Completions, nvme.CompletionSize, 2, MaxEntries},
		{"submission doorbell", m.SubmissionTail, 4, 1, 1},
		{"completion doorbell", m.CompletionHead, 4, 1, 1},
	}
	for i, part := range parts {
		start := dma.Address(part.memory)
		length := len(part.memory)
		switch {
		case part.most == 1 && length != part.unit:
			return errs.Invalid("the NVMe %s has %d bytes, not %d", part.name, length, part.unit)
		case length%part.unit != 0 || length < part.least*part.unit || length > part.most*part.unit:
			return errs.Invalid("the NVMe %s has %d bytes, not %d to %d entries of %d", part.name, length, part.least, part.most, part.unit)
		case start%4 != 0:
			return errs.Invalid("the NVMe %s at %#x isn't aligned to 4 bytes", part.name, start)
		}
		for _, other := range parts[:i] {
			if at := dma.Address(other.memory); start < at+uint64(len(other.memory)) && at < start+uint64(length) {
				return errs.Invalid("the NVMe %s overlaps the %s", part.name, other.name)
			}
		}
	}
	return nil
}

// end is what both ends keep of a queue pair.
type end struct {
	memory                        Memory
	sqEntries, cqEntries          uint32
	submitted, consumed, finished *doorbell.Bell
}

func openEnd(m Memory) (end, error) {
	if err := m.Validate(); err != nil {
		return end{}, err
	}
	return end{
		memory:    m,
		sqEntries: uint32(len(m.Submissions) / nvme.CommandSize),
		cqEntries: uint32(len(m.Completions) / nvme.CompletionSize),
		submitted: doorbell.Open(dma.Address(m.SubmissionTail)),
		consumed:  doorbell.Open(dma.Address(m.CompletionHead)),
		finished:  doorbell.Open(dma.Address(m.Completions)),
	}, nil
}

func (e *end) close() {
	e.submitted.Close()
	e.consumed.Close()
	e.finished.Close()
}

func (e *end) command(index uint32) []byte {
	return e.memory.Submissions[index*nvme.CommandSize:][:nvme.CommandSize]
}

func (e *end) completion(index uint32) []byte {
	return e.memory.Completions[index*nvme.CompletionSize:][:nvme.CompletionSize]
}

// A completion's last word has its ID, status and phase. Storing it publishes the entry.
const (
	lastWord = nvme.CompletionSize - 4
	phaseBit = 1 << 16
)

func load(word []byte) (value uint32, err error) {
	defer dma.Catch(debug.SetPanicOnFault(true), &err)
	return atomic.LoadUint32((*uint32)(unsafe.Pointer(&word[0]))), nil
}

func store(word []byte, value uint32) (err error) {
	defer dma.Catch(debug.SetPanicOnFault(true), &err)
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&word[0])), value)
	return nil
}
