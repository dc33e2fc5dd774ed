package nvmf

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/rdma"
)

const (
	// stagedCommands is how many of a subsystem's commands can hold data at once.
	stagedCommands = 512
	stagingSize    = stagedCommands * maxTransfer
	driveEntries   = 1024
	sharedReceives = 256
	receivesSize   = sharedReceives * capsuleSize
)

// offload is what the device needs in order to serve one subsystem.
type offload struct {
	drive   *Drive
	timeout time.Duration

	// memory holds the staging buffer, the SRQ's receives and the drive's queues. It is mapped, so
	// that only the pages in use take room.
	memory   []byte
	region   *rdma.Region
	srq      *rdma.SRQ
	receives receivePool
	// controller is guarded by Target.mu. It is nil during a reset.
	controller *rdma.NVMeController
	stopDrive  func()
}

func (o *offload) open(t *Target) (err error) {
	o.memory, err = unix.Mmap(-1, 0, stagingSize+receivesSize+qpair.Size(driveEntries),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("map the staging buffer: %w", err)
	}
	o.region, err = t.pd.Register(o.memory, rdma.LocalWrite)
	if err != nil {
		return err
	}
	o.srq, err = t.pd.NewOffloadSRQ(rdma.OffloadOptions{
		ReceiveDepth: sharedReceives, Ops: rdma.OffloadRead | rdma.OffloadWrite | rdma.OffloadFlush, MaxNamespaces: maxNamespaces,
		CapsuleSize: capsuleSize, MaxTransfer: maxTransfer, QueueEntries: maxEntries, Staging: o.region.Slice(0, stagingSize),
	})
	if err != nil {
		return err
	}
	o.receives = receivePool{srq: o.srq, region: o.region, memory: o.memory[stagingSize:][:receivesSize], size: capsuleSize}
	if err := o.receives.postAll(); err != nil {
		return err
	}
	return o.attach()
}

// attach gives the device a fresh queue pair of the drive's, and all the namespaces.
func (o *offload) attach() (err error) {
	m := qpair.Carve(o.memory[stagingSize+receivesSize:], driveEntries)
	o.stopDrive, err = o.drive.Serve(DriveQueues(m))
	if err != nil {
		return err
	}
	o.controller, err = o.srq.AttachController(rdma.NVMeQueues{
		Submissions: o.region.Buffer(m.Submissions), Completions: o.region.Buffer(m.Completions),
		SubmissionTail: o.region.Buffer(m.SubmissionTail), CompletionHead: o.region.Buffer(m.CompletionHead), Timeout: o.timeout,
	})
	for _, id := range o.drive.inner.IDs() {
		err = errors.Join(err, o.mapNamespace(describe(id, o.drive.inner.Namespace(id).Info())))
	}
	return err
}

func (o *offload) mapNamespace(info NamespaceInfo) error {
	if o.controller == nil {
		return nil
	}
	mapping := rdma.NVMeMapping{FrontID: info.ID, BackID: info.ID, ExtendedBlockSize: info.ExtendedBlockSize()}
	// A reset may have found it first.
	if err := o.controller.Map(mapping); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

// detach waits for the drive, so that it writes to the staging buffer no more.
func (o *offload) detach(controller *rdma.NVMeController) error {
	if o.stopDrive != nil {
		o.stopDrive()
	}
	if controller == nil {
		return nil
	}
	for _, id := range o.drive.inner.IDs() {
		_ = controller.Unmap(id) // The namespace may never have been mapped.
	}
	return controller.Remove()
}

func (o *offload) close() error {
	err := o.detach(o.controller)
	if o.srq != nil {
		err = errors.Join(err, o.srq.Close())
	}
	if o.region != nil {
		err = errors.Join(err, o.region.Close())
	}
	if o.memory == nil || err != nil {
		return err
	}
	return unix.Munmap(o.memory)
}

func (t *Target) watchEvents() {
	for {
		event, err := t.device.NextEvent(t.ctx)
		if err != nil {
			return
		}
		switch event.Type {
		case rdma.EventNVMePCIError, rdma.EventNVMeTimeout:
			for _, s := range t.subsystems {
				if s.offload != nil && s.offload.srq == event.SRQ {
					t.running.Go(func() { t.driveFailed(s, event) })
				}
			}
		case rdma.EventUnsupportedNVMfOp:
			t.log.Warn("a host sent a command that the device can't serve", "cause", event.QP.Err())
		}
	}
}

// driveFailed disconnects a subsystem's hosts. A drive that was only slow is attached again when it
// has caught up, and they can then come back.
func (t *Target) driveFailed(s *subsystem, event rdma.Event) {
	cause := event.Controller.Err()
	t.log.Error("drive failed", "subsystem", s.nqn, "event", event.Type, "cause", cause)
	t.mu.Lock()
	s.down = true
	s.offload.controller = nil
	for _, c := range t.controllers {
		if c.subsystem == s {
			c.admin.end(cause)
		}
	}
	t.mu.Unlock()
	err := s.offload.detach(event.Controller)
	if err == nil && event.Type == rdma.EventNVMeTimeout {
		t.mu.Lock()
		err = s.offload.attach()
		s.down = err != nil
		t.mu.Unlock()
	}
	if err != nil {
		t.log.Error("the drive can't be reset", "subsystem", s.nqn, "cause", err)
	}
}
