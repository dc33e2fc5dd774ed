package durablelog

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

// rig is a server in a simulated fabric.
type rig struct {
	*rdmatest.Fabric
	t       testing.TB
	server  *rdmatest.Host
	file    *rdmatest.File
	address string
}

func simulate(t testing.TB, size int, faults rdmatest.Faults, body func(*rig)) {
	t.Helper()
	rdmatest.Run(t, rdmatest.Options{Faults: faults}, func(f *rdmatest.Fabric) {
		empty := make([]byte, size)
		copy(empty, header{uint64(len(empty)), 7}.firstPage())
		r := &rig{Fabric: f, t: t, server: f.NewHost(rdmatest.HostOptions{})}
		listener := must.Get(r.server.Device().Listen(7471))
		r.file = r.server.NewFile(empty)
		r.address = listener.Addr().String()
		r.server.Go(func() {
			served := &server{memory: r.file.Bytes(), blocks: r.file.Bytes(), afterWriter: func() {}, checkFile: func() error { return nil }}
			if err := served.run(t.Context(), listener, func(client func()) { r.server.Go(client) }); err != nil {
				t.Error(err)
			}
		})
		body(r)
	})
}

func (r *rig) host() *rdmatest.Host { return r.NewHost(rdmatest.HostOptions{}) }

func (r *rig) writer(h *rdmatest.Host) *Writer {
	return must.Get(DialWriter(r.t.Context(), h.Device(), r.address))
}

func (r *rig) append(w *Writer, data string) error {
	_, err := w.Append(r.t.Context(), strings.NewReader(data))
	return err
}

func (r *rig) expect(want ...string) {
	r.t.Helper()
	if got, err := readAll(r.file.Bytes()); err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("the log has %.20q (%v), want %.20q", got, err, want)
	}
}

func readAll(memory []byte) (records []string, err error) {
	log, err := NewReader(bytes.NewReader(memory))
	if err != nil {
		return nil, err
	}
	for record, err := range log.Records() {
		var data strings.Builder
		if err == nil {
			err = log.Copy(&data, record)
		}
		if err != nil {
			return records, err
		}
		records = append(records, data.String())
	}
	return records, nil
}

func TestRecordsOfAnySizeComeBackOverABadNetwork(t *testing.T) {
	simulate(t, 12<<20, rdmatest.Faults{Loss: 0.02, Duplicate: 0.01, Reorder: 0.01}, func(r *rig) {
		var want []string
		w := r.writer(r.host())
		for _, size := range []int{0, 1, 7, 8, 4096, smallChunk - 1, smallChunk, 0, largeChunk, 2*largeChunk + 3, r.Rand().IntN(largeChunk)} {
			data := make([]byte, size)
			for i := range data {
				data[i] = byte(r.Rand().Uint32())
			}
			want = append(want, string(data))
			if record := must.Get(w.Append(t.Context(), iotest.HalfReader(bytes.NewReader(data)))); record.Number != uint64(len(want)) {
				t.Fatalf("record %d got number %d", len(want), record.Number)
			}
		}
		r.expect(want...)
		log := must.Get(DialReader(t.Context(), r.host().Device(), r.address))
		for i := range want {
			var got strings.Builder
			if err := log.Copy(&got, must.Get(log.Find(uint64(i+1)))); err != nil || got.String() != want[i] {
				t.Errorf("record %d differs: %v", i+1, err)
			}
		}
	})
}

func TestARecordMayFillTheLogAndAFailedOneLeavesItUsable(t *testing.T) {
	const room = 40_000
	simulate(t, int(SizeFor(1, room))+5, rdmatest.Faults{}, func(r *rig) {
		w, largest := r.writer(r.host()), strings.Repeat("x", room)
		if err := r.append(w, largest+"!"); !errors.Is(err, ErrFull) {
			t.Errorf("one byte too many: %v", err)
		}
		broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
		if _, err := w.Append(t.Context(), broken); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("a source that fails: %v", err)
		}
		r.expect()
		if first, second := r.append(w, largest), r.append(w, ""); first != nil || !errors.Is(second, ErrFull) {
			t.Errorf("got %v, and then %v", first, second)
		}
		r.expect(largest)
	})
}

