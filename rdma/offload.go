package rdma

import (
	"time"

	"github.com/softverbs/softverbs/internal/nvme/offload"
)

// OffloadOps is a set of NVMe commands that a device serves itself.
type OffloadOps uint32

// The commands that can be offloaded. Combine them with |.
const (
	OffloadFlush = OffloadOps(offload.Flush)
	OffloadWrite = OffloadOps(offload.Write)
	OffloadRead  = OffloadOps(offload.Read)
)

// OffloadCapabilities is what a device offers an NVMe over Fabrics target. Sizes are in bytes.
type OffloadCapabilities struct {
	// Ops is 0, like the rest, on a device without offload.
	Ops OffloadOps
	// NonOffload says that an offloaded QP passes other commands to software, and takes its requests.
	NonOffload bool
	// MaxControllers and MaxNamespaces are for each SRQ.
	MaxControllers, MaxNamespaces int
	// These bound the fields of [OffloadOptions].
	MinStaging, MaxStaging         int
	MaxTransfer, MaxQueueEntries   int
	MinCapsuleSize, MaxCapsuleSize int
	MaxDataOffset                  int
	// A block, with its metadata, may have any size in this range.
	MinExtendedBlockSize, MaxExtendedBlockSize int
}

// OffloadCapabilities returns what the device can offload.
func (d *Device) OffloadCapabilities() OffloadCapabilities {
	return OffloadCapabilities(offload.QueryAs[OffloadOps](d.shard.Caps))
}

// OffloadOptions describes the SRQ of one NVMe subsystem. Sizes are in bytes.
type OffloadOptions struct {
	// ReceiveDepth is how many receives the SRQ holds, and SGEs how many buffers each may have: 1 by
	// default.
	ReceiveDepth, SGEs int
	// Ops is the commands that the device is to serve.
	Ops OffloadOps
	// MaxNamespaces is the most that will be mapped at once.
	MaxNamespaces int
	// CapsuleSize, with the command, and DataOffset are Identify's IOCCSZ and ICDOFF times 16.
	CapsuleSize, DataOffset int
	// MaxTransfer is the most bytes in a command, with metadata.
	MaxTransfer int
	// QueueEntries is the most entries in a host's queue, which is one more than its depth.
	QueueEntries int
	// Staging needs LocalWrite, and is the device's until the SRQ is closed. Each command with data
	// takes MaxTransfer bytes of it, or a capsule's data if that is more; others wait their turn.
	Staging Buffer
}

// NewOffloadSRQ is NewSRQ for QPs that will be offloaded. Its receives take each QP's CONNECT, and
// the commands that go to software; an offloaded command uses none. It fails with EOPNOTSUPP on a
// device without offload, and with EINVAL outside its [OffloadCapabilities].
func (pd *PD) NewOffloadSRQ(o OffloadOptions) (*SRQ, error) {
	return create(pd.device, func() (*SRQ, error) {
		staging, err := appendSGEs(nil, o.Staging)
		if err != nil {
			return nil, err
		}
		inner, err := offload.CreateSRQ(pd.device.shard, pd.device.shard.NIC, pd.domain, offload.Config{
			ReceiveDepth: o.ReceiveDepth, SGEs: o.SGEs, Ops: offload.Ops(o.Ops), MaxNamespaces: o.MaxNamespaces,
			CapsuleSize: o.CapsuleSize, DataOffset: o.DataOffset, MaxTransfer: o.MaxTransfer, QueueEntries: o.QueueEntries, Staging: staging[0],
		})
		if err != nil {
			return nil, err
		}
		s := &SRQ{pd: pd, srq: inner}
		inner.Owner = s
		return s, nil
	})
}

// NVMeQueues is an idle I/O queue pair of an NVMe drive, in memory registered with LocalWrite and
// aligned to 4 bytes. The device gives the drive each command's data as one SGL data block, at its
// address in this process.
type NVMeQueues struct {
	// Each ring has 2 to 65,536 entries, of 64 and of 16 bytes.
	Submissions, Completions Buffer
	// The doorbells have 4 bytes each.
	SubmissionTail, CompletionHead Buffer
	// Timeout is how long a command may take: 30 s by default.
	Timeout time.Duration
}

// NVMeController is a drive behind an offload SRQ. After EventNVMePCIError or EventNVMeTimeout its
// commands fail, until it is replaced: stop the drive, Unmap, Remove, and attach it again.
type NVMeController struct {
	device     *Device
	controller *offload.Controller
}

// AttachController hands a drive's queues to the device. It fails with EINVAL for a bad size or
// alignment, or if the SRQ is not from NewOffloadSRQ, and with EBUSY if the queues are in use.
func (s *SRQ) AttachController(q NVMeQueues) (*NVMeController, error) {
	return create(s.pd.device, func() (*NVMeController, error) {
		subsystem, err := offload.Of(s.srq)
		if err != nil {
			return nil, err
		}
		parts, err := appendSGEs(nil, q.Submissions, q.Completions, q.SubmissionTail, q.CompletionHead)
		if err != nil {
			return nil, err
		}
		inner, err := subsystem.Attach(offload.ControllerConfig{
			Submissions: parts[0], Completions: parts[1], SubmissionTail: parts[2], CompletionHead: parts[3], Timeout: q.Timeout,
		})
		if err != nil {
			return nil, err
		}
		c := &NVMeController{s.pd.device, inner}
		inner.Owner = c
		return c, nil
	})
}

// NVMeMapping says which of a drive's namespaces the hosts see, and under what ID.
type NVMeMapping struct {
	// FrontID is the namespace's ID in the hosts' commands, and BackID its ID on the drive.
	FrontID, BackID uint32
	// ExtendedBlockSize is the bytes in a block, with its metadata.
	ExtendedBlockSize int
}

// Map serves a namespace from the drive. It fails with EEXIST if the SRQ has that FrontID, with
// ENOTSUP for a block size that the device or the SRQ's MaxTransfer can't take, and with ENOMEM past
// the SRQ's MaxNamespaces.
func (c *NVMeController) Map(m NVMeMapping) error {
	return c.device.do(func() error { return c.controller.Map(m.FrontID, m.BackID, m.ExtendedBlockSize) })
}

// Unmap undoes Map, or fails with ENOENT.
func (c *NVMeController) Unmap(frontID uint32) error {
	return c.device.release(func() error { return c.controller.Unmap(frontID) })
}

// Remove gives the queues back. It fails with EBUSY while a namespace is mapped or a working drive
// has commands, and with ENOENT the second time.
func (c *NVMeController) Remove() error { return c.device.release(c.controller.Remove) }

// Err says why the controller has failed, or is nil.
func (c *NVMeController) Err() error { return get(c.device, c.controller.Err) }

// Offload has the device serve the QP's commands, with no completions, from now on. Call it when
// the CONNECT has arrived, with that command's queue ID and number of entries, and then send the
// response. It fails with EINVAL unless the QP is on an SRQ from NewOffloadSRQ.
//
// Without NonOffload that SEND is the last request that the QP takes, and any command that is not
// offloaded fails it with EventUnsupportedNVMfOp. A transport error always raises an event.
func (qp *QP) Offload(queueID uint16, entries int) error {
	return qp.pd.device.do(func() error { return offload.Enable(qp.qp, queueID, entries) })
}

// OffloadHead returns the submission queue head for software's responses on an offloaded QP.
func (qp *QP) OffloadHead() uint16 {
	return get(qp.pd.device, func() uint16 { return offload.Head(qp.qp) })
}
