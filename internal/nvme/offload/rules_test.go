package offload_test

import (
	"syscall"
	"testing"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestCapabilitiesFollowTheProfile(t *testing.T) {
	port := local.UDPPort(t)
	full, only := openDevice(t, "default", port).OffloadCapabilities(), openDevice(t, "offload-only", port).OffloadCapabilities()
	if full.Ops != allOps || !full.NonOffload || only.Ops != allOps || only.NonOffload {
		t.Errorf("default has %+v, and offload-only %+v", full, only)
	}
	rxe := openDevice(t, "rxe", port)
	if none := rxe.OffloadCapabilities(); none != (rdma.OffloadCapabilities{}) {
		t.Errorf("rxe has %+v", none)
	}
	_, err := must.Get(rxe.NewPD()).NewOffloadSRQ(rdma.OffloadOptions{ReceiveDepth: 4, Ops: allOps})
	must.FailWith(t, "an offload SRQ on rxe", err, syscall.EOPNOTSUPP)
}

func TestAnSRQKeepsToTheCapabilities(t *testing.T) {
	r := newRig(t, "default")
	can := r.device.OffloadCapabilities()
	readOnly := must.Get(r.pd.Register(make([]byte, ioSize), 0))
	foreign := must.Get(must.Get(r.device.NewPD()).Register(make([]byte, ioSize), rdma.LocalWrite))
	for what, change := range map[string]func(*rdma.OffloadOptions){
		"no operations":       func(o *rdma.OffloadOptions) { o.Ops = 0 },
		"no namespaces":       func(o *rdma.OffloadOptions) { o.MaxNamespaces = 0 },
		"too many namespaces": func(o *rdma.OffloadOptions) { o.MaxNamespaces = can.MaxNamespaces + 1 },
		"a short capsule":     func(o *rdma.OffloadOptions) { o.CapsuleSize = can.MinCapsuleSize - 16 },
		"a long capsule":      func(o *rdma.OffloadOptions) { o.CapsuleSize = can.MaxCapsuleSize + 16 },
		"an odd capsule":      func(o *rdma.OffloadOptions) { o.CapsuleSize = 72 },
		"an offset past the data": func(o *rdma.OffloadOptions) {
			o.CapsuleSize = 80
			o.DataOffset = 32
		},
		"too large an I/O":          func(o *rdma.OffloadOptions) { o.MaxTransfer = can.MaxTransfer + 1 },
		"too deep a queue":          func(o *rdma.OffloadOptions) { o.QueueEntries = can.MaxQueueEntries + 1 },
		"staging below one command": func(o *rdma.OffloadOptions) { o.Staging.Length = ioSize - 1 },
		"staging past its region":   func(o *rdma.OffloadOptions) { o.Staging.Length++ },
		"read-only staging":         func(o *rdma.OffloadOptions) { o.Staging = readOnly.All() },
		"staging of another domain": func(o *rdma.OffloadOptions) { o.Staging = foreign.All() },
	} {
		options := r.options
		change(&options)
		_, err := r.pd.NewOffloadSRQ(options)
		must.FailWith(t, what, err, syscall.EINVAL)
	}
	r.options.Ops |= 1 << nvme.OpWriteZeroes
	_, err := r.pd.NewOffloadSRQ(r.options)
	must.FailWith(t, "an unknown operation", err, syscall.EOPNOTSUPP)

	must.FailWith(t, "closing the staging buffer", r.staging.Close(), syscall.EBUSY)
	must.FailWith(t, "moving the staging buffer", r.staging.Reregister(r.pd, make([]byte, 8), 0), syscall.EBUSY)
	must.Do(r.srq.Close())
	must.Do(r.staging.Close())
}

func TestAControllerNeedsWellFormedQueues(t *testing.T) {
	r := newRig(t, "default")
	for what, change := range map[string]func(*rdma.NVMeQueues){
		"part of an entry":        func(q *rdma.NVMeQueues) { q.Submissions.Length -= 8 },
		"one entry":               func(q *rdma.NVMeQueues) { q.Completions.Length = 16 },
		"a misaligned queue":      func(q *rdma.NVMeQueues) { q.Submissions = q.Submissions.Slice(2, 2+128) },
		"a short doorbell":        func(q *rdma.NVMeQueues) { q.SubmissionTail.Length = 2 },
		"a long doorbell":         func(q *rdma.NVMeQueues) { q.SubmissionTail.Length = 8 },
		"one doorbell for both":   func(q *rdma.NVMeQueues) { q.CompletionHead = q.SubmissionTail },
		"an unregistered queue":   func(q *rdma.NVMeQueues) { q.Completions.Key += 1 << 8 },
		"a queue in the staging":  func(q *rdma.NVMeQueues) { q.Submissions = r.staging.Slice(0, 128) },
		"a timeout of below zero": func(q *rdma.NVMeQueues) { q.Timeout = -1 },
	} {
		queues := r.queues(0)
		change(&queues)
		_, err := r.srq.AttachController(queues)
		must.FailWith(t, what, err, syscall.EINVAL)
	}
	_, err := must.Get(r.pd.NewSRQ(1, 1)).AttachController(r.queues(0))
	must.FailWith(t, "an ordinary SRQ", err, syscall.EINVAL)
	must.Do(r.ringRegion.Close()) // No failed call has kept the region in use.
}

func TestControllersAndNamespacesComeApartInOrder(t *testing.T) {
	r := newRig(t, "default", func(o *rdma.OffloadOptions) { o.MaxTransfer = 128 << 10 })
	c := must.Get(r.srq.AttachController(r.queues(0)))
	_, err := r.srq.AttachController(r.queues(0))
	must.FailWith(t, "the same queues twice", err, syscall.EBUSY)
	for _, size := range []int{512, 520, 4096, 4099, 4104, 4160, 4096 + 65535} {
		must.Do(c.Map(mapping(1, 1, size)))
		must.Do(c.Unmap(1))
	}
	for _, size := range []int{0, 511, 4096 + 65536} {
		must.FailWith(t, "an unsupported block size", c.Map(mapping(1, 1, size)), syscall.ENOTSUP)
	}
	must.FailWith(t, "namespace 0", c.Map(mapping(0, 1, 512)), syscall.EINVAL)
	must.FailWith(t, "the broadcast namespace", c.Map(mapping(1, nvme.AllNamespaces, 512)), syscall.EINVAL)
	must.FailWith(t, "unmapping nothing", c.Unmap(1), syscall.ENOENT)
	must.Do(c.Map(mapping(1, 1, 512)))
	must.FailWith(t, "mapping twice", c.Map(mapping(1, 2, 512)), syscall.EEXIST)
	must.Do(c.Map(mapping(2, 2, 512)))
	must.FailWith(t, "one namespace too many", c.Map(mapping(3, 3, 512)), syscall.ENOMEM)
	must.Do(c.Unmap(2))

	must.FailWith(t, "removing while mapped", c.Remove(), syscall.EBUSY)
	must.FailWith(t, "closing the SRQ first", r.srq.Close(), syscall.EBUSY)
	must.FailWith(t, "closing the queues first", r.ringRegion.Close(), syscall.EBUSY)
	must.Do(c.Unmap(1))
	must.Do(c.Remove())
	must.FailWith(t, "removing twice", c.Remove(), syscall.ENOENT)
	must.FailWith(t, "mapping after removal", c.Map(mapping(1, 1, 512)), syscall.ENOENT)
	must.Do(r.ringRegion.Close())
	must.Do(r.srq.Close())
}

func TestOnlyAConnectedQPOnAnOffloadSRQIsOffloaded(t *testing.T) {
	r := newRig(t, "default")
	must.FailWith(t, "without an SRQ", r.newPair(nil).qp.Offload(1, entries), syscall.EINVAL)
	must.FailWith(t, "on an ordinary SRQ", r.newPair(must.Get(r.pd.NewSRQ(1, 1))).qp.Offload(1, entries), syscall.EINVAL)
	p := r.newPair(r.srq)
	must.FailWith(t, "before the CONNECT", p.qp.Offload(1, entries), syscall.EINVAL)
	p.sendToSoftware(nvme.Connect{QueueID: 1}.Command())
	must.FailWith(t, "the admin queue", p.qp.Offload(0, entries), syscall.EINVAL)
	must.FailWith(t, "too deep a queue", p.qp.Offload(1, entries+1), syscall.EINVAL)
	must.Do(p.qp.Offload(1, entries))
	must.FailWith(t, "twice", p.qp.Offload(1, entries), syscall.EINVAL)
}

func TestSoftwareSharesAQPWithNonOffload(t *testing.T) {
	r := newRig(t, "default", func(o *rdma.OffloadOptions) { o.Ops = rdma.OffloadRead }).withDrive(0)
	p := r.connect()
	unmapped := p.io(nvme.OpRead, 0, p.data[:512])
	unmapped.NSID++
	for i, command := range []nvme.Command{nvme.DeallocateRanges(frontID, 1), p.io(nvme.OpWrite, 0, p.data[:512]), unmapped} {
		p.want("a read", p.io(nvme.OpRead, 0, p.data[:512]), nil, nvme.Success)
		p.sendToSoftware(command)
		if head := p.qp.OffloadHead(); int(head) != 3+2*i {
			t.Errorf("after %d commands the head is %d", 3+2*i, head)
		}
		must.Do(p.qp.Post(rdma.SendInline(nvme.Bytes(&nvme.Completion{ID: 0xC0})).Signaled(5)))
		if got, done := p.response(), must.Get(p.cq.Wait(p.ctx)); got.ID != 0xC0 || done.ID != 5 {
			t.Errorf("software's response arrived as %+v, and completed as %+v", got, done)
		}
	}
}

func TestOffloadOnlyTakesOneSendAndNoOtherCommand(t *testing.T) {
	r := newRig(t, "offload-only").withDrive(0)
	p := r.newPair(r.srq)
	p.sendToSoftware(nvme.Connect{QueueID: 1}.Command())
	must.Do(p.qp.Offload(1, entries))
	send := rdma.SendInline(make([]byte, 16))
	must.FailWith(t, "a WRITE", p.qp.Post(rdma.Write(r.receive.All(), p.region.Remote())), syscall.EINVAL)
	must.FailWith(t, "two SENDs", p.qp.Post(send, send), syscall.EINVAL)
	must.Do(p.answerInSoftware())
	p.response()
	must.FailWith(t, "a SEND after the response", p.qp.Post(send), syscall.EINVAL)
	p.want("a read", p.io(nvme.OpRead, 0, p.data[:512]), nil, nvme.Success)
	must.FailWith(t, "a SEND after the device's", p.qp.Post(send), syscall.EINVAL)
	p.want("an unmapped namespace", p.keyed(nvme.NewCommand(nvme.OpFlush, 1), nil), nil, nvme.InvalidNamespace)

	must.Do(r.srq.PostReceive(1, r.receive.All()))
	p.send(nvme.DeallocateRanges(frontID, 1), nil)
	if event := r.event(rdma.EventUnsupportedNVMfOp); event.QP != p.qp || p.qp.State() != rdma.Failed || p.qp.Err() == nil {
		t.Errorf("got %+v, with the QP in state %v", event, p.qp.State())
	}
	must.FailWith(t, "the host's SEND", must.Get(p.sent.Wait(p.ctx)).Err(), rdma.RemoteInvalidRequest)
	p.wantNoCompletion()
}
