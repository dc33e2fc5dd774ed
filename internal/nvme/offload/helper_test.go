package offload_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

const (
	ioSize, capsuleSize = 32 << 10, 64 + 4096
	entries             = 16
	frontID, backID     = 7, 3
	allOps              = rdma.OffloadRead | rdma.OffloadWrite | rdma.OffloadFlush
	testTimeout         = 20 * time.Second
)

func openDevice(t testing.TB, profile string, port uint16) *rdma.Device {
	capabilities := must.Get(rdma.Profile(profile))
	device := must.Get(rdma.Open(rdma.Options{UDPPort: port, Capabilities: &capabilities}))
	t.Cleanup(func() { must.Do(device.Close()) })
	return device
}

// rig is a target's device with an offload SRQ, and a host's device.
type rig struct {
	t          testing.TB
	device     *rdma.Device
	pd, hostPD *rdma.PD
	options    rdma.OffloadOptions
	staging    *rdma.Region
	srq        *rdma.SRQ
	received   []byte
	receive    *rdma.Region
	rings      qpair.Memory
	ringRegion *rdma.Region
	drive      *nvmf.Drive
	stopDrive  func()
	controller *rdma.NVMeController
}

func newRig(t testing.TB, profile string, changes ...func(*rdma.OffloadOptions)) *rig {
	port := local.UDPPort(t)
	r := &rig{t: t, device: openDevice(t, profile, port), hostPD: must.Get(openDevice(t, "default", port).NewPD())}
	r.pd = must.Get(r.device.NewPD())
	r.staging = must.Get(r.pd.Register(make([]byte, entries*ioSize), rdma.LocalWrite))
	r.options = rdma.OffloadOptions{ReceiveDepth: 4, Ops: allOps, MaxNamespaces: 2, CapsuleSize: capsuleSize, MaxTransfer: ioSize, QueueEntries: entries, Staging: r.staging.All()}
	for _, change := range changes {
		change(&r.options)
	}
	r.srq = must.Get(r.pd.NewOffloadSRQ(r.options))
	r.received = make([]byte, capsuleSize)
	r.receive = must.Get(r.pd.Register(r.received, rdma.LocalWrite))
	memory := make([]byte, qpair.Size(8))
	r.rings = qpair.Carve(memory, 8)
	r.ringRegion = must.Get(r.pd.Register(memory, rdma.LocalWrite))
	return r
}

func mapping(front, back uint32, size int) rdma.NVMeMapping {
	return rdma.NVMeMapping{FrontID: front, BackID: back, ExtendedBlockSize: size}
}

func (r *rig) queues(timeout time.Duration) rdma.NVMeQueues {
	m, at := r.rings, r.ringRegion.Buffer
	return rdma.NVMeQueues{
		Submissions: at(m.Submissions), Completions: at(m.Completions), SubmissionTail: at(m.SubmissionTail), CompletionHead: at(m.CompletionHead), Timeout: timeout,
	}
}

// withDrive maps a software drive of 2,048 blocks of 512 bytes.
func (r *rig) withDrive(timeout time.Duration) *rig {
	r.drive = nvmf.NewDrive()
	must.Get(r.drive.AddNamespace(nvmf.Image{Path: filepath.Join(r.t.TempDir(), "disk"), ID: backID, Size: 1 << 20}))
	r.t.Cleanup(func() { r.stopDrive(); must.Do(r.drive.Close()) })
	r.attach(timeout)
	return r
}

func (r *rig) attach(timeout time.Duration) {
	r.stopDrive = must.Get(r.drive.Serve(nvmf.DriveQueues(r.rings)))
	r.controller = must.Get(r.srq.AttachController(r.queues(timeout)))
	must.Do(r.controller.Map(mapping(frontID, backID, 512)))
}

func (r *rig) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	r.t.Cleanup(cancel)
	return ctx
}

// event returns the next event but for those that every QP on an SRQ has.
func (r *rig) event(want rdma.EventType) rdma.Event {
	r.t.Helper()
	for {
		if event := must.Get(r.device.NextEvent(r.context())); event.Type == want {
			return event
		} else if event.Type != rdma.EventLastWQE {
			r.t.Fatalf("got event %q, want %q", event.Type, want)
		}
	}
}

// pair is a host's QP and the target's.
type pair struct {
	*rig
	ctx               context.Context
	qp, host          *rdma.QP
	cq, sent, answers *rdma.CQ
	data, capsule     []byte
	responses         []byte
	region            *rdma.Region
}