func TestASecondWriterIsRefusedUntilTheFirstHasGone(t *testing.T) {
	simulate(t, 1<<16, rdmatest.Faults{}, func(r *rig) {
		first, other := r.writer(r.host()), r.host()
		r.Sleep(time.Minute)
		if _, err := DialWriter(t.Context(), other.Device(), r.address); !errors.Is(err, ErrBusy) {
			t.Errorf("got %v", err)
		}
		if err := errors.Join(r.append(first, "a"), first.Close(), r.append(r.writer(other), "b")); err != nil {
			t.Error(err)
		}
		r.expect("a", "b")
	})
}

func TestAWriterThatDiesAtAnyMomentDoesntBlockTheNext(t *testing.T) {
	long, outcomes := strings.Repeat("long", smallChunk), map[int]int{}
	for moment := time.Duration(0); moment < time.Millisecond; moment += 13 * time.Microsecond {
		simulate(t, 1<<17, rdmatest.Faults{Delay: 20 * time.Microsecond}, func(r *rig) {
			crashing, acknowledged := r.host(), false
			crashing.Go(func() { acknowledged = r.append(r.writer(crashing), long) == nil })
			r.Sleep(moment)
			crashing.Crash()
			// One that died in its handshake holds the log until the connection manager gives up.
			next := r.host().Device()
			w, err := DialWriter(t.Context(), next, r.address)
			for ; errors.Is(err, ErrBusy) && r.Now() < 9*time.Second; w, err = DialWriter(t.Context(), next, r.address) {
				r.Sleep(100 * time.Millisecond)
			}
			if err != nil {
				t.Fatalf("after a crash at %v: %v", moment, err)
			}
			record := must.Get(w.Append(t.Context(), strings.NewReader("next")))
			outcomes[int(record.Number)]++
			if record.Number == 1 && !acknowledged {
				r.expect("next")
			} else {
				r.expect(long, "next")
			}
		})
	}
	if outcomes[1] == 0 || outcomes[2] == 0 {
		t.Errorf("the crashes didn't span the commit: %v", outcomes)
	}
}

func TestAReplacedWriterChangesNoByte(t *testing.T) {
	simulate(t, 1<<16, rdmatest.Faults{}, func(r *rig) {
		cutOff := r.host()
		old := r.writer(cutOff)
		r.Sleep(time.Millisecond)
		r.Partition(cutOff, r.server)
		if err := r.append(r.writer(r.host()), "new"); err != nil {
			t.Fatal(err)
		}
		r.Heal()
		before := bytes.Clone(r.file.Bytes())
		if r.append(old, "old") == nil {
			t.Error("it appended")
		}
		// Nor does its key work on another connection.
		again := must.Get(dial(t.Context(), cutOff.Device(), r.address, readerHello))
		if err := again.conn.Do(t.Context(), rdma.WriteInline([]byte("old"), old.remote)); !errors.Is(err, rdma.RemoteAccessError) {
			t.Errorf("got %v", err)
		}
		if !bytes.Equal(before, r.file.Bytes()) {
			t.Error("the log changed")
		}
	})
}

func TestAReadersKeyCantWrite(t *testing.T) {
	simulate(t, 1<<16, rdmatest.Faults{}, func(r *rig) {
		c := must.Get(dial(t.Context(), r.host().Device(), r.address, readerHello))
		c.remote.Access |= rdma.RemoteWrite
		if err := c.conn.Do(t.Context(), rdma.AtomicWrite(c.remote, 0)); !errors.Is(err, rdma.RemoteAccessError) {
			t.Errorf("got %v", err)
		}
		r.expect()
	})
}

func TestAStorageErrorCommitsNothing(t *testing.T) {
	simulate(t, 1<<16, rdmatest.Faults{}, func(r *rig) {
		r.file.Fail(syscall.EIO)
		if err := r.append(r.writer(r.host()), "lost"); !errors.Is(err, rdma.RemoteOperationError) {
			t.Errorf("got %v", err)
		}
		r.expect()
	})
}
