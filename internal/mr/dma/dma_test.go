package dma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func mapPage(t *testing.T, fd, protection, flags int) []byte {
	t.Helper()
	page, err := unix.Mmap(fd, 0, os.Getpagesize(), protection, flags)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(page) })
	return page
}

func TestCopyAndPlaceMoveExactlyTheirBytes(t *testing.T) {
	source := []byte("the quick brown fox jumps over the lazy dog")
	for name, move := range map[string]func(dst, src []byte) error{"Copy": Copy, "Place": Place} {
		for offset := range 9 {
			for size := range source {
				got := make([]byte, 64)
				want := slices.Concat(got[:offset], source[:size], got[offset+size:])
				if err := move(got[offset:], source[:size]); err != nil || !bytes.Equal(got, want) {
					t.Fatalf("%s of %d bytes at %d: %q, %v", name, size, offset, got, err)
				}
			}
		}
	}
}

func TestFaultsBecomeErrors(t *testing.T) {
	empty, err := os.Create(filepath.Join(t.TempDir(), "empty"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = empty.Close() })
	const anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	for kind, page := range map[string][]byte{
		"inaccessible": mapPage(t, -1, unix.PROT_NONE, anonymous),
		"read-only":    mapPage(t, -1, unix.PROT_READ, anonymous),
		"truncated":    mapPage(t, int(empty.Fd()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED),
	} {
		_, swapErr := CompareSwap(page, 0, 1)
		_, addErr := FetchAdd(page, 1)
		results := map[string]error{"CompareSwap": swapErr, "FetchAdd": addErr}
		for _, size := range []int{1, 8, 100, 4096} {
			results["Copy"], results["Place"] = Copy(page, make([]byte, size)), Place(page, make([]byte, size))
			if kind != "read-only" {
				results["Copy from"], results["Place from"] = Copy(make([]byte, size), page[:size]), Place(make([]byte, size), page[:size])
			}
			for operation, err := range results {
				if !errors.Is(err, ErrFault) {
					t.Errorf("%s, %d bytes, %s page: %v", operation, size, kind, err)
				}
			}
		}
	}
	if debug.SetPanicOnFault(false) {
		t.Error("faults still panic")
	}
}

func TestCatchPassesOtherPanicsOn(t *testing.T) {
	var err error
	defer func() {
		if cause := recover(); cause != "bug" || err != nil {
			t.Errorf("recovered %v, error %v", cause, err)
		}
	}()
	defer Catch(debug.SetPanicOnFault(true), &err)
	panic("bug")
}

func TestAtomicsLoseNoUpdate(t *testing.T) {
	word := mapPage(t, -1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	const rounds = 5000
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range rounds {
				seen, _ := FetchAdd(word, 1)
				for {
					found, _ := CompareSwap(word, seen, seen+2)
					if found == seen {
						break
					}
					seen = found
				}
			}
		})
	}
	group.Wait()
	const want = 4 * rounds * 3
	if found, err := CompareSwap(word, 1, 2); found != want || err != nil {
		t.Errorf("a swap that must fail found %d, %v", found, err)
	}
	if found, err := FetchAdd(word, 5); found != want || err != nil || binary.NativeEndian.Uint64(word) != want+5 {
		t.Errorf("an add found %d, %v, and left %x", found, err, word[:8])
	}
}

func TestAtUndoesAddress(t *testing.T) {
	page := mapPage(t, -1, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if view := At(Address(page[3:]), 5); len(view) != 5 || &view[0] != &page[3] {
		t.Errorf("%d bytes at %p, want 5 at %p", len(view), view, page[3:])
	}
}

func TestAccessDoesNotAllocate(t *testing.T) {
	dst, src := make([]byte, 64), make([]byte, 64)
	if allocations := testing.AllocsPerRun(100, func() {
		_, _ = Copy(dst, src), Place(dst, src)
		_, _ = FetchAdd(dst, 1)
		_, _ = CompareSwap(dst, 1, 2)
	}); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
