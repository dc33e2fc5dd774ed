package nvmf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestRandomReadsAndWritesMatchTheRawImage(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		r.serve()
		const workers, part = 8, 512 << 10
		_, first := r.connect(HostOptions{})
		_, second := r.connect(HostOptions{Queues: 2, QueueDepth: 1})
		model := make([]byte, workers*part)
		var all sync.WaitGroup
		for worker := range workers {
			all.Go(func() {
				n := first
				if worker%2 == 1 {
					n = second
				}
				random := rand.New(rand.NewPCG(uint64(worker), 0))
				for step := range 40 {
					length := 1 + random.IntN(part>>random.IntN(12))
					at := worker*part + random.IntN(part-length+1)
					data := noise(byte(step), length)
					if step%2 == 0 {
						must.Get(n.WriteAt(data, int64(at)))
						copy(model[at:], data)
						continue
					}
					must.Get(n.ReadAt(data, int64(at)))
					if !bytes.Equal(data, model[at:][:length]) {
						t.Errorf("worker %d, step %d: %d bytes at %d differ", worker, step, length, at)
					}
				}
			})
		}
		all.Wait()
		must.Do(first.Sync())
		if !bytes.Equal(must.Get(os.ReadFile(r.image("disk").Path)), model) {
			t.Error("the file isn't what was written")
		}
		done, counters := r.target.Stats()[0].Namespaces[0], r.device.Counters()
		if r.mode == software {
			done.Reads = 0
			done.Writes = 0
		}
		if counters["offloaded_reads"] != done.Reads || counters["offloaded_writes"] != done.Writes {
			t.Errorf("the drive did %+v, and the device %v", done, counters)
		}
	})
}

func TestANamespaceEndsAsAFileDoes(t *testing.T) {
	r := newRig(t, offloaded)
	image, data := r.image("disk"), noise(1, 1024)
	must.Do(os.WriteFile(image.Path, data, 0o600))
	image.Size = 0
	host, n := r.serve(image).connect(HostOptions{})
	must.Do(iotest.TestReader(io.NewSectionReader(n, 0, 1024), data))
	if count, err := n.ReadAt(make([]byte, 25), 1000); count != 24 || !errors.Is(err, io.EOF) {
		t.Errorf("a read past the end gave %d, %v", count, err)
	}
	_, err := n.WriteAt(make([]byte, 25), 1000)
	must.FailWith(t, "a write past the end", err, syscall.ENOSPC)
	if !bytes.Equal(must.Get(os.ReadFile(image.Path)), data) {
		t.Error("part of it was written")
	}
	must.Do(host.Close())
	_, err = n.ReadAt(data, 0)
	must.FailWith(t, "a read after Close", err, syscall.ENOTCONN)
}

func TestEachFormatRoundTrips(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		formats := []Format{
			{512, 0, 0}, {4096, 0, 0}, {512, 8, 0}, {512, 8, 1}, {512, 8, 2}, {512, 8, 3}, {4096, 8, 1},
			{4096, 64, 0}, {4096, 64, 2}, {512, 13, 0}, {4096, 13, 1}, {4096, 65535, 0},
		}
		var images []Image
		for i, format := range formats {
			image := r.image(fmt.Sprint(i))
			image.Format = format
			image.Size = 128 * int64(format.BlockSize)
			images = append(images, image)
		}
		host, _ := r.serve(images...).connect(HostOptions{})
		for i, n := range host.Namespaces() {
			format := formats[i]
			data, back := noise(byte(i), 100*format.BlockSize+5), make([]byte, 100*format.BlockSize+5)
			must.Get(n.WriteAt(data, 3))
			must.Get(n.ReadAt(back, 3))
			if n.Info().Format != format || !bytes.Equal(back, data) {
				t.Errorf("%+v: other data came back, from %+v", format, n.Info())
			}
			// Without PRACT or checks, the metadata is the host's own.
			data = noise(99, 3*(format.BlockSize+format.MetadataSize))
			back = make([]byte, 3*(format.BlockSize+format.MetadataSize))
			must.Do(n.Run(r.context(), []IO{{Op: Write, LBA: 120, Blocks: 3, Data: data}}, nil))
			must.Do(n.Run(r.context(), []IO{{LBA: 120, Blocks: 3, Data: back}}, nil))
			if !bytes.Equal(back, data) {
				t.Errorf("%+v: other metadata came back", format)
			}
			if format.Protection == 0 {
				continue
			}
			file := must.Get(os.OpenFile(images[i].Path, os.O_WRONLY, 0))
			must.Get(file.WriteAt([]byte("damage"), int64(7*(format.BlockSize+format.MetadataSize)+20)))
			must.Do(file.Close())
			_, err := n.ReadAt(back[:1], int64(7*format.BlockSize))
			must.FailWith(t, fmt.Sprintf("%+v: a damaged block", format), err, GuardError)
			must.Get(n.ReadAt(back[:1], int64(8*format.BlockSize)))
		}
	})
}

