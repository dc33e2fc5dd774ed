package drive

import (
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/internal/sys/backing"
)

const (
	// maxMapped bounds the page tables of a file's mapping, which Linux never reclaims, to 32 MiB.
	maxMapped = 16 << 30
	// granule is how much Linux maps at one fault, and a whole number of pages of any size.
	granule         = 64 << 10
	residentSeconds = 3
)

// Lend implements qpair.Lender, for plain blocks that are in the page cache.
func (q *Queue) Lend(command *nvme.Command) qpair.Loan {
	n := q.drive.Namespace(command.NSID)
	if n == nil || n.mapping == nil || q.drive.stalled.Load() || command.Opcode != nvme.OpRead || needsSync(command) {
		return qpair.Loan{}
	}
	length, err := n.DataLength(command)
	if err != nil || length != int(command.Data.Length()) || length > maxInlineRead || !n.open.TryRLock() {
		return qpair.Loan{}
	}
	defer n.open.RUnlock()
	if n.closed {
		return qpair.Loan{}
	}
	io := command.IO()
	loan := n.mapping.lend(n.offset(io.LBA), int64(length))
	if loan.From != nil {
		n.countRead(io)
	}
	return loan
}

// mapping is a file's page cache, from which Reads are lent. It outlives the file until the last loan ends.
type mapping struct {
	memory []byte
	// guard is the mapping's own, for that reason.
	guard *backing.Guard
	// users counts the loans, and one more until the namespace is closed.
	users atomic.Int64
	// residentUntil says for how many seconds after start each granule is taken to be in the page cache.
	residentUntil []atomic.Uint32
	start         time.Time
}

var pageSize = int64(os.Getpagesize())

// mapForLending returns nil if the file can't be mapped, and its Reads are then copied. The file must
// be open for writing, since mincore otherwise calls every page resident.
func mapForLending(file *os.File, size int64) *mapping {
	// The last page is left out: a cut within it would take a system call to notice.
	mapped := (min(size, maxMapped) - 1) &^ (pageSize - 1)
	memory, err := unix.Mmap(int(file.Fd()), 0, int(mapped), unix.PROT_NONE, unix.MAP_SHARED)
	if err != nil {
		return nil
	}
	// After mlockall, memory that could be read from the start would all be read in and locked.
	_ = unix.Munlock(memory)
	guard, err := backing.Watch(file, size)
	m := &mapping{memory: memory, guard: guard, residentUntil: make([]atomic.Uint32, mapped/granule+1), start: time.Now()}
	m.users.Store(1)
	if err != nil || unix.Mprotect(memory, unix.PROT_READ) != nil {
		m.Release()
		return nil
	}
	return m
}

func (m *mapping) lend(offset, length int64) qpair.Loan {
	if offset+length > int64(len(m.memory)) || !m.isResident(offset, length) || m.Verify() != nil {
		return qpair.Loan{}
	}
	m.users.Add(1)
	return qpair.Loan{Data: m.memory[offset:][:length], From: m}
}

// isResident says that reading the range is most unlikely to wait for storage. Asking Linux costs more
// than a short Read, so its answer is kept for a while: pages that have just been read are the last to go.
func (m *mapping) isResident(offset, length int64) bool {
	now := uint32(time.Since(m.start) / time.Second)
	for i := offset / granule; i*granule < offset+length; i++ {
		if now < m.residentUntil[i].Load() {
			continue
		}
		if !isInPageCache(m.memory[i*granule : min((i+1)*granule, int64(len(m.memory)))]) {
			return false
		}
		m.residentUntil[i].Store(now + residentSeconds)
	}
	return true
}

func isInPageCache(memory []byte) bool {
	const smallestPage = 4096
	var pages [granule / smallestPage]byte
	_, _, errno := syscall.RawSyscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), uintptr(unsafe.Pointer(&pages)))
	return errno == 0 && !slices.ContainsFunc(pages[:int64(len(memory))/pageSize], func(page byte) bool { return page&1 == 0 })
}

// Verify implements qpair.LoanSource.
func (m *mapping) Verify() error { return m.guard.CheckData(int64(len(m.memory))) }

// Release implements qpair.LoanSource.
func (m *mapping) Release() {
	if m.users.Add(-1) == 0 {
		m.guard.Close()
		_ = unix.Munmap(m.memory) // It fails only for memory that Mmap didn't return.
	}
}
