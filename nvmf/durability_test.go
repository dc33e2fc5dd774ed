package nvmf

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/nvme/drive"
	"github.com/softverbs/softverbs/test/must"
)

// heldSync is a Storage whose syncs wait for their results.
type heldSync struct {
	Storage
	entered chan struct{}
	results chan error
}

func (h *heldSync) Sync() error {
	h.entered <- struct{}{}
	return errors.Join(<-h.results, h.Storage.Sync())
}

func (r *rig) serveHeld() *heldSync {
	held, image := &heldSync{entered: make(chan struct{}, 100), results: make(chan error)}, r.image("disk")
	image.Wrap = func(file Storage, _ NamespaceInfo) Storage { held.Storage = file; return held }
	r.serve(image)
	return held
}

func TestFlushAndFUAWaitForTheSyncAndReportItsError(t *testing.T) {
	for name, durable := range map[string]IO{"flush": {Op: Flush}, "FUA": {Op: Write, Flags: FUA, Blocks: 1, Data: make([]byte, 512)}} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				held := r.serveHeld()
				defer close(held.results)
				_, n := r.connect(HostOptions{})
				for _, c := range []struct{ result, want error }{{nil, nil}, {syscall.EIO, WriteFault}} {
					done, ctx := make(chan error, 1), r.context()
					go func() { done <- n.Run(ctx, []IO{durable}, nil) }()
					<-held.entered
					// Other commands go on meanwhile.
					for range 20 {
						must.Get(n.WriteAt(make([]byte, 512), 512))
					}
					if len(done) > 0 {
						t.Fatal("it completed before the sync")
					}
					held.results <- c.result
					must.FailWith(t, "after the sync", <-done, c.want)
				}
				must.FailWith(t, "a flush after a failed one", n.Sync(), WriteFault)
			})
		})
	}
}

// cuttable is a volatile cache that, once the power is off, syncs no more.
type cuttable struct {
	*drive.VolatileCache
	off atomic.Bool
}

func (c *cuttable) Sync() error {
	if c.off.Load() {
		return syscall.EIO
	}
	return c.VolatileCache.Sync()
}

func TestTheHostCarriesOnAfterAPowerCut(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		var cache *cuttable
		image := r.image("disk")
		image.Wrap = func(file Storage, info NamespaceInfo) Storage {
			cache = &cuttable{VolatileCache: drive.NewVolatileCache(file, info.ExtendedBlockSize())}
			return cache
		}
		restart := func() {
			cache.off.Store(true)
			_ = r.target.Close()
			r.serve(image)
		}
		_, n := r.serve(image).connect(HostOptions{})
		data := noise(1, 3*512)
		must.Get(n.WriteAt(data[:512], 0))
		must.Do(n.Sync())
		restart()
		must.Do(n.Run(r.context(), []IO{{Op: Write, Flags: FUA, LBA: 1, Blocks: 1, Data: data[512:1024]}}, nil))
		must.Get(n.WriteAt(data[1024:], 1024))
		restart()
		clear(data[1024:])
		back := make([]byte, len(data))
		must.Get(n.ReadAt(back, 0))
		if !bytes.Equal(back, data) {
			t.Error("the flushed and the FUA block should have survived, and the third not")
		}
	})
}

func TestCommandsInFlightAreSentAgain(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		_, n := r.serve().connect(HostOptions{})
		const size, depth = 4096, 16
		data, ios, next := noise(2, 4<<20), make([]IO, depth), 0
		aim := func(io *IO) bool {
			if next%300 == 299 {
				must.Do(r.target.Close())
				r.serve()
			}
			if next*size == len(data) {
				return false
			}
			*io = IO{Op: Write, LBA: uint64(next * size / 512), Blocks: size / 512, Data: data[next*size:][:size]}
			next++
			return true
		}
		for i := range ios {
			aim(&ios[i])
		}
		must.Do(n.Run(r.context(), ios, aim))
		if !bytes.Equal(must.Get(os.ReadFile(r.image("disk").Path)), data) {
			t.Error("the file isn't what was written")
		}
	})
}

func TestTheHostGivesUpOnAMissingOrDifferentTarget(t *testing.T) {
	r := newRig(t, offloaded).serve()
	_, n := r.connect(HostOptions{Reconnect: 50 * time.Millisecond})
	must.Do(r.target.Close())
	must.FailWith(t, "without a target", n.Sync(), syscall.ECONNREFUSED)
	r.serve(r.image("other"))
	must.FailWith(t, "with another namespace", n.Sync(), syscall.ESTALE)
	must.Do(r.target.Close())
	r.serve()
	must.Do(n.Sync())
}

func TestACancelledRunLeavesTheHostUsable(t *testing.T) {
	r := newRig(t, offloaded)
	held := r.serveHeld()
	defer close(held.results)
	_, n := r.connect(HostOptions{})
	ctx, cancel := context.WithCancel(r.context())
	go func() { <-held.entered; cancel() }()
	must.FailWith(t, "the flush", n.Run(ctx, []IO{{Op: Flush}}, nil), context.Canceled)
	must.Get(n.ReadAt(make([]byte, 512), 0))
}

func TestTheTargetResetsADriveThatTimedOut(t *testing.T) {
	needsOffload(t)
	for _, mode := range []string{offloaded, offloadOnly} {
		r := newRig(t, mode)
		r.options.DriveTimeout = 300 * time.Millisecond
		held := r.serveHeld()
		_, n := r.connect(HostOptions{})
		go func() { _ = n.Sync() }()
		<-held.entered
		eventually(t, "the hosts to be dropped", func() bool { return r.target.Stats()[0].Controllers == 0 })
		if _, err := Connect(r.context(), r.hostDevice, "127.0.0.1", HostOptions{}); err == nil {
			t.Error("a host connected while the drive was stuck")
		}
		close(held.results)
		must.Get(n.ReadAt(make([]byte, 512), 0))
		if r.device.Counters()["offloaded_reads"] == 0 {
			t.Error("offload did not come back")
		}
	}
}

func TestAFailedDriveTakesOnlyItsSubsystemDown(t *testing.T) {
	needsOffload(t)
	r := newRig(t, offloaded)
	r.serveAll(Subsystem{NQN: testNQN, Namespaces: []Image{r.image("a")}}, Subsystem{NQN: testNQN + "2", Namespaces: []Image{r.image("b")}})
	_, failing := r.connect(HostOptions{NQN: testNQN, Reconnect: -1})
	_, other := r.connect(HostOptions{NQN: testNQN + "2", Reconnect: -1})
	r.target.subsystems[0].drive.Fail()
	eventually(t, "the hosts to be dropped", func() bool { return r.target.Stats()[0].Controllers == 0 })
	if failing.Sync() == nil {
		t.Error("a failed drive flushed")
	}
	must.Do(other.Sync())
}
