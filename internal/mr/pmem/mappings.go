package pmem

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// mapping is a line of /proc/self/maps.
type mapping struct {
	start, end uint64
	// offset is where start lies in the file.
	offset           uint64
	shared, writable bool
	file             fileID
	path             string
}

func parseMapping(line string) (m mapping, err error) {
	var (
		permissions  string
		major, minor uint32
	)
	_, err = fmt.Sscanf(line, "%x-%x %s %x %x:%x %d", &m.start, &m.end, &permissions, &m.offset, &major, &minor, &m.file.inode)
	if err != nil {
		return m, fmt.Errorf("unexpected line in the process's memory map: %q", line)
	}
	m.shared = strings.HasSuffix(permissions, "s")
	m.file.device = unix.Mkdev(major, minor)
	m.writable = strings.Contains(permissions, "w")
	if slash := strings.IndexByte(line, '/'); slash >= 0 {
		m.path = line[slash:]
	}
	return m, nil
}

// mappingsUnder returns the mappings that hold memory, if all of it can be persistent.
func mappingsUnder(memory []byte) ([]mapping, error) {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return nil, fmt.Errorf("find the file under a persistent region: %w", err)
	}
	defer maps.Close()
	var found []mapping
	next := dma.Address(memory)
	end := next + uint64(len(memory))
	for lines := bufio.NewScanner(maps); next < end && lines.Scan(); {
		m, err := parseMapping(lines.Text())
		if err != nil {
			return nil, err
		}
		if m.start <= next && next < m.end {
			if err := m.checkPersistent(); err != nil {
				return nil, err
			}
			m.file.generation = generationOf(m.path)
			found = append(found, m)
			next = m.end
		}
	}
	if next < end {
		return nil, errs.New(syscall.EFAULT, "the memory at %#x is not mapped", next)
	}
	return found, nil
}

func (m mapping) checkPersistent() error {
	switch {
	case !m.shared || m.file.inode == 0:
		return errs.Invalid("FlushPersistent needs a file mapped with MAP_SHARED, but this memory is anonymous or private")
	case strings.HasSuffix(m.path, " (deleted)"):
		// Shared anonymous memory, memfds and System V segments all look like this.
		return errs.Invalid("FlushPersistent needs a file that outlives the process, but this memory maps %s", m.path)
	case !m.writable:
		// msync does nothing on the mapping of a file that was opened for reading.
		return errs.Invalid("FlushPersistent needs a writable mapping, but %s is mapped read-only", m.path)
	}
	if info, err := os.Stat(m.path); err == nil && info.Mode()&os.ModeDevice != 0 {
		if info.Mode()&os.ModeCharDevice != 0 {
			return errs.Invalid("FlushPersistent needs a file or block device, but %s is a character device", m.path)
		}
		return nil
	}
	return CheckDurable(m.path)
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
