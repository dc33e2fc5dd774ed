package pmem

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/sys/vma"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// mapping is an area of memory, with the file that it maps.
type mapping struct {
	vma.Area
	file fileID
}

// mappingsUnder returns the mappings that hold memory, if all of it can be persistent.
func mappingsUnder(memory []byte) ([]mapping, error) {
	start := dma.Address(memory)
	areas, err := vma.Under(start, start+uint64(len(memory)))
	if err != nil {
		return nil, err
	}
	found := make([]mapping, len(areas))
	for i, area := range areas {
		found[i].Area = area
		if err := found[i].checkPersistent(); err != nil {
			return nil, err
		}
		found[i].file = fileID{device: area.Device, inode: area.Inode, generation: generationOf(area.Path)}
	}
	return found, nil
}

func (m mapping) checkPersistent() error {
	switch {
	case !m.Shared || m.Inode == 0:
		return errs.Invalid("FlushPersistent needs a file mapped with MAP_SHARED, but this memory is anonymous or private")
	case strings.HasSuffix(m.Path, " (deleted)"):
		// Shared anonymous memory, memfds and System V segments all look like this.
		return errs.Invalid("FlushPersistent needs a file that outlives the process, but this memory maps %s", m.Path)
	case !m.Writable:
		// msync does nothing on the mapping of a file that was opened for reading.
		return errs.Invalid("FlushPersistent needs a writable mapping, but %s is mapped read-only", m.Path)
	}
	if info, err := os.Stat(m.Path); err == nil && info.Mode()&os.ModeDevice != 0 {
		if info.Mode()&os.ModeCharDevice != 0 {
			return errs.Invalid("FlushPersistent needs a file or block device, but %s is a character device", m.Path)
		}
		return nil
	}
	return CheckDurable(m.Path)
}

// CheckDurable refuses a file or directory whose file system lives in memory.
func CheckDurable(path string) error {
	volatile := map[uint32]string{unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs", unix.HUGETLBFS_MAGIC: "hugetlbfs"}
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return fmt.Errorf("find the file system of %s: %w", path, err)
	}
	if name, found := volatile[uint32(fs.Type)]; found {
		return errs.Invalid("%s is on %s, which lives in memory and can't be persistent: use a file on a disk", path, name)
	}
	return nil
}
