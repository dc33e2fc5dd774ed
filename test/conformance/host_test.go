package conformance

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/pmem"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var fullSize = flag.Bool("full-size", false, "move gigabytes, and hold syncs for 10 s")

func scaled[T any](quick, full T) T {
	if *fullSize {
		return full
	}
	return quick
}

func anonymous(t *testing.T, size int) []byte {
	memory := must.Get(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	t.Cleanup(func() { must.Do(unix.Munmap(memory)) })
	return memory
}

// patterned has a period that no packet's length divides.
func patterned(t *testing.T, w world, size int) []byte {
	memory, period := anonymous(t, size), randomBytes(w.Rand(), 100_003)
	for rest := memory; len(rest) > 0; {
		rest = rest[copy(rest, period):]
	}
	return memory
}

func TestARealSyncHoldsItsQPAlone(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		t.Parallel()
		release := make(chan struct{})
		w.config.Storage = pmem.Files{Msync: func(pages []byte) error {
			<-release
			return unix.Msync(pages, unix.MS_SYNC)
		}}
		// Without signs of life, these retries would run out in about a second.
		a, b := newPair(t, w, sideOptions{}, rdma.Path{Tuning: rdma.Tuning{AckTimeout: 60 * time.Millisecond}})
		other, _ := dial(a, b, rdma.ConnOptions{})
		tail := bytes.Clone(b.memory[:8])
		must.Do(a.qp.Post(rdma.WriteInline([]byte("data"), b.remote.At(8)), rdma.Flush(b.remote, rdma.Persistent).Signaled(1), rdma.AtomicWrite(b.remote, 7).Signaled(2)))
		for start := time.Now(); time.Since(start) < scaled(1500*time.Millisecond, 10*time.Second); {
			must.Do(other.Do(ctx, rdma.Read(a.region.Slice(0, 8), b.remote)))
			expectBytes(t, "the tail during the sync", a.memory[:8], tail)
			a.expectQuiet(a.sendCQ, time.Second)
		}
		close(release)
		must.Do(errors.Join(must.Get(a.sendCQ.Wait(ctx)).Err(), must.Get(a.sendCQ.Wait(ctx)).Err()))
		expectBytes(t, "the memory after it", b.memory[:12], append(wordBytes(7), "data"...))
	})
}

func TestAStorageErrorFailsEveryLaterFlushOfTheFile(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		var failed atomic.Bool
		w.config.Storage = pmem.Files{Msync: func([]byte) error {
			if failed.Swap(true) {
				return nil // as Linux does, once it has reported the error
			}
			return syscall.EIO
		}}
		a, b := newPair(t, w, sideOptions{}, rdma.Path{})
		path := filepath.Join(local.DurableDir(t), "failing")
		for range 2 {
			region := must.Get(b.pd.Register(local.MapPath(t, path, 4096), everything))
			a.expect(rdma.RemoteOperationError, rdma.Flush(region.Remote(), rdma.Persistent))
			expectError(t, b.qp.Err(), syscall.EIO)
			must.Do(region.Close())
			reconnect(a, b)
		}
		a.expect(rdma.Success, rdma.Flush(b.remote, rdma.Persistent))
	})
}

func TestConcurrentFlushesShareASync(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		const flushes = 20
		release, syncs := make(chan struct{}), new(atomic.Int32)
		w.config.Storage = pmem.Files{Msync: func([]byte) error {
			syncs.Add(1)
			<-release
			return nil
		}}
		a, b := newPair(t, w, sideOptions{}, rdma.Path{})
		for i := range uint64(flushes) {
			reconnect(a, b)
			must.Do(a.qp.Post(rdma.Flush(b.remote.Slice(100*i, 100*i+8), rdma.Persistent).Signaled(i)))
		}
		for b.counter("syncs") < flushes {
			time.Sleep(time.Millisecond)
		}
		close(release)
		for range flushes {
			must.Do(must.Get(a.sendCQ.Wait(ctx)).Err())
		}
		if syncs.Load() > 2 {
			t.Fatalf("%d FLUSHes took %d syncs", flushes, syncs.Load())
		}
	})
}

func TestOnlySharedFilesOnDisksArePersistent(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		pd := must.Get(w.open().NewPD())
		register := func(memory []byte) error { return second(pd.Register(memory, rdma.FlushPersistent)) }
		expectError(t, register(make([]byte, 100)), syscall.EINVAL, "MAP_SHARED")
		expectError(t, register(must.Get(unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_ANON))), syscall.EINVAL)
		readOnly := local.MapFile(t, 4096)
		must.Do(unix.Mprotect(readOnly, unix.PROT_READ))
		expectError(t, register(readOnly), syscall.EINVAL, "read-only")
		if inMemory, err := os.CreateTemp("/dev/shm", "softverbs-test"); err == nil && pmem.CheckDurable("/dev/shm") != nil {
			defer os.Remove(inMemory.Name())
			expectError(t, register(local.MapPath(t, inMemory.Name(), 4096)), syscall.EINVAL, "tmpfs")
		}
	})
}

