package main

// #include "boundary.h"
// #include "softverbs.h"
import "C"

import (
	"slices"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/nvme/offload"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

//export sv_softverbs_query_nvmf_caps
func sv_softverbs_query_nvmf_caps(c *C.struct_ibv_context, result *C.struct_softverbs_nvmf_caps) C.int {
	return withDevice(c, func(dev *openDevice) error {
		if result == nil {
			return errNull
		}
		can := offload.Query(dev.caps)
		*result = C.struct_softverbs_nvmf_caps{
			ops: C.uint32_t(can.Ops), support_non_offload: C.uint32_t(bit(can.NonOffload)),
			max_controllers: C.uint32_t(can.MaxControllers), max_namespaces: C.uint32_t(can.MaxNamespaces),
			min_staging: C.uint32_t(can.MinStaging), max_staging: C.uint32_t(can.MaxStaging),
			max_transfer: C.uint32_t(can.MaxTransfer), max_queue_entries: C.uint32_t(can.MaxQueueEntries),
			min_capsule_size: C.uint32_t(can.MinCapsuleSize), max_capsule_size: C.uint32_t(can.MaxCapsuleSize),
			max_data_offset:         C.uint32_t(can.MaxDataOffset),
			min_extended_block_size: C.uint32_t(can.MinExtendedBlockSize),
			max_extended_block_size: C.uint32_t(can.MaxExtendedBlockSize),
		}
		return nil
	})
}

// checkReserved keeps the words free for later versions to give a meaning.
func checkReserved(words []C.uint32_t) error {
	if slices.Max(words) != 0 {
		return errs.Invalid("the reserved fields must be zero: clear the structure before filling it in")
	}
	return nil
}

func sgeOf(b C.struct_softverbs_buffer) transport.SGE {
	return transport.SGE{Address: uint64(b.addr), Length: uint32(b.length), Key: wire.Key(b.lkey)}
}

//export sv_softverbs_create_nvmf_srq
func sv_softverbs_create_nvmf_srq(result **C.struct_ibv_srq, pd *C.struct_ibv_pd, made *C.struct_ibv_srq_init_attr, attr *C.struct_softverbs_nvmf_attr) C.int {
	return with(pd, func(d *domain) error {
		if made == nil || attr == nil {
			return errNull
		}
		if err := checkReserved(attr.reserved[:]); err != nil {
			return err
		}
		srq, err := offload.CreateSRQ(d.dev().First(), d.dev().nic, d.keys, offload.Config{
			ReceiveDepth: int(made.attr.max_wr), SGEs: int(made.attr.max_sge), Ops: offload.Ops(attr.ops), MaxNamespaces: int(attr.max_namespaces),
			CapsuleSize: int(attr.capsule_size), DataOffset: int(attr.data_offset),
			MaxTransfer: int(attr.max_transfer), QueueEntries: int(attr.queue_entries), Staging: sgeOf(attr.staging),
		})
		if err == nil {
			*result = d.adoptSRQ(srq, made)
		}
		return err
	})
}

// nvmeController is a softverbs_nvme_ctrl.
type nvmeController struct {
	eventSource
	controller *offload.Controller
}

func (n *nvmeController) c() *C.struct_softverbs_nvme_ctrl {
	return (*C.struct_softverbs_nvme_ctrl)(n.memory)
}

// release is for a context that closes, and so doesn't wait for the program or the drive.
func (n *nvmeController) release() error {
	n.controller.Abandon()
	return n.endEvents(&n.c().events_completed)
}

//export sv_softverbs_srq_create_nvme_ctrl
func sv_softverbs_srq_create_nvme_ctrl(result **C.struct_softverbs_nvme_ctrl, srq *C.struct_ibv_srq, attr *C.struct_softverbs_nvme_ctrl_attr) C.int {
	return with(srq, func(s *sharedQueue) error {
		subsystem, err := offload.Of(s.srq)
		if err != nil {
			return err
		}
		if attr == nil {
			return errNull
		}
		if err := checkReserved(attr.reserved[:]); err != nil {
			return err
		}
		controller, err := subsystem.Attach(offload.ControllerConfig{
			Submissions: sgeOf(attr.submissions), Completions: sgeOf(attr.completions),
			SubmissionTail: sgeOf(attr.submission_tail), CompletionHead: sgeOf(attr.completion_head),
			Timeout: time.Duration(attr.timeout_ms) * time.Millisecond,
		})
		if err != nil {
			return err
		}
		n := &nvmeController{eventSource{object: s.pd.child()}, controller}
		controller.Owner = n
		*result = register[C.struct_softverbs_nvme_ctrl](n)
		(*result).srq = srq
		return nil
	})
}

//export sv_softverbs_srq_remove_nvme_ctrl
func sv_softverbs_srq_remove_nvme_ctrl(srq *C.struct_ibv_srq, c *C.struct_softverbs_nvme_ctrl) C.int {
	return with(srq, func(*sharedQueue) error {
		n, err := find[*nvmeController](c)
		switch {
		case err != nil || c.srq != srq:
			return errs.New(syscall.ENOENT, "the SRQ has no such NVMe controller")
		case n.reported != word(&c.events_completed).Load():
			return errs.New(syscall.EBUSY, "the NVMe controller has an event that is not acknowledged")
		}
		if err := n.controller.Remove(); err != nil {
			return err
		}
		return destroy(n)
	})
}

//export sv_softverbs_map_nvmf_nsid
func sv_softverbs_map_nvmf_nsid(c *C.struct_softverbs_nvme_ctrl, front, back, extendedBlockSize C.uint32_t) C.int {
	return with(c, func(n *nvmeController) error {
		return n.controller.Map(uint32(front), uint32(back), int(extendedBlockSize))
	})
}

//export sv_softverbs_unmap_nvmf_nsid
func sv_softverbs_unmap_nvmf_nsid(c *C.struct_softverbs_nvme_ctrl, front C.uint32_t) C.int {
	return with(c, func(n *nvmeController) error { return n.controller.Unmap(uint32(front)) })
}

//export sv_softverbs_qp_set_nvmf
func sv_softverbs_qp_set_nvmf(c *C.struct_ibv_qp, queueID C.uint16_t, entries C.uint32_t) C.int {
	return with(c, func(q *queuePair) error { return offload.Enable(q.qp, uint16(queueID), int(entries)) })
}

//export sv_softverbs_query_nvmf_head
func sv_softverbs_query_nvmf_head(c *C.struct_ibv_qp, head *C.uint16_t) C.int {
	return with(c, func(q *queuePair) error {
		if head == nil || q.qp.Offload() == nil {
			return errs.Invalid("this needs an offloaded QP, and a place for the result")
		}
		*head = C.uint16_t(offload.Head(q.qp))
		return nil
	})
}
