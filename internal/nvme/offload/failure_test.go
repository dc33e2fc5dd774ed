package offload_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
)

func TestAFailedDriveRaisesAPCIError(t *testing.T) {
	r := newRig(t, "default").withDrive(0)
	p := r.connect()
	r.drive.Fail()
	if event := r.event(rdma.EventNVMePCIError); event.Controller != r.controller || event.SRQ != r.srq {
		t.Errorf("got %+v", event)
	}
	must.FailWith(t, "the cause", r.controller.Err(), syscall.EIO)
	p.want("a read", p.io(nvme.OpRead, 0, p.data[:512]), nil, nvme.InternalError)
}

func TestACompletionForNoCommandRaisesAPCIError(t *testing.T) {
	r := newRig(t, "default")
	must.Do(must.Get(r.srq.AttachController(r.queues(0))).Map(mapping(frontID, 1, 512)))
	p := r.connect()
	must.Do(dma.Copy(r.rings.Completions, nvme.Bytes(&nvme.Completion{ID: 999, StatusPhase: 1})))
	p.want("a read", p.io(nvme.OpRead, 0, p.data[:512]), nil, nvme.InternalError)
	r.event(rdma.EventNVMePCIError)
}

func TestAStalledDriveTimesOutAndCanBeReplaced(t *testing.T) {
	r := newRig(t, "offload-only").withDrive(20 * time.Millisecond)
	p := r.connect()
	r.drive.Stall()
	// These are more commands than the drive's queue holds.
	for range entries - 1 {
		p.send(p.io(nvme.OpRead, 0, p.data[:512]), nil)
	}
	if event := r.event(rdma.EventNVMeTimeout); event.Controller != r.controller {
		t.Errorf("got %+v", event)
	}
	must.FailWith(t, "the cause", r.controller.Err(), syscall.ETIMEDOUT)
	for range entries - 1 {
		if got := p.response(); got.Status() != nvme.InternalError || !got.Retryable() {
			t.Errorf("got %+v", got)
		}
	}
	r.stopDrive()
	r.drive.Resume()
	must.Do(r.controller.Unmap(frontID))
	must.Do(r.controller.Remove())
	r.attach(0)
	p.want("a read", p.io(nvme.OpRead, 0, p.data[:512]), nil, nvme.Success)
}

func TestAControllerStaysWhileItsDriveHasCommands(t *testing.T) {
	r := newRig(t, "offload-only").withDrive(0)
	p := r.connect()
	r.drive.Stall()
	p.send(p.io(nvme.OpRead, 0, p.data[:512]), nil)
	p.want("a later command", p.keyed(nvme.NewCommand(nvme.OpFlush, 1), nil), nil, nvme.InvalidNamespace)
	must.Do(r.controller.Unmap(frontID))
	must.FailWith(t, "removing", r.controller.Remove(), syscall.EBUSY)
	r.drive.Resume()
	if got := p.response(); got.Status() != nvme.Success {
		t.Errorf("got %+v", got)
	}
	must.Do(r.controller.Remove())
}

func TestATransportErrorRaisesAnEventAndFreesTheStaging(t *testing.T) {
	r := newRig(t, "default", func(o *rdma.OffloadOptions) { o.Staging.Length = ioSize }).withDrive(0)
	for _, opcode := range []nvme.Opcode{nvme.OpRead, nvme.OpWrite} {
		p := r.connect()
		bad := p.io(opcode, 0, p.data[:512])
		bad.Data.Address += 1 << 30
		p.send(bad, nil)
		if event := r.event(rdma.EventQPFatal); event.QP != p.qp {
			t.Errorf("got %+v", event)
		}
		p.wantNoCompletion()
	}
	p := r.connect()
	p.send(p.io(nvme.OpWrite, 0, p.data[:512]), make([]byte, capsuleSize))
	r.event(rdma.EventInvalidRequest)

	p = r.connect()
	p.want("another host's read", p.io(nvme.OpRead, 0, p.data[:512]), nil, nvme.Success)
}
