package conformance

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
)

func reconnect(a, b *side) {
	a.qp, b.qp = a.newQP(rdma.QPOptions{}), b.newQP(rdma.QPOptions{})
	connect(a.qp, b.qp, rdma.Path{})
}

func TestRegionsAnswerToTheirOwnAddresses(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		part := b.memory[1000:2000]
		whole := must.Get(b.pd.RegisterAll(readWrite))
		implicit := must.Get(b.pd.RegisterAll(readWrite | rdma.OnDemand))
		for name, remote := range map[string]rdma.Remote{
			"zero-based": {Address: 10, Key: must.Get(b.pd.Register(part, readWrite|rdma.ZeroBased)).All().Key},
			"chosen":     {Address: 1<<60 + 10, Key: must.Get(b.pd.RegisterAt(part, 1<<60, readWrite)).All().Key},
			"DMA-style":  {Address: whole.Buffer(part[10:]).Address, Key: whole.All().Key},
			"implicit":   {Address: implicit.Buffer(part[10:]).Address, Key: implicit.All().Key},
		} {
			a.expect(rdma.Success, rdma.WriteInline([]byte(name), remote))
			expectEqual(t, "the WRITE", string(part[10:10+len(name)]), name)
		}
		a.expect(rdma.RemoteAccessError, rdma.WriteInline([]byte{1}, rdma.Remote{Key: whole.All().Key}))
	})
}

func TestMissingMemoryGivesErrorsNotCrashes(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		pages := must.Get(unix.Mmap(-1, 0, 1<<16, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
		defer func() { must.Do(unix.Munmap(pages)) }()
		expectError(t, second(b.pd.Register(pages, readWrite)), syscall.EFAULT)
		onDemand := must.Get(b.pd.Register(pages, readWrite|rdma.RemoteAtomic|rdma.OnDemand))
		expectError(t, b.pd.Prefetch(onDemand.All(), true), syscall.EFAULT)
		expectError(t, b.pd.Prefetch(b.region.All(), true), syscall.EINVAL, "on-demand")
		for _, op := range []operation{rdma.Write, rdma.Read, fetchAdd, atomicWrite} {
			a.expect(rdma.RemoteOperationError, op(a.region.Slice(0, 8), onDemand.Remote()))
			reconnect(a, b)
		}
		for _, op := range []operation{rdma.Write, rdma.Read, fetchAdd} {
			b.expect(rdma.LocalProtectionError, op(onDemand.Slice(0, 8), a.remote))
			reconnect(a, b)
		}
		must.Do(unix.Mprotect(pages, unix.PROT_READ|unix.PROT_WRITE))
		must.Do(b.pd.Prefetch(onDemand.All(), true))
		a.expect(rdma.Success, rdma.Write(a.region.All(), onDemand.Remote()))
		expectBytes(t, "memory mapped after its registration", pages[:len(a.memory)], a.memory)
	})
}

func TestReregistrationMovesAKeyOrLeavesItWhole(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		other := make([]byte, 64)
		expectError(t, b.region.Reregister(b.pd, other, rdma.RemoteWrite), syscall.EINVAL)
		a.expect(rdma.Success, rdma.WriteInline([]byte("old"), b.remote))
		must.Do(b.region.Reregister(b.pd, other, readWrite))
		a.expect(rdma.Success, rdma.WriteInline([]byte("new"), b.region.Remote()))
		expectEqual(t, "both memories", string(b.memory[:3])+string(other[:3]), "oldnew")
		a.expect(rdma.RemoteAccessError, rdma.WriteInline([]byte("old"), b.remote))
	})
}

func TestDeviceMemoryIsReachedByCopiesAndRequests(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		memory := must.Get(b.device.NewDeviceMemory(64))
		region := must.Get(b.pd.RegisterDeviceMemory(memory, 16, 16, readWrite|rdma.RemoteAtomic))
		must.Get(memory.WriteAt(wordBytes(40), 24))
		a.expect(rdma.Success, rdma.FetchAdd(a.region.Slice(0, 8), region.Remote().At(8), 2))
		word := make([]byte, 8)
		must.Get(memory.ReadAt(word, 24))
		expectBytes(t, "the word", word, wordBytes(42))
		expectError(t, second(memory.ReadAt(word, 60)), syscall.EFAULT)
		expectError(t, second(memory.ReadAt(word, 1)), syscall.EINVAL)
		expectError(t, second(b.device.NewDeviceMemory(b.device.Capabilities().DeviceMemory)), syscall.ENOMEM)
		expectError(t, memory.Close(), syscall.EBUSY)
	})
}

