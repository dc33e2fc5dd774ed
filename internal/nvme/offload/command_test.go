package offload_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestCommandsAreServedWithoutTheApplication(t *testing.T) {
	for _, slots := range []int{1, 3, entries} {
		r := newRig(t, "default", func(o *rdma.OffloadOptions) { o.Staging.Length = slots * ioSize }).withDrive(0)
		p, random := r.connect(), rand.NewChaCha8([32]byte{byte(slots)})
		lengths := make([]int, entries-1)
		each := func(opcode nvme.Opcode) {
			for i, length := range lengths {
				p.send(p.io(opcode, uint64(i*ioSize/512), p.data[i*ioSize:][:length]), nil)
			}
			for range lengths {
				if got := p.response(); got.Status() != nvme.Success {
					t.Fatalf("with %d slots: %v", slots, got.Status())
				}
			}
		}
		const rounds = 5
		for range rounds {
			clear(p.data)
			for i := range lengths {
				lengths[i] = 512 * (1 + int(random.Uint64()%(ioSize/512)))
				must.Get(random.Read(p.data[i*ioSize:][:lengths[i]]))
			}
			written := bytes.Clone(p.data)
			each(nvme.OpWrite)
			clear(p.data)
			each(nvme.OpRead)
			if !bytes.Equal(p.data, written) {
				t.Fatalf("with %d slots, other data came back", slots)
			}
		}
		p.send(p.keyed(nvme.NewCommand(nvme.OpFlush, frontID), nil), nil)
		if got := p.response(); got.Status() != nvme.Success || got.SQHead != (2+2*rounds*(entries-1))%entries {
			t.Errorf("the flush gave %+v", got)
		}
		p.wantNoCompletion()
		if c := r.device.Counters(); c["offloaded_reads"] != rounds*(entries-1) || c["offloaded_writes"] != rounds*(entries-1) || c["offloaded_flushes"] != 1 {
			t.Errorf("the counters are %v", c)
		}
	}
}

func TestInCapsuleDataStartsAtBothOffsets(t *testing.T) {
	p := newRig(t, "default", func(o *rdma.OffloadOptions) { o.DataOffset = 32 }).withDrive(0).connect()
	capsule := make([]byte, 32+100+3072) // The capsule takes several packets.
	must.Get(rand.NewChaCha8([32]byte{}).Read(capsule))
	write := p.io(nvme.OpWrite, 9, p.data[:3072])
	write.Data = nvme.InCapsuleSGL(100, 3072)
	p.want("a short capsule", write, capsule[:len(capsule)-1], nvme.InvalidSGLLength)
	p.want("the write", write, capsule, nvme.Success)
	p.want("the read", p.io(nvme.OpRead, 9, p.data[:3072]), nil, nvme.Success)
	if !bytes.Equal(p.data[:3072], capsule[132:]) {
		t.Error("other data came back")
	}
}

func TestTheResponseInvalidatesTheHostsKey(t *testing.T) {
	p := newRig(t, "offload-only").withDrive(0).connect()
	key := must.Get(p.hostPD.NewFastKey(rdma.FastKeyOptions{MaxPages: 2}))
	must.Do(key.Map(0x1000, p.data[:512]))
	register, _, remote := key.Register(rdma.LocalWrite|rdma.RemoteWrite, rdma.SameOrdering)
	must.Do(p.host.Post(register))
	read := p.io(nvme.OpRead, 0, p.data[:512])
	read.Data = nvme.KeyedSGL(remote.Address, 512, remote.Key, true)
	p.send(read, nil)
	if got := must.Get(p.answers.Wait(p.ctx)); got.Err() != nil || got.Invalidated != remote.Key {
		t.Errorf("got %+v", got)
	}
}

