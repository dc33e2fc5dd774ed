package reuseport

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// openRegistry gives the member an open file description of its own, to which its locks belong.
// So any number of services take one descriptor.
func (m *Member) openRegistry() error {
	shared, err := peek(m.fdStore, registryItem)
	if err != nil {
		return err
	}
	defer fds.Close(shared)
	m.registry, err = fds.Track(unix.Open(fmt.Sprint("/proc/self/fd/", shared), unix.O_RDWR|unix.O_CLOEXEC, 0))
	if err != nil {
		return fmt.Errorf("opening the list of services through /proc: %w", err)
	}
	_, err = unix.Pread(m.registry, m.Secret[:], 0)
	return err
}

// serviceLock describes a lock on a service. Each has 256 bytes of the registry, and the length
// of its lock is the holder's slot. Offsets have room for 54 bits, so IDs are hashed.
func serviceLock(kind int16, service uint64, slot uint8) *unix.Flock_t {
	hash := sha256.Sum256(binary.BigEndian.AppendUint64(nil, service))
	return &unix.Flock_t{Type: kind, Start: int64(binary.BigEndian.Uint64(hash[:]) >> 10 << 8), Len: int64(slot)}
}

// Claim reserves a service ID. It fails with EADDRINUSE if another member holds it.
func (m *Member) Claim(service uint64) error {
	err := unix.FcntlFlock(uintptr(m.registry), unix.F_OFD_SETLK, serviceLock(unix.F_WRLCK, service, m.Slot))
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return errs.New(unix.EADDRINUSE, "port %d on %v is in use by another device (service ID %#x)", uint16(service), m.endpoint.Addr(), service)
	}
	return err
}

// Release frees a service ID, if this member holds it.
func (m *Member) Release(service uint64) {
	// Removing a whole lock can't fail.
	_ = unix.FcntlFlock(uintptr(m.registry), unix.F_OFD_SETLK, serviceLock(unix.F_UNLCK, service, m.Slot))
}

// Claimant returns the slot of the other member that holds a service ID, or 0 if none does.
func (m *Member) Claimant(service uint64) uint8 {
	lock := serviceLock(unix.F_WRLCK, service, 1)
	if unix.FcntlFlock(uintptr(m.registry), unix.F_OFD_GETLK, lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return uint8(lock.Len)
}
