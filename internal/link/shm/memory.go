package shm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// seals keep a file's size fixed, since a mapping of one that shrank would fault.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

var errNotSealed = errors.New("the peer's shared memory is not a sealed file of the right size")

func createSealed(name string, size int) (int, error) {
	file, err := fds.Memfd(name, unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, err
	}
	err = unix.Ftruncate(file, int64(size))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		fds.Close(file)
		return -1, err
	}
	return file, nil
}

func sealedSize(file int) (int, error) {
	var stat unix.Stat_t
	sealed, err := unix.FcntlInt(uintptr(file), unix.F_GET_SEALS, 0)
	if err != nil || sealed&seals != seals || unix.Fstat(file, &stat) != nil {
		return 0, errNotSealed
	}
	return int(stat.Size), nil
}

func mapShared(file, size, protection int) ([]byte, error) {
	memory, err := unix.Mmap(file, 0, size, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map shared memory: %w", err)
	}
	_ = unix.Madvise(memory, unix.MADV_DONTFORK) // A forked child would only keep the memory alive.
	return memory, nil
}

// giveBack frees the whole pages in a part of a mapping, which then read as zeros.
func giveBack(mapped []byte, start, end int) {
	page := os.Getpagesize()
	start = (start + page - 1) / page * page
	end = min(end, len(mapped)) / page * page
	if start < end {
		_ = unix.Madvise(mapped[start:end], unix.MADV_REMOVE) // This only saves memory.
	}
}
