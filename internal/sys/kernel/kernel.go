// Package kernel asks the kernel for the optional facilities that old versions, sandboxes and
// emulators lack. It knows nothing of what is done without them.
//
// gVisor accepts socket options that it doesn't implement, so a successful call proves nothing. Each
// probe also reads its option back, or sees that a bad value is refused.
package kernel

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// withSocket runs a probe on a new datagram socket. If there is no descriptor to spare, it answers
// yes, and the caller's own next call gives the true cause.
func withSocket(family int, probe func(socket int) bool) bool {
	socket, err := fds.Socket(family, unix.SOCK_DGRAM, 0)
	if err != nil {
		return true
	}
	defer fds.Close(socket)
	return probe(socket)
}

func hasOption(family, level, name, value int) bool {
	return withSocket(family, func(socket int) bool {
		if unix.SetsockoptInt(socket, level, name, value) != nil {
			return false
		}
		kept, err := unix.GetsockoptInt(socket, level, name)
		return err == nil && kept == value
	})
}

// HasGSO says that one call can send several UDP datagrams as a batch (Linux 4.18).
func HasGSO() bool { return hasOption(unix.AF_INET, unix.SOL_UDP, unix.UDP_SEGMENT, 1024) }

// HasGRO says that such a batch can be received whole (Linux 5.0). Linux let the option be read only
// later, so GSO vouches for it.
func HasGRO() bool {
	return HasGSO() && withSocket(unix.AF_INET, func(socket int) bool {
		return unix.SetsockoptInt(socket, unix.SOL_UDP, unix.UDP_GRO, 1) == nil
	})
}

// HasDontFragment says that a socket can forbid fragments.
func HasDontFragment() bool {
	return hasOption(unix.AF_INET, unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
}

// HasPeekOffset says that any message in a Unix socket's queue can be peeked at.
func HasPeekOffset() bool { return hasOption(unix.AF_UNIX, unix.SOL_SOCKET, unix.SO_PEEK_OFF, 1) }

// HasPortSteering says that a BPF program can pick among the sockets that share a port (Linux 4.5).
func HasPortSteering() bool {
	return withSocket(unix.AF_INET, func(socket int) bool {
		attach := func(code uint16) error {
			program := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: code}}
			return unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &program)
		}
		const noInstruction = 0xffff
		return unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) == nil &&
			attach(noInstruction) != nil && attach(unix.BPF_RET|unix.BPF_K) == nil
	})
}

// HasDescriptionLocks says that a lock can belong to an open file description (Linux 3.15).
func HasDescriptionLocks() bool {
	file, err := fds.Memfd("softverbs-probe", 0)
	if err != nil {
		return true // as in withSocket
	}
	defer fds.Close(file)
	return unix.FcntlFlock(uintptr(file), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) == nil
}

// HasDescriptorCopies says that a descriptor can be copied out of another process (Linux 5.6).
func HasDescriptorCopies() bool {
	_, err := unix.PidfdGetfd(-1, 0, 0)
	return errors.Is(err, unix.EBADF)
}

// HasPopulate says that madvise can fault pages in, and fails for those that it can't (Linux 5.14).
// qemu-user accepts any advice, and gVisor any for an empty range.
func HasPopulate() bool {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(page) }()
	return unix.Madvise(page, unix.MADV_POPULATE_READ) == nil && unix.Madvise(page, unix.MADV_POPULATE_WRITE) != nil
}

// HasSealedFiles says that a file in memory can be sealed against shrinking (Linux 3.17).
func HasSealedFiles() bool {
	file, err := fds.Memfd("softverbs-probe", unix.MFD_ALLOW_SEALING)
	if err != nil {
		return false
	}
	defer fds.Close(file)
	_, err = unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	return err == nil
}

// HasUserNetlink says that programs can talk to each other over netlink.
func HasUserNetlink() bool {
	socket, err := fds.Socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_USERSOCK)
	fds.Close(socket)
	return err == nil
}

// BufferLimit returns how much of a size the kernel grants to SO_RCVBUF or SO_SNDBUF.
func BufferLimit(option, size int) int {
	granted := size
	withSocket(unix.AF_INET, func(socket int) bool {
		_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, option, size) // What is read back tells.
		doubled, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, option)
		granted = doubled / 2
		return err == nil
	})
	return granted
}