func TestATruncatedFileGivesANAK(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		a, b := newPair(t, w, sideOptions{}, rdma.Path{})
		path := filepath.Join(local.DurableDir(t), "shrinking")
		remote := must.Get(b.pd.Register(local.MapPath(t, path, 1<<20), everything)).Remote()
		must.Do(os.Truncate(path, 0))
		for _, op := range []operation{rdma.Write, rdma.Read} {
			a.expect(rdma.RemoteOperationError, op(a.region.All(), remote))
			reconnect(a, b)
		}
	})
}

func TestHugeMessagesFitSmallSocketBuffers(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		w.config.SocketBuffer = 212_992
		size := scaled(32<<20, 2<<30)
		source, target := patterned(t, w, size), anonymous(t, size)
		a, b := newPair(t, w, sideOptions{}, rdma.Path{})
		ours, theirs := must.Get(a.pd.Register(target, readWrite)), must.Get(b.pd.Register(source, readWrite))
		a.expect(rdma.Success, rdma.Read(ours.All(), theirs.Remote()))
		expectEqual(t, "the READ is right", bytes.Equal(source, target), true)
		clear(source)
		a.expect(rdma.Success, rdma.Write(ours.All(), theirs.Remote()))
		expectEqual(t, "the WRITE is right", bytes.Equal(source, target), true)
		if *fullSize {
			a.expect(rdma.LocalLengthError, rdma.Write(ours.All(), theirs.Remote()).And(ours.Slice(0, 1)))
		}
	})
}

// Each writer has a device, and so a window, of its own.
func TestManyWritersFitOneSmallSocketBuffer(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		const writers = 64
		w.config.SocketBuffer = 212_992
		share := scaled(256<<10, 16<<20)
		source, target := patterned(t, w, writers*share), anonymous(t, writers*share)
		b := newSide(t, w, sideOptions{})
		remote := must.Get(b.pd.Register(target, readWrite)).Remote()
		var all sync.WaitGroup
		start := make(chan struct{})
		for i := range writers {
			a := newSide(t, w, sideOptions{size: 8})
			conn, _ := dial(a, b, rdma.ConnOptions{})
			part := must.Get(conn.Register(source[i*share:][:share], 0))
			all.Go(func() {
				<-start
				if err := conn.Do(ctx, rdma.Write(part.All(), remote.At(uint64(i*share)))); err != nil {
					t.Errorf("writer %d: %v", i, err)
				}
			})
		}
		close(start)
		all.Wait()
		expectEqual(t, "every WRITE is right", bytes.Equal(source, target), true)
	})
}

func TestRequestsDoNotAllocate(t *testing.T) {
	local.SkipUnderRace(t)
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		a, b := newPair(t, w, sideOptions{size: 1 << 20}, rdma.Path{})
		conn, server := dial(a, b, rdma.ConnOptions{})
		word := a.region.Slice(0, 8)
		requests := func() {
			must.Do(server.QP().PostReceive(1, b.region.All()))
			must.Do(conn.Do(ctx, rdma.Write(a.region.All(), b.remote), rdma.SendInline([]byte("hi")), rdma.Flush(b.remote, rdma.Global), rdma.AtomicWrite(b.remote, 1)))
			must.Do(must.Get(server.ReceiveCQ().Wait(ctx)).Err())
			must.Do(a.qp.Post(rdma.Read(a.region.Slice(0, 4096), b.remote), rdma.CompareSwap(word, b.remote, 0, 1).Signaled(1)))
			must.Do(must.Get(a.sendCQ.Wait(ctx)).Err())
		}
		// Asking whether a late peer has run does allocate, so on a busy host the best round counts.
		allocations := testing.AllocsPerRun(20, requests)
		for round := 0; round < 20 && allocations > 0; round++ {
			allocations = testing.AllocsPerRun(20, requests)
		}
		expectEqual(t, "allocations, on both sides", allocations, 0)
	})
}

const peerVariable = "SOFTVERBS_TEST_PEER"

