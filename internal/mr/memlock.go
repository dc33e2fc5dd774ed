package mr

import (
	"os"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// lockedPages counts the pages of the process's regions on all devices with Behavior.CountMemlock.
// As in Linux's ib_umem_get, a page counts once for each region that covers it.
var lockedPages atomic.Int64

// pagesTouched returns how many pages Linux would pin for a range.
func pagesTouched(address, length uint64) int64 {
	size := uint64(os.Getpagesize())
	return int64((address%size + length + size - 1) / size)
}

// countLocked adds pages to lockedPages, unless RLIMIT_MEMLOCK forbids that.
func countLocked(pages int64) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return err
	}
	total := uint64(lockedPages.Add(pages))
	if total <= limit.Cur/uint64(os.Getpagesize()) || mayLockAnything() {
		return nil
	}
	lockedPages.Add(-pages)
	errno := syscall.ENOMEM
	if limit.Cur == 0 {
		errno = syscall.EPERM
	}
	return errs.New(errno, "the process's regions would lock %d bytes, but RLIMIT_MEMLOCK allows %d: raise it with `ulimit -l`",
		total*uint64(os.Getpagesize()), limit.Cur)
}

// mayLockAnything says whether the process has CAP_IPC_LOCK, which counts only in the first user
// namespace. That is the one whose map of user IDs covers them all.
func mayLockAnything() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err != nil || sets[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0 {
		return false
	}
	users, err := os.ReadFile("/proc/self/uid_map")
	return err != nil || strings.Contains(string(users), "4294967295")
}
