// Package vma reads this process's memory map, whose parts Linux calls virtual memory areas.
package vma

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// mapsPath is the thread's, since the process's is empty once its main thread has ended.
const mapsPath = "/proc/thread-self/maps"

// Extent is a run of addresses with one protection.
type Extent struct {
	Start, End         uint64
	Readable, Writable bool
}

// Area is one mapping.
type Area struct {
	Extent
	Shared bool
	// Offset is where Start lies in the file. Inode is 0 if there is no file.
	Offset, Device, Inode uint64
	Path                  string
}

func parse(line string) (a Area, err error) {
	var (
		permissions  string
		major, minor uint32
	)
	_, err = fmt.Sscanf(line, "%x-%x %s %x %x:%x %d", &a.Start, &a.End, &permissions, &a.Offset, &major, &minor, &a.Inode)
	if err != nil {
		return a, fmt.Errorf("unexpected line in the process's memory map: %q", line)
	}
	a.Readable = strings.Contains(permissions, "r")
	a.Writable = strings.Contains(permissions, "w")
	a.Shared = strings.HasSuffix(permissions, "s")
	a.Device = unix.Mkdev(major, minor)
	if slash := strings.IndexByte(line, '/'); slash >= 0 {
		a.Path = line[slash:]
	}
	return a, nil
}

func notMapped(address uint64) error {
	return errs.New(syscall.EFAULT, "the memory at %#x is not mapped", address)
}

// Under returns the areas that hold the addresses from start up to end, or EFAULT if there is a gap.
func Under(start, end uint64) ([]Area, error) {
	maps, err := os.Open(mapsPath)
	if err != nil {
		return nil, fmt.Errorf("read the process's memory map: %w", err)
	}
	defer maps.Close()
	var found []Area
	for lines := bufio.NewScanner(maps); start < end && lines.Scan(); {
		a, err := parse(lines.Text())
		if err != nil {
			return nil, err
		}
		if a.Start <= start && start < a.End {
			found = append(found, a)
			start = a.End
		}
	}
	if start < end {
		return nil, notMapped(start)
	}
	return found, nil
}