func TestABadCommandGetsItsStatus(t *testing.T) {
	p := newRig(t, "offload-only").withDrive(0).connect()
	for i, bad := range []struct {
		what   string
		change func(*nvme.Command)
		status nvme.Status
	}{
		{"no such namespace", func(c *nvme.Command) { c.NSID = backID }, nvme.InvalidNamespace},
		{"past the end", func(c *nvme.Command) { c.CDW10 = 2048 }, nvme.LBAOutOfRange},
		{"PRPs", func(c *nvme.Command) { c.Flags = 0 }, nvme.InvalidField},
		{"fused", func(c *nvme.Command) { c.Flags |= 1 }, nvme.InvalidField},
		{"a local address", func(c *nvme.Command) { c.Data.Type = nvme.SGLAddress }, nvme.InvalidSGLType},
		{"a length that isn't the blocks'", func(c *nvme.Command) { c.CDW12 = 1 }, nvme.InvalidSGLLength},
		{"a length without tags that aren't there", func(c *nvme.Command) { c.CDW12 = uint32(nvme.PRACT) << 16; *c = p.keyed(*c, p.data[:504]) }, nvme.InvalidSGLLength},
		{"above the I/O size", func(c *nvme.Command) { *c = p.io(c.Opcode, 0, p.data[:ioSize+512]) }, nvme.InvalidField},
		{"data past the capsule", func(c *nvme.Command) {
			c.Opcode = nvme.OpWrite
			c.Data = nvme.InCapsuleSGL(1<<63, 512)
		}, nvme.InvalidSGLOffset},
		{"a read into the capsule", func(c *nvme.Command) {
			c.Opcode = nvme.OpRead
			c.Data = nvme.InCapsuleSGL(0, 512)
		}, nvme.InvalidSGLType},
		{"a flush with data", func(c *nvme.Command) { c.Opcode = nvme.OpFlush }, nvme.InvalidSGLLength},
	} {
		for _, opcode := range []nvme.Opcode{nvme.OpRead, nvme.OpWrite} {
			command := p.io(opcode, 0, p.data[:512])
			bad.change(&command)
			command.ID = uint16(i)
			p.want(bad.what, command, nil, bad.status)
		}
	}
}

func TestAnOffloadedReadAllocatesNothing(t *testing.T) {
	local.SkipUnderRace(t)
	p := newRig(t, "default").withDrive(0).connect()
	p.want("the write", p.io(nvme.OpWrite, 0, p.data[:4096]), nil, nvme.Success)
	read := p.io(nvme.OpRead, 0, p.data[:4096])
	if count := testing.AllocsPerRun(500, func() { p.send(read, nil); p.response() }); count > 0 {
		t.Errorf("%v allocations for each read", count)
	}
}

// FuzzCapsule holds that any message gets one response or ends its QP, and leaks no staging.
func FuzzCapsule(f *testing.F) {
	r := newRig(f, "offload-only", func(o *rdma.OffloadOptions) { o.Staging.Length = ioSize }).withDrive(0)
	for _, opcode := range []nvme.Opcode{nvme.OpRead, nvme.OpWrite, nvme.OpFlush, nvme.OpWriteZeroes} {
		command := nvme.IO{Blocks: 1}.Command(opcode, frontID)
		for _, command.Data = range []nvme.SGL{nvme.KeyedSGL(0, 512, 0, false), nvme.KeyedSGL(0, 0, 1, true), nvme.InCapsuleSGL(0, 512)} {
			f.Add(bytes.Clone(nvme.Bytes(&command)), uint16(0), true)
			f.Add(bytes.Clone(nvme.Bytes(&command)), uint16(512), false)
		}
	}
	f.Fuzz(func(t *testing.T, capsule []byte, padding uint16, goodKey bool) {
		r.t = t
		p := r.connect()
		defer p.close()
		if command, whole := nvme.Decode[nvme.Command](capsule); whole && goodKey {
			command = p.keyed(command, p.data[:min(int(command.Data.Length()), len(p.data))])
			capsule = append(nvme.Bytes(&command), capsule[64:]...)
		}
		length := min(copy(p.capsule, capsule)+int(padding), len(p.capsule))
		must.Do(p.host.Post(rdma.Send(p.region.Buffer(p.capsule[:length]))))
		if _, err := p.answers.Wait(p.ctx); err != nil {
			t.Fatalf("neither a response nor an error: %v", context.Cause(p.ctx))
		}
		other := r.connect()
		defer other.close()
		other.want("another host's read", other.io(nvme.OpRead, 0, other.data[:512]), nil, nvme.Success)
	})
}
