package drive

import (
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/test/must"
)

// heldStorage's syncs wait for their result, if it has a channel. It has no cached reads.
type heldStorage struct {
	Storage
	results chan error
	syncs   atomic.Int32
}

func (h *heldStorage) Sync() error {
	h.syncs.Add(1)
	if h.results == nil {
		return nil
	}
	return <-h.results
}

func createHeld(t *testing.T) (*Namespace, *heldStorage) {
	held := &heldStorage{results: make(chan error)}
	n, _ := create(t, format(512, 0, 0), func(s Storage, _ Info) Storage { held.Storage = s; return held })
	t.Cleanup(func() { close(held.results) })
	return n, held
}

func TestFlushesShareOnlyASyncThatStartsAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, held := createHeld(t)
		done := make(chan error, 10)
		for range 10 {
			go func() { done <- n.Write(nvme.IO{Blocks: 1, Control: nvme.FUA}, make([]byte, 512)) }()
			synctest.Wait()
		}
		for _, want := range []int{0, 1} {
			synctest.Wait()
			if len(done) != want {
				t.Fatalf("%d writes finished, want %d", len(done), want)
			}
			held.results <- nil
		}
		for range 10 {
			must.Do(<-done)
		}
		if got := held.syncs.Load(); got != 2 {
			t.Errorf("%d syncs", got)
		}
	})
}

func TestSyncFailureIsSticky(t *testing.T) {
	n, held := createHeld(t)
	go func() { held.results <- syscall.EIO }()
	must.FailWith(t, "Flush", n.Flush(), nvme.WriteFault)
	must.FailWith(t, "Flush", n.Flush(), syscall.EIO)
	must.FailWith(t, "WriteZeroes", n.WriteZeroes(nvme.IO{Blocks: 1, Control: nvme.FUA}), nvme.WriteFault)
	read(t, n, nvme.IO{Blocks: 1})
	must.FailWith(t, "Close", n.Close(), syscall.EIO)
}