func TestWindowsKeepToTheirRangeRightsAndQP(t *testing.T) {
	for _, kind := range []rdma.WindowType{rdma.Window1, rdma.Window2} {
		for name, c := range map[string]struct {
			use  func(a, b *side, window rdma.Remote) rdma.Request
			want [2]rdma.Status
		}{
			"inside":     {func(a, _ *side, w rdma.Remote) rdma.Request { return rdma.Write(a.region.Slice(0, 100), w) }, [2]rdma.Status{}},
			"outside":    {func(a, _ *side, w rdma.Remote) rdma.Request { return rdma.Write(a.region.Slice(0, 101), w) }, [2]rdma.Status{10, 10}},
			"no right":   {func(a, _ *side, w rdma.Remote) rdma.Request { return rdma.Read(a.region.Slice(0, 1), w) }, [2]rdma.Status{10, 10}},
			"another QP": {func(a, b *side, w rdma.Remote) rdma.Request { reconnect(a, b); return rdma.WriteInline([]byte{1}, w) }, [2]rdma.Status{0, 10}},
		} {
			t.Run(fmt.Sprint("type ", kind, " ", name), func(t *testing.T) {
				withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
					window := must.Get(b.pd.NewWindow(kind))
					bind, remote := window.Bind(b.region.Slice(100, 200), rdma.RemoteWrite)
					b.expect(rdma.Success, bind)
					a.expect(c.want[kind-1], c.use(a, b, remote))
					expectError(t, b.region.Close(), syscall.EBUSY, "windows")
					must.Do(errors.Join(window.Close(), b.region.Close()))
				})
			})
		}
	}
}

func TestBindsAndInvalidationsThatBreakTheRulesFail(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		bind := func(w *rdma.Window, access rdma.Access, lent rdma.Access) rdma.Request {
			request, _ := w.Bind(must.Get(b.pd.Register(b.memory, access)).All(), lent)
			return request
		}
		fails := func(want rdma.Status, requests ...rdma.Request) {
			t.Helper()
			reconnect(a, b)
			b.expect(want, requests...)
		}
		one, two := must.Get(b.pd.NewWindow(rdma.Window1)), must.Get(b.pd.NewWindow(rdma.Window2))
		fails(rdma.BindError, bind(one, readWrite, rdma.RemoteRead))
		fails(rdma.BindError, bind(one, rdma.WindowBind, rdma.RemoteWrite))
		fails(rdma.BindError, bind(one, lw|rdma.WindowBind, rdma.FlushPersistent))
		fails(rdma.BindError, bind(one, rdma.WindowBind, rdma.ZeroBased))
		fails(rdma.BindError, bind(two, rdma.WindowBind, rdma.RemoteRead), bind(two, rdma.WindowBind, rdma.RemoteRead))
		fails(rdma.LocalOperationError, rdma.Invalidate(b.remote.Key))
	})
}

func TestAFastKeyIsRegisteredInvalidatedAndReused(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		key := must.Get(b.pd.NewFastKey(rdma.FastKeyOptions{MaxPages: 4}))
		unmapped, _, _ := key.Register(readWrite, rdma.SameOrdering)
		expectError(t, b.qp.Post(unmapped), syscall.EINVAL, "page list")
		expectError(t, key.Map(0, make([]byte, 5*4096)), syscall.EINVAL, "pages")
		var remotes []rdma.Remote
		for round := range 3 {
			first, second := b.memory[9000+round:][:3000], b.memory[round:][:2000]
			must.Do(key.Map(0x1000, first, second))
			register, _, remote := key.Register(readWrite, rdma.SameOrdering)
			b.expect(rdma.Success, register)
			must.Do(b.qp.PostReceive(1))
			a.expect(rdma.Success, rdma.Write(a.region.Slice(0, 5000), remote), rdma.SendInline(nil).WithInvalidate(remote.Key))
			expectBytes(t, "the pages", slices.Concat(first, second), a.memory[:5000])
			expectEqual(t, "the invalidated key", b.received().Invalidated, remote.Key)
			remotes = append(remotes, remote)
		}
		register, _, _ := key.Register(readWrite, rdma.SameOrdering)
		b.expect(rdma.Success, register)
		a.expect(rdma.RemoteAccessError, rdma.WriteInline([]byte{1}, remotes[2]))
		reconnect(a, b)
		b.expect(rdma.BindError, register)
	})
}