func TestTagsAreCheckedAsAsked(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		image := r.image("disk")
		image.Format = Format{512, 8, 2}
		_, n := r.serve(image).connect(HostOptions{})
		run := func(io IO) error { return n.Run(r.context(), []IO{io}, nil) }
		must.Do(run(IO{Op: Write, Flags: PRACT, Blocks: 2, Data: noise(1, 1024), RefTag: 50, AppTag: 0xAB}))
		read := IO{Flags: CheckGuard | CheckAppTag | CheckRefTag, Blocks: 2, Data: make([]byte, 1040), RefTag: 50, AppTag: 0xAB, AppMask: 0xFFFF}
		must.Do(run(read))
		if !bytes.HasSuffix(read.Data, []byte{0, 0xAB, 0, 0, 0, 51}) {
			t.Errorf("the last tag is % x", read.Data[1032:])
		}
		wrongApp, wrongRef, write := read, read, read
		wrongApp.AppTag = 0xAC
		wrongRef.RefTag = 51
		write.Op = Write
		must.FailWith(t, "another application tag", run(wrongApp), AppTagError)
		must.FailWith(t, "another reference tag", run(wrongRef), RefTagError)
		must.Do(run(write))
		write.Data[0]++
		must.FailWith(t, "a write that doesn't match its guard", run(write), GuardError)
	})
}

func TestZeroingIsAdvertisedOnlyWhereItIsServed(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		host, n := r.serve().connect(HostOptions{})
		data := noise(1, 4096)
		must.Get(n.WriteAt(data, 0))
		err := n.Run(r.context(), []IO{{Op: WriteZeroes, LBA: 1, Blocks: 2}, {Op: Deallocate, LBA: 5, Blocks: 1}}, nil)
		if c := host.Controller(); r.mode == offloadOnly {
			must.FailWith(t, "zeroing", err, syscall.EOPNOTSUPP)
			if c.WriteZeroes || c.Deallocate {
				t.Errorf("advertised %+v", c)
			}
			return
		}
		clear(data[512:1536])
		clear(data[2560:3072])
		back := make([]byte, 4096)
		must.Get(n.ReadAt(back, 0))
		if err != nil || !bytes.Equal(back, data) {
			t.Errorf("other data came back, after %v", err)
		}
	})
}

func TestAReadOnlyNamespaceRefusesWrites(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		image := r.image("disk")
		must.Do(os.WriteFile(image.Path, make([]byte, image.Size), 0o600))
		image.ReadOnly = true
		_, n := r.serve(image).connect(HostOptions{})
		_, err := n.WriteAt(make([]byte, 512), 0)
		must.FailWith(t, "a write", err, WriteProtected)
		if !n.Info().ReadOnly {
			t.Error("the host wasn't told")
		}
	})
}

func TestSubsystemsAreApartAndKeepTheirHostLists(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		const private = testNQN + ":private"
		r.serveAll(Subsystem{NQN: testNQN, Namespaces: []Image{r.image("a")}}, Subsystem{private, []string{testHost}, []Image{r.image("b")}})
		_, open := r.connect(HostOptions{}) // A stranger sees only one.
		_, err := Connect(r.context(), r.hostDevice, "127.0.0.1", HostOptions{NQN: private})
		must.FailWith(t, "a stranger", err, HostNotAllowed)
		if _, err = Connect(r.context(), r.hostDevice, "127.0.0.1", HostOptions{HostNQN: testHost}); err == nil || !strings.Contains(err.Error(), private) {
			t.Errorf("with a choice of two: %v", err)
		}
		if found := must.Get(Discover(r.context(), r.hostDevice, "127.0.0.1", HostOptions{HostNQN: testHost})); len(found) != 2 || found[1] != (DiscoveryEntry{private, "127.0.0.1:4420"}) {
			t.Errorf("discovered %v", found)
		}
		_, closed := r.connect(HostOptions{NQN: private, HostNQN: testHost})
		must.Get(open.WriteAt([]byte("a"), 0))
		must.Get(closed.WriteAt([]byte("b"), 0))
		for _, name := range []string{"a", "b"} {
			if got := must.Get(os.ReadFile(r.image(name).Path))[:1]; string(got) != name {
				t.Errorf("image %s starts %q", name, got)
			}
		}
	})
}

func TestATargetRefusesABusyOrDifferentImage(t *testing.T) {
	r := newRig(t, offloaded).serve()
	start := func(image Image) error {
		target, err := NewTarget(r.device, TargetOptions{Subsystems: []Subsystem{{Namespaces: []Image{image}}}})
		if err == nil {
			err = errors.Join(errors.New("it started"), target.Close())
		}
		return err
	}
	image := r.image("disk")
	must.FailWith(t, "a second writer", start(image), syscall.EBUSY)
	must.Do(r.target.Close())
	image.BlockSize = 4096
	must.FailWith(t, "another format", start(image), syscall.EINVAL)
}

func TestPipelinedReadsAllocateNothing(t *testing.T) {
	local.SkipUnderRace(t)
	r := newRig(t, offloaded).serve()
	_, n := r.connect(HostOptions{})
	must.Get(n.WriteAt(make([]byte, 4096), 0))
	ios, ctx := make([]IO, 32), r.context()
	for i := range ios {
		ios[i] = IO{Blocks: 8, Data: make([]byte, 4096)}
	}
	const reads = 10000
	count := testing.AllocsPerRun(1, func() {
		left := reads
		must.Do(n.Run(ctx, ios, func(*IO) bool { left--; return left > 0 }))
	})
	// Registering the buffers takes some allocations.
	if count > reads/10 {
		t.Errorf("%v allocations for %d reads", count, reads)
	}
}
