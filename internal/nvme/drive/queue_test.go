package drive

import (
	"bytes"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/test/must"
)

// rig is a host that, like a device, holds a lock while it rings and takes it when interrupted.
type rig struct {
	testing.TB
	drive       *Drive
	memory      qpair.Memory
	buffer      []byte
	host        *qpair.Host
	mu          sync.Mutex
	interrupted chan struct{}
}

func mapMemory(t testing.TB, length, protection int) []byte {
	memory, err := unix.Mmap(-1, 0, length, protection, unix.MAP_ANON|unix.MAP_PRIVATE)
	must.Do(err)
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory
}

func newRig(t testing.TB, n *Namespace, submissions, completions int) *rig {
	r := &rig{TB: t, drive: New(), interrupted: make(chan struct{}, 1), buffer: mapMemory(t, 1<<20, unix.PROT_READ|unix.PROT_WRITE)}
	r.memory = qpair.Carve(make([]byte, qpair.Size(submissions)), submissions)
	r.memory.Completions = r.memory.Completions[:completions*nvme.CompletionSize]
	must.Do(r.drive.Attach(1, n))
	queue, err := r.drive.CreateQueue(1, r.memory)
	must.Do(err)
	r.host, err = qpair.NewHost(r.memory, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		select {
		case r.interrupted <- struct{}{}:
		default:
		}
	})
	must.Do(err)
	t.Cleanup(func() { r.host.Close(); queue.Close() })
	return r
}

func command(id uint16, opcode nvme.Opcode, io nvme.IO, data []byte) nvme.Command {
	c := io.Command(opcode, 1)
	c.ID = id
	c.Data = nvme.AddressSGL(dma.Address(data), uint32(len(data)))
	return c
}

func (r *rig) submit(commands ...nvme.Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range commands {
		if ok, err := r.host.Submit(&commands[i]); !ok {
			r.Fatalf("the queue refused a command (%v)", err)
		}
	}
	must.Do(r.host.Ring())
}

func (r *rig) poll() (nvme.Completion, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	completion, found, err := r.host.Poll()
	if err != nil {
		r.Fatal(err)
	}
	return completion, found
}

func (r *rig) next() nvme.Completion {
	for {
		if completion, found := r.poll(); found {
			return completion
		}
		select {
		case <-r.interrupted:
		case <-time.After(time.Minute):
			r.Fatal("no interrupt")
		}
	}
}

func (r *rig) expect(id uint16, status nvme.Status) {
	r.Helper()
	if got := r.next(); got.ID != id || got.Status() != status {
		r.Fatalf("command %d: %v; want command %d: %v", got.ID, got.Status(), id, status)
	}
}

// expectSilence needs synctest's clock.
func (r *rig) expectSilence() {
	r.Helper()
	time.Sleep(10 * time.Second)
	if got, found := r.poll(); found {
		r.Fatalf("command %d completed", got.ID)
	}
}

func TestManyCommandsInFlight(t *testing.T) {
	for _, completions := range []int{2, 5, 33} {
		f := format(4096, 8, 1)
		n, _ := create(t, f, nil)
		r := newRig(t, n, 33, completions)
		want := tagged(f, checked(f, 0, testBlocks))
		copy(r.buffer, want)
		for _, opcode := range []nvme.Opcode{nvme.OpWrite, nvme.OpRead} {
			done := map[uint16]bool{}
			for lba := range testBlocks + 32 {
				if lba >= 32 {
					got := r.next()
					if got.Status() != nvme.Success || done[got.ID] {
						t.Fatalf("%+v", got)
					}
					done[got.ID] = true
				}
				if lba < testBlocks {
					r.submit(command(uint16(lba), opcode, checked(f, uint64(lba), 1), r.buffer[lba*4104:][:4104]))
				}
			}
			if !bytes.Equal(r.buffer[:len(want)], want) {
				t.Fatal("wrong data")
			}
			clear(r.buffer)
		}
	}
}

func cachedRead(t testing.TB) func() {
	n, _ := create(t, format(4096, 0, 0), nil)
	must.Do(n.Write(nvme.IO{Blocks: 1}, randomBytes(1, 4096)))
	r := newRig(t, n, 8, 8)
	if !n.cached.ReadCached(r.buffer[:4096], 0) {
		t.Skip("this file system can't read without waiting")
	}
	request := command(1, nvme.OpRead, nvme.IO{Blocks: 1}, r.buffer[:4096])
	return func() {
		_, _ = r.host.Submit(&request)
		_ = r.host.Ring()
		if got, found := r.poll(); !found || got.Status() != nvme.Success {
			t.Fatalf("the read didn't complete in the ring: %+v", got)
		}
	}
}

func TestCachedReadCompletesInTheRingWithoutAllocating(t *testing.T) {
	if allocations := testing.AllocsPerRun(100, cachedRead(t)); allocations != 0 {
		t.Fatal(allocations)
	}
}

func BenchmarkCachedRead(b *testing.B) {
	for read := cachedRead(b); b.Loop(); {
		read()
	}
}

