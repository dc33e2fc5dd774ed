package backing

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/test/must"
)

func watchNewFile(t *testing.T, size int64) (*Guard, *os.File) {
	file := must.Get(os.Create(filepath.Join(t.TempDir(), "file")))
	t.Cleanup(func() { _ = file.Close() })
	must.Do(file.Truncate(size))
	guard := must.Get(Watch(file, size))
	t.Cleanup(guard.Close)
	return guard, file
}

func TestEveryTruncationIsNoticedAndRemembered(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 200 {
		size := 1 + random.Int64N(5*int64(os.Getpagesize()))
		cut := random.Int64N(size)
		guard, file := watchNewFile(t, size)
		must.Do(os.Truncate(file.Name(), cut))
		// Only a cut within the last page must be seen before the file grows again.
		if cut <= guard.lastPageOffset && random.IntN(2) == 0 {
			must.Do(file.Truncate(size))
		}
		first := guard.CheckData(cut + 1)
		must.Do(file.Truncate(size))
		if later := guard.CheckStored(); !errors.Is(first, ErrTruncated) || !errors.Is(later, ErrTruncated) {
			t.Fatalf("a cut from %d to %d bytes gave %v, and later %v", size, cut, first, later)
		}
	}
}

func TestOrdinaryUseRaisesNoAlarm(t *testing.T) {
	const size = 1 << 20
	guard, file := watchNewFile(t, size)
	data := bytes.Repeat([]byte{7}, size)
	must.Get(file.WriteAt(data, 0))
	must.Do(file.Sync())
	if !bytes.Equal(must.Get(os.ReadFile(file.Name())), data) {
		t.Error("the canary reached the file")
	}
	// Not every file system does these two.
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size)
	must.Do(file.Truncate(2 * size))
	must.Do(file.Truncate(size))
	must.Do(os.Rename(file.Name(), file.Name()+".moved"))
	if err := guard.CheckStored(); err != nil {
		t.Error(err)
	}
}

func TestAFileThatLostItsNameIsNotStored(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"deleted": os.Remove,
		"renamed over": func(path string) error {
			return errors.Join(os.WriteFile(path+".new", nil, 0o600), os.Rename(path+".new", path))
		},
		"moved aside for another": func(path string) error {
			return errors.Join(os.Rename(path, path+".old"), os.WriteFile(path, nil, 0o600))
		},
	} {
		guard, file := watchNewFile(t, 8192)
		must.Do(change(file.Name()))
		if err := guard.CheckStored(); !errors.Is(err, ErrDeleted) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestWithoutACanaryTheSizeIsChecked(t *testing.T) {
	// A file that is open only for writing can't be mapped.
	file := must.Get(os.OpenFile(filepath.Join(t.TempDir(), "file"), os.O_CREATE|os.O_WRONLY, 0o600))
	defer file.Close()
	must.Do(file.Truncate(1 << 20))
	guard := must.Get(Watch(file, 1<<20))
	defer guard.Close()
	must.Do(file.Truncate(4096))
	if err := guard.CheckData(1); !errors.Is(err, ErrTruncated) {
		t.Errorf("got %v", err)
	}
}
