package pmem_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/pmem"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func flush(store mr.Store, memory []byte) error {
	result := make(chan error)
	store.Sync(memory, func(err error) { result <- err })
	return <-result
}

func TestOnlyBytesThatTheFileKeptAreCalledStored(t *testing.T) {
	const size, regionOffset, cut = 1 << 20, 128 << 10, 200_000
	path := filepath.Join(local.DurableDir(t), "file")
	memory := local.MapPath(t, path, size)
	// The advice splits the mapping, so the region has two extents.
	must.Do(unix.Madvise(memory[regionOffset+64<<10:], unix.MADV_RANDOM))
	store := must.Get(pmem.Files{}.Open(memory[regionOffset:]))
	defer store.Close()
	for _, length := range []int64{cut, size} {
		must.Do(os.Truncate(path, length))
		if err := flush(store, memory[regionOffset:cut]); err != nil {
			t.Errorf("at %d bytes, what was kept gave %v", length, err)
		}
		for _, lost := range [][]byte{memory[cut : cut+1], memory[regionOffset:], memory[size-8:]} {
			if err := flush(store, lost); err == nil || !strings.Contains(err.Error(), "truncated to 200000 bytes") {
				t.Errorf("at %d bytes, what was lost gave %v", length, err)
			}
		}
	}
	again := must.Get(pmem.Files{}.Open(memory))
	defer again.Close()
	if err := flush(again, memory); err != nil {
		t.Errorf("a new region gave %v", err)
	}
}

func TestAFileMayGrowIntoItsRegion(t *testing.T) {
	path := filepath.Join(local.DurableDir(t), "file")
	memory := local.MapPath(t, path, 4096)
	must.Do(os.Truncate(path, 100))
	store := must.Get(pmem.Files{}.Open(memory))
	defer store.Close()
	if err := flush(store, memory[:101]); err == nil || !strings.Contains(err.Error(), "only 100 bytes") {
		t.Errorf("a byte beyond the end gave %v", err)
	}
	must.Do(os.Truncate(path, 4096))
	if err := flush(store, memory); err != nil {
		t.Error(err)
	}
}

func TestTheOwnersCheckFailsAFlushUntilItIsStopped(t *testing.T) {
	memory := local.MapFile(t, 4096)
	store := must.Get(pmem.Files{}.Open(memory))
	defer store.Close()
	errGone := errors.New("gone")
	stop := must.Get(pmem.AfterSync(memory, func() error { return errGone }))
	during := flush(store, memory)
	stop()
	if after := flush(store, memory); !errors.Is(during, errGone) || after != nil {
		t.Errorf("got %v, and afterwards %v", during, after)
	}
}

func TestARegionLeavesTheProgramsLocksAlone(t *testing.T) {
	path := filepath.Join(local.DurableDir(t), "file")
	memory := local.MapPath(t, path, 4096)
	file := must.Get(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	must.Do(unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	must.Get(pmem.Files{}.Open(memory)).Close()
	found := unix.Flock_t{Type: unix.F_WRLCK}
	must.Do(unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &found))
	if found.Type == unix.F_UNLCK {
		t.Error("the lock has gone")
	}
}