func TestUncachedReadGoesToAWorker(t *testing.T) {
	n, _ := create(t, format(4096, 0, 0), nil)
	io := nvme.IO{Blocks: testBlocks, Control: nvme.FUA}
	want := tagged(n.Info().Format, io)
	must.Do(n.Write(io, want))
	must.Do(unix.Fadvise(n.storage.(*fileStorage).fd, 4096, 0, unix.FADV_DONTNEED))
	r := newRig(t, n, 2, 2)
	r.submit(command(1, nvme.OpRead, nvme.IO{Blocks: testBlocks}, r.buffer[:len(want)]))
	r.expect(1, nvme.Success)
	if !bytes.Equal(r.buffer[:len(want)], want) {
		t.Fatal("wrong data")
	}
}

func TestBadDataPointerIsAStatus(t *testing.T) {
	forFormats(t, []nvme.Format{format(512, 0, 0), format(512, 8, 1)}, func(t *testing.T, f nvme.Format) {
		n, _ := create(t, f, nil)
		r, forbidden := newRig(t, n, 4, 4), mapMemory(t, 4096, unix.PROT_NONE)
		for _, address := range []uint64{0, 8, dma.Address(forbidden), 1 << 55, 1<<64 - 8} {
			for _, c := range []nvme.Command{
				nvme.IO{Blocks: 1}.Command(nvme.OpRead, 1), nvme.IO{Blocks: 1}.Command(nvme.OpWrite, 1), nvme.DeallocateRanges(1, 1),
			} {
				c.Data = nvme.AddressSGL(address, uint32(f.ExtendedSize()))
				r.submit(c)
				r.expect(0, nvme.DataTransferError)
			}
		}
	})
}

func TestBadSubmissionGetsItsStatus(t *testing.T) {
	n, _ := create(t, format(512, 0, 0), nil)
	r := newRig(t, n, 4, 4)
	must.FailWith(t, "Attach", r.drive.Attach(1, n), syscall.EEXIST)
	must.FailWith(t, "Attach", r.drive.Attach(0, n), syscall.EINVAL)
	for want, spoil := range map[nvme.Status]func(*nvme.Command){
		nvme.InvalidNamespace: func(c *nvme.Command) { c.NSID = nvme.AllNamespaces },
		nvme.InvalidOpcode:    func(c *nvme.Command) { c.Opcode = 0x55 },
		nvme.InvalidField:     func(c *nvme.Command) { c.Flags = 0 },
		nvme.InvalidSGLType:   func(c *nvme.Command) { c.Data.Type = nvme.SGLKeyed },
		nvme.InvalidSGLLength: func(c *nvme.Command) { c.CDW12++ },
		nvme.LBAOutOfRange:    func(c *nvme.Command) { c.CDW11 = 1 },
		nvme.Success:          func(*nvme.Command) {},
	} {
		c := command(9, nvme.OpRead, nvme.IO{Blocks: 1}, r.buffer[:512])
		spoil(&c)
		r.submit(c)
		r.expect(9, want)
	}
}

func TestHeldSyncHoldsOnlyFlushAndFUA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, held := createHeld(t)
		r := newRig(t, n, 64, 64)
		block := r.buffer[:512]
		for range workers {
			r.submit(nvme.NewCommand(nvme.OpFlush, 1), nvme.NewCommand(nvme.OpFlush, nvme.AllNamespaces))
		}
		r.submit(command(0, nvme.OpWrite, nvme.IO{Blocks: 1, Control: nvme.FUA}, block))
		r.expectSilence()
		for _, opcode := range []nvme.Opcode{nvme.OpWrite, nvme.OpRead} {
			r.submit(command(1, opcode, nvme.IO{Blocks: 1}, block))
			r.expect(1, nvme.Success)
		}
		held.results <- syscall.EIO
		for range 2*workers + 1 {
			r.expect(0, nvme.WriteFault)
		}
	})
}

func TestStalledDriveIsSilentAndFailedOneInterrupts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, held := createHeld(t)
		r := newRig(t, n, 4, 4)
		r.drive.Stall()
		r.submit(command(1, nvme.OpRead, nvme.IO{Blocks: 1}, r.buffer[:512]))
		r.expectSilence()
		r.drive.Resume()
		r.expect(1, nvme.Success)

		r.submit(nvme.NewCommand(nvme.OpFlush, 1))
		r.expectSilence()
		if len(r.interrupted) > 0 {
			<-r.interrupted
		}
		r.drive.Fail()
		<-r.interrupted
		held.results <- nil
		synctest.Wait()
		_, _, err := r.host.Poll()
		must.FailWith(t, "Poll", err, qpair.ErrFailed)
		must.FailWith(t, "Ring", r.host.Ring(), qpair.ErrFailed)
	})
}

func TestHostThatRingsNoBellIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, _ := create(t, format(512, 0, 0), nil)
		r := newRig(t, n, 4, 4)
		r.expectSilence()
		copy(r.memory.Submissions, nvme.Bytes(new(command(5, nvme.OpRead, nvme.IO{Blocks: 1}, r.buffer[:512]))))
		atomic.StoreUint32((*uint32)(unsafe.Pointer(&r.memory.SubmissionTail[0])), 1)
		r.expect(5, nvme.Success)
	})
}
