package vma

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// procmapQuery is the argument of PROCMAP_QUERY, which finds an area without listing those before it.
type procmapQuery struct {
	size, queryFlags, address uint64
	start, end, flags         uint64
	_                         [7]uint64
}

const (
	procmapQueryRequest = 0xc0686611
	queryReadable       = 1
	queryWritable       = 2
)

// Extents is Under for a caller that needs only the protections. From Linux 6.11 its cost doesn't
// grow with the number of mappings.
func Extents(start, end uint64) ([]Extent, error) {
	found, err := queryExtents(start, end)
	if !errors.Is(err, errors.ErrUnsupported) {
		return found, err
	}
	return listExtents(start, end)
}

func queryExtents(start, end uint64) (found []Extent, err error) {
	maps, err := unix.Open(mapsPath, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("read the process's memory map: %w", err)
	}
	defer func() { _ = unix.Close(maps) }()
	for start < end {
		query := procmapQuery{size: uint64(unsafe.Sizeof(procmapQuery{})), address: start}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(maps), procmapQueryRequest, uintptr(unsafe.Pointer(&query)))
		switch errno {
		case 0:
		case unix.ENOENT:
			return nil, notMapped(start)
		default:
			return nil, errors.ErrUnsupported
		}
		found = append(found, Extent{query.start, query.end, query.flags&queryReadable != 0, query.flags&queryWritable != 0})
		start = query.end
	}
	return found, nil
}

func listExtents(start, end uint64) (found []Extent, err error) {
	areas, err := Under(start, end)
	for _, a := range areas {
		found = append(found, a.Extent)
	}
	return found, err
}
