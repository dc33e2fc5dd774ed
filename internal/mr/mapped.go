package mr

import (
	"errors"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// checkMapped refuses memory that Linux could not pin. Nothing is pinned here, so a page that goes
// missing later shows as a fault on the request that meets it.
func checkMapped(memory []byte, write bool) error {
	if err := unix.Msync(dma.WholePages(memory), unix.MS_ASYNC); errors.Is(err, syscall.ENOMEM) {
		return errs.New(syscall.EFAULT, "part of the %d bytes at %#x is not mapped", len(memory), dma.Address(memory))
	}
	// The first page stands for the rest: faulting in all of a large file would dirty all of it.
	return populate(memory[:1], write)
}

func populate(memory []byte, write bool) error {
	advice, use := unix.MADV_POPULATE_READ, "read"
	if write {
		advice = unix.MADV_POPULATE_WRITE
		use = "written"
	}
	if !canPopulate() || len(memory) == 0 {
		return nil
	}
	if err := unix.Madvise(dma.WholePages(memory), advice); err != nil {
		return errs.New(syscall.EFAULT, "the memory at %#x can't be %s: it is unmapped or protected, or its file is too short",
			dma.Address(memory), use)
	}
	return nil
}

// canPopulate is false before Linux 5.14.
var canPopulate = sync.OnceValue(func() bool {
	_, _, errno := unix.Syscall(unix.SYS_MADVISE, 0, 0, unix.MADV_POPULATE_READ)
	return errno == 0
})
