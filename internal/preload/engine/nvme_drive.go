package main

// #include "boundary.h"
// #include "softverbs.h"
import "C"

import (
	"errors"
	"math"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/drive"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// nvmeDrive is a softverbs_nvme_drive. It is no part of the device, so it outlives contexts. Opening
// and closing it wait for storage, and so don't hold the lock.
type nvmeDrive struct {
	object
	drive     *drive.Drive
	namespace *drive.Namespace
	queue     *drive.Queue
}

func (*nvmeDrive) release() error { return nil }

func (d *domain) ringMemory(queues *C.struct_softverbs_nvme_ctrl_attr) (m qpair.Memory, err error) {
	resolve := func(b C.struct_softverbs_buffer) []byte {
		view, refused := d.keys.Local(wire.Key(b.lkey), uint64(b.addr), uint64(b.length), verbs.LocalWrite)
		if refused != nil {
			err = errs.Invalid("the NVMe queues: %v", refused)
			return nil
		}
		return view.Bytes()
	}
	m = qpair.Memory{
		Submissions: resolve(queues.submissions), Completions: resolve(queues.completions),
		SubmissionTail: resolve(queues.submission_tail), CompletionHead: resolve(queues.completion_head),
	}
	return m, errors.Join(err, m.Validate())
}

func openDrive(attr *C.struct_softverbs_nvme_drive_attr, memory qpair.Memory) (d *nvmeDrive, err error) {
	d = &nvmeDrive{drive: drive.New()}
	d.namespace, err = drive.Open(C.GoString(attr.path), drive.Options{
		Size: int64(attr.size), ReadOnly: attr.read_only != 0, RecordPath: C.GoString(attr.record_path),
		Format: nvme.Format{BlockSize: int(attr.block_size), MetadataSize: int(attr.metadata_size), Protection: uint8(min(attr.protection, math.MaxUint8))},
	})
	if err != nil {
		return nil, err
	}
	if err = d.drive.Attach(1, d.namespace); err == nil {
		d.queue, err = d.drive.CreateQueue(1, memory)
	}
	if err != nil {
		return nil, errors.Join(err, d.namespace.Close())
	}
	return d, nil
}

//export sv_softverbs_open_nvme_drive
func sv_softverbs_open_nvme_drive(result **C.struct_softverbs_nvme_drive, pd *C.struct_ibv_pd,
	attr *C.struct_softverbs_nvme_drive_attr, queues *C.struct_softverbs_nvme_ctrl_attr,
) C.int {
	var memory qpair.Memory
	if refused := with(pd, func(d *domain) (err error) {
		if attr == nil || attr.path == nil || queues == nil {
			return errNull
		}
		memory, err = d.ringMemory(queues)
		return errors.Join(err, checkReserved(attr.reserved[:]), checkReserved(queues.reserved[:]))
	}); refused != 0 {
		return refused
	}
	d, err := openDrive(attr, memory)
	return locked(func() error {
		if err == nil {
			info := d.namespace.Info()
			*result = register[C.struct_softverbs_nvme_drive](d)
			**result = C.struct_softverbs_nvme_drive{blocks: C.uint64_t(info.Blocks), extended_block_size: C.uint32_t(info.ExtendedSize())}
		}
		return err
	})
}

//export sv_softverbs_set_nvme_drive_state
func sv_softverbs_set_nvme_drive_state(c *C.struct_softverbs_nvme_drive, state C.uint32_t) C.int {
	return with(c, func(d *nvmeDrive) error {
		switch state {
		case C.SOFTVERBS_DRIVE_RUNNING:
			d.drive.Resume()
		case C.SOFTVERBS_DRIVE_STALLED:
			d.drive.Stall()
		case C.SOFTVERBS_DRIVE_FAILED:
			d.drive.Fail()
		default:
			return errs.Invalid("a drive has no state %d", state)
		}
		return nil
	})
}

//export sv_softverbs_close_nvme_drive
func sv_softverbs_close_nvme_drive(c *C.struct_softverbs_nvme_drive) C.int {
	var closing *nvmeDrive
	if refused := with(c, func(d *nvmeDrive) error { closing = d; return destroy(d) }); refused != 0 {
		return refused
	}
	closing.queue.Close()
	err := closing.drive.Close()
	return locked(func() error { return err })
}