// TestMain lets the test binary be a server in another process.
func TestMain(m *testing.M) {
	var (
		addr, link string
		port       uint16
	)
	if n, _ := fmt.Sscan(os.Getenv(peerVariable), &addr, &port, &link); n != 3 {
		os.Exit(m.Run())
	}
	device := must.Get(rdma.Open(rdma.Options{Addr: netip.MustParseAddr(addr), UDPPort: port, Link: rdma.Link(link)}))
	pd, listener := must.Get(device.NewPD()), must.Get(device.Listen(0))
	remote := must.Get(must.Get(pd.Register(make([]byte, 1<<20), readWrite)).Remote().MarshalBinary())
	fmt.Println(listener.Addr())
	for {
		must.Get(listener.Accept(ctx, rdma.ConnOptions{PD: pd, PrivateData: remote}))
	}
}

func dialProcess(t *testing.T, w *realWorld, from *side, addr string, tuning rdma.Tuning) (*rdma.Conn, rdma.Remote, *os.Process) {
	peer := exec.Command(os.Args[0])
	peer.Env = append(os.Environ(), peerVariable+"="+addr+" "+strconv.Itoa(int(w.config.UDPPort))+" "+w.config.Link)
	peer.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output := bufio.NewScanner(must.Get(peer.StdoutPipe()))
	must.Do(peer.Start())
	t.Cleanup(func() { _, _ = peer.Process.Kill(), peer.Wait() })
	output.Scan()
	conn := must.Get(from.device.Dial(ctx, output.Text(), rdma.ConnOptions{PD: from.pd, Tuning: tuning}))
	var remote rdma.Remote
	must.Do(remote.UnmarshalBinary(conn.PrivateData()))
	return conn, remote, peer.Process
}

func stop(process *os.Process) {
	must.Do(process.Signal(syscall.SIGSTOP))
	must.Get(syscall.Wait4(process.Pid, nil, syscall.WUNTRACED, nil))
}

func TestAKilledPeerEndsOnlyItsOwnConnections(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		t.Parallel()
		a := newSide(t, w, sideOptions{size: 1 << 20})
		survivor, survivorMemory, stopped := dialProcess(t, w, a, "127.0.0.1", rdma.Tuning{})
		for _, addr := range []string{"127.0.0.1", "127.0.0.2"} {
			conn, remote, process := dialProcess(t, w, a, addr, rdma.Tuning{})
			must.Do(conn.Do(ctx, rdma.Write(a.region.All(), remote)))
			must.Do(process.Kill())
			killed := time.Now()
			expectError(t, conn.Wait(ctx), syscall.ECONNRESET, "gone")
			if took := time.Since(killed); took > 5*time.Second {
				t.Errorf("the death of the peer at %s took %v to show", addr, took)
			}
		}
		// A peer that is stopped for longer than a ring holds its senders back is merely slow.
		must.Do(stopped.Signal(syscall.SIGSTOP))
		time.AfterFunc(500*time.Millisecond, func() { _ = stopped.Signal(syscall.SIGCONT) })
		write := rdma.Write(a.region.All(), survivorMemory)
		must.Do(survivor.Do(ctx, write, write, write))
	})
}

func TestSharedMemoryNeedsNoRetries(t *testing.T) {
	w := newRealWorld(t, realLinks["shm"])
	w.config.Storage = pmem.Files{Msync: func([]byte) error { time.Sleep(40 * time.Millisecond); return nil }}
	a, b := newPair(t, w, sideOptions{size: 4 << 20}, rdma.Path{Tuning: rdma.Tuning{Retries: rdma.NoRetries, AckTimeout: time.Minute}})
	read, write, flush := rdma.Read(a.region.All(), b.remote), rdma.Write(a.region.All(), b.remote), rdma.Flush(b.remote, rdma.Persistent)
	a.expect(rdma.Success, read, write, flush, write, flush, read, read, read)
	expectEqual(t, "resent packets", a.counter("retransmits"), 0)
}

func TestADatagramsHeaderHasItsLengthOnEveryLink(t *testing.T) {
	onEveryLink(t, func(t *testing.T, w world) {
		s := newSide(t, w, sideOptions{qp: rdma.QPOptions{Transport: rdma.UD}})
		must.Do(errors.Join(s.qp.Start(7), s.qp.PostReceive(1, s.region.All())))
		s.expect(rdma.Success, rdma.Send(s.region.Slice(8000, 9001)).To(rdma.Destination{Addr: s.Addr(), QP: s.qp.Number(), QKey: 7}))
		must.Do(s.received().Err())
		expectEqual(t, "the IPv4 length", int(s.memory[22])<<8|int(s.memory[23]), 20+8+12+8+1001+3+4)
	})
}