func (r *rig) newPair(srq *rdma.SRQ) *pair {
	hostDevice := r.hostPD.Device()
	p := &pair{rig: r, ctx: r.context(), cq: must.Get(r.device.NewCQ(16)), sent: must.Get(hostDevice.NewCQ(256)), answers: must.Get(hostDevice.NewCQ(128))}
	p.qp = must.Get(r.pd.NewQP(rdma.QPOptions{SendCQ: p.cq, ReceiveCQ: p.cq, SRQ: srq, QueueSizes: rdma.QueueSizes{SendDepth: 2}}))
	p.host = must.Get(r.hostPD.NewQP(rdma.QPOptions{SendCQ: p.sent, ReceiveCQ: p.answers}))
	tuning := rdma.Tuning{MTU: 1024}
	must.Do(p.qp.Connect(rdma.Path{Addr: hostDevice.Addr(), QP: p.host.Number(), Tuning: tuning}))
	must.Do(p.host.Connect(rdma.Path{Addr: r.device.Addr(), QP: p.qp.Number(), Tuning: tuning}))
	memory := make([]byte, entries*ioSize+2*capsuleSize+entries*16)
	p.data = memory[:entries*ioSize]
	p.capsule = memory[entries*ioSize:][:2*capsuleSize]
	p.responses = memory[entries*ioSize+2*capsuleSize:]
	p.region = must.Get(r.hostPD.Register(memory, rdma.LocalWrite|rdma.RemoteRead|rdma.RemoteWrite))
	for id := range uint64(entries) {
		must.Do(p.host.PostReceive(id, p.region.Buffer(p.responses[id*16:][:16])))
	}
	return p
}

func (p *pair) close() {
	must.Do(errors.Join(p.qp.Close(), p.host.Close(), p.cq.Close(), p.sent.Close(), p.answers.Close(), p.region.Close()))
}

// sendToSoftware sends a command, and waits for it to come out of the SRQ.
func (p *pair) sendToSoftware(command nvme.Command) {
	p.t.Helper()
	must.Do(p.srq.PostReceive(99, p.receive.All()))
	p.send(command, nil)
	got := must.Get(p.cq.Wait(p.ctx))
	if arrived, _ := nvme.Decode[nvme.Command](p.received); got.ID != 99 || got.Err() != nil || arrived != command {
		p.t.Fatalf("software got %+v with %+v", got, arrived)
	}
}

func (p *pair) answerInSoftware() error {
	return p.qp.Post(rdma.SendInline(nvme.Bytes(&nvme.Completion{ID: 0xC0})))
}

// connect returns an offloaded pair, whose CONNECT has been answered.
func (r *rig) connect() *pair {
	p := r.newPair(r.srq)
	p.sendToSoftware(nvme.Connect{QueueID: 1, Entries: entries}.Command())
	must.Do(p.qp.Offload(1, entries))
	must.Do(p.answerInSoftware())
	p.response()
	return p
}

func (p *pair) keyed(command nvme.Command, data []byte) nvme.Command {
	b := p.region.Buffer(data)
	command.Data = nvme.KeyedSGL(b.Address, uint32(b.Length), b.Key, false)
	return command
}

func (p *pair) io(opcode nvme.Opcode, lba uint64, data []byte) nvme.Command {
	return p.keyed(nvme.IO{LBA: lba, Blocks: uint32(len(data) / 512)}.Command(opcode, frontID), data)
}

func (p *pair) send(command nvme.Command, inCapsule []byte) {
	if inCapsule == nil {
		must.Do(p.host.Post(rdma.SendInline(nvme.Bytes(&command))))
		return
	}
	length := copy(p.capsule, nvme.Bytes(&command)) + copy(p.capsule[64:], inCapsule)
	must.Do(p.host.Post(rdma.Send(p.region.Buffer(p.capsule[:length]))))
}

func (p *pair) response() nvme.Completion {
	got := must.Get(p.answers.Wait(p.ctx))
	must.Do(got.Err())
	response, _ := nvme.Decode[nvme.Completion](p.responses[got.ID*16:])
	must.Do(p.host.PostReceive(got.ID, p.region.Buffer(p.responses[got.ID*16:][:16])))
	return response
}

func (p *pair) want(what string, command nvme.Command, inCapsule []byte, status nvme.Status) {
	p.t.Helper()
	p.send(command, inCapsule)
	if got := p.response(); got.Status() != status || got.ID != command.ID || got.SQID != 1 {
		p.t.Errorf("%s: got %v in %+v, want %v", what, got.Status(), got, status)
	}
}

func (p *pair) wantNoCompletion() {
	p.t.Helper()
	ended, cancel := context.WithCancel(p.ctx)
	cancel()
	if got, err := p.cq.Wait(ended); err == nil {
		p.t.Errorf("the application saw %+v", got)
	}
}
