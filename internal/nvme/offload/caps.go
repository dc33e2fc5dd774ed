// Package offload is the device's side of NVMe-oF target offload. It takes Read, Write and Flush
// capsules from a QP, moves their data through a staging buffer, drives the queues of NVMe
// controllers in registered memory, and sends the responses.
//
// It knows nothing of admin commands, of CONNECT, or of what is behind a controller's queues.
// Everything in it is guarded by the lock of the shard that it runs on.
package offload

import (
	"errors"
	"syscall"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Ops is a set of NVMe commands.
type Ops uint32

// The commands that can be offloaded, each at the bit of its opcode.
const (
	Flush Ops = 1 << nvme.OpFlush
	Write Ops = 1 << nvme.OpWrite
	Read  Ops = 1 << nvme.OpRead
)

func (o Ops) has(opcode nvme.Opcode) bool { return o>>opcode&1 != 0 }

// Caps is what a device can offload.
type Caps CapsOf[Ops]

// CapsOf is Caps with any type for the set of commands, so that package rdma can convert it to its
// public twin. Sizes are in bytes.
type CapsOf[O ~uint32] struct {
	Ops                                        O
	NonOffload                                 bool
	MaxControllers, MaxNamespaces              int
	MinStaging, MaxStaging                     int
	MaxTransfer, MaxQueueEntries               int
	MinCapsuleSize, MaxCapsuleSize             int
	MaxDataOffset                              int
	MinExtendedBlockSize, MaxExtendedBlockSize int
}

// Query returns a device's Caps, which are zero if it has no offload.
func Query(c *verbs.Caps) Caps { return Caps(QueryAs[Ops](c)) }

// QueryAs is Query with the caller's type for the set of commands.
func QueryAs[O ~uint32](c *verbs.Caps) CapsOf[O] {
	if !c.NVMeOffload {
		return CapsOf[O]{}
	}
	return CapsOf[O]{
		Ops: O(Read | Write | Flush), NonOffload: c.NVMeNonOffload,
		MaxControllers: 1024, MaxNamespaces: 4096, MinStaging: 4096, MaxStaging: 1 << 31,
		MaxTransfer: int(min(8<<20, c.MaxMessage)), MaxQueueEntries: 4096,
		MinCapsuleSize: nvme.CommandSize, MaxCapsuleSize: nvme.CommandSize + 1<<20, MaxDataOffset: 4096,
		MinExtendedBlockSize: 512, MaxExtendedBlockSize: 4096 + 65535,
	}
}

// capsuleUnit is what Identify counts a capsule's size and data offset in.
const capsuleUnit = 16

func (c Caps) check(config *Config) error {
	within := func(what string, value, least, most, unit int) error {
		switch {
		case value < least || value > most:
			return errs.Invalid("the %s is %d; it must be from %d to %d", what, value, least, most)
		case value%unit != 0:
			return errs.Invalid("the %s is %d; it must be a multiple of %d", what, value, unit)
		}
		return nil
	}
	switch {
	case config.Ops == 0:
		return errs.Invalid("an NVMe-oF SRQ needs at least one operation to offload")
	case config.Ops&^c.Ops != 0:
		return errs.New(syscall.EOPNOTSUPP, "the device can't offload operations %#x", uint32(config.Ops&^c.Ops))
	}
	if err := errors.Join(
		within("number of namespaces", config.MaxNamespaces, 1, c.MaxNamespaces, 1),
		within("capsule size", config.CapsuleSize, c.MinCapsuleSize, c.MaxCapsuleSize, capsuleUnit),
		within("largest transfer", config.MaxTransfer, c.MinExtendedBlockSize, c.MaxTransfer, 1),
		within("number of queue entries", config.QueueEntries, 2, c.MaxQueueEntries, 1),
	); err != nil {
		return err
	}
	return errors.Join(
		within("data offset", config.DataOffset, 0, min(c.MaxDataOffset, config.CapsuleSize-nvme.CommandSize), capsuleUnit),
		within("staging buffer's size", int(config.Staging.Length), max(c.MinStaging, config.slotSize()), c.MaxStaging, 1))
}
