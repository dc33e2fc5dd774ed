package vma

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/test/must"
)

const sharedLine = "7f0000000000-7f0000002000 rw-s 00003000 fe:01 42    /var/tmp/a file"

func TestALineGivesItsArea(t *testing.T) {
	want := Area{Extent{0x7f0000000000, 0x7f0000002000, true, true}, true, 0x3000, unix.Mkdev(0xfe, 1), 42, "/var/tmp/a file"}
	if got, err := parse(sharedLine); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sharedLine)
	f.Fuzz(func(t *testing.T, line string) {
		if a, err := parse(line); err == nil && !strings.HasSuffix(line, a.Path) {
			t.Fatalf("%q gave the path %q", line, a.Path)
		}
	})
}

func TestBothWaysFindEachProtectionAndAGap(t *testing.T) {
	page := os.Getpagesize()
	memory := must.Get(unix.Mmap(-1, 0, 3*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	defer func() { must.Do(unix.Munmap(memory)) }()
	must.Do(unix.Mprotect(memory[page:2*page], unix.PROT_READ))
	must.Do(unix.Mprotect(memory[2*page:], unix.PROT_NONE))
	start := dma.Address(memory)
	for name, extents := range map[string]func(start, end uint64) ([]Extent, error){"query": Extents, "list": listExtents} {
		found := must.Get(extents(start, start+uint64(len(memory))))
		if len(found) != 3 || !found[0].Writable || found[1].Writable || !found[1].Readable || found[2].Readable {
			t.Errorf("%s: found %+v", name, found)
		}
		if _, err := extents(0, 1); !errors.Is(err, syscall.EFAULT) {
			t.Errorf("%s: the first page gives %v", name, err)
		}
	}
}
