package mr

import (
	"errors"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/sys/kernel"
	"github.com/softverbs/softverbs/internal/sys/vma"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// maxPopulated is the most memory that is checked by faulting it in, which is the quicker way for a little.
const maxPopulated = 64 << 10

// checkMapped refuses memory that Linux could not pin. It doesn't fault in all of a large range,
// which would fill the memory or dirty a whole file.
func checkMapped(memory []byte, write bool) error {
	if len(memory) <= maxPopulated && canPopulate() {
		return populate(memory, write)
	}
	start := dma.Address(memory)
	end := start + uint64(len(memory))
	extents, err := vma.Extents(start, end)
	if errors.Is(err, syscall.EFAULT) {
		return err
	}
	if err != nil {
		// A process that has left /proc behind, or has no descriptor free, gets only its ends checked.
		return errors.Join(populate(memory[:1], write), populate(memory[len(memory)-1:], write))
	}
	for _, extent := range extents {
		if write && !extent.Writable || !extent.Readable && !extent.Writable {
			return inaccessible(max(extent.Start, start), write)
		}
		// If a mapping runs past the end of its file, its last page shows it.
		if err := populate(dma.At(min(extent.End, end)-1, 1), write); err != nil {
			return err
		}
	}
	return nil
}

func inaccessible(address uint64, write bool) error {
	use := "read"
	if write {
		use = "written"
	}
	return errs.New(syscall.EFAULT, "the memory at %#x can't be %s: part of it is unmapped or protected, or its file is too short", address, use)
}

func populate(memory []byte, write bool) error {
	advice := unix.MADV_POPULATE_READ
	if write {
		advice = unix.MADV_POPULATE_WRITE
	}
	if !canPopulate() || len(memory) == 0 {
		return nil
	}
	if err := unix.Madvise(dma.WholePages(memory), advice); err != nil {
		return inaccessible(dma.Address(memory), write)
	}
	return nil
}

var canPopulate = sync.OnceValue(kernel.HasPopulate)
