package reuseport

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// The registry is a file in which members publish records about service IDs. A record is a lock on
// one byte, whose offset spells it out, so the kernel withdraws it when its holder dies:
//
//	bit 62: 1   bits 61-37: the service   bits 36-9: a tag   bits 8-1: the slot
//
// Bit 0 is clear, since the kernel would merge the locks of neighbouring bytes.
const (
	// TagBits is the size of a record's tag.
	TagBits     = 28
	tagShift    = 9
	serviceBits = 25 // enough for rdma_cm's port spaces and ports
	serviceSpan = 1 << (tagShift + TagBits)
	firstRecord = 1 << 62
	// highSlotMark is the byte on which each member with a slot above lowSlots holds a shared lock.
	highSlotMark = firstRecord - 2
)

// Record says that a member holds a service ID. The tag's meaning is the caller's.
type Record struct {
	Slot uint8
	Tag  uint32
	// Untagged marks a member of the first release, which holds a service ID whole.
	Untagged bool
}

// registry is one member's view of the file.
type registry struct {
	// file is an open file description of the member's own, to which its locks belong. So any number
	// of records take one descriptor.
	file int
	// table stands in for the locks in an unsteered group, and is nil in any other.
	table *table
	// mu guards own, which holds the tags of the member's records. The kernel shows only others'.
	mu  sync.Mutex
	own map[uint64][]uint32
}

func (m *Member) openRegistry() error {
	m.registry.own = map[uint64][]uint32{}
	if err := m.openRegistryFile(); err != nil {
		return err
	}
	contents := [SecretSize + 1]byte{SecretSize: lowSlots} // The first release wrote only the secret.
	_, err := unix.Pread(m.registry.file, contents[:], 0)
	m.Secret = [SecretSize]byte(contents[:])
	m.slots = contents[SecretSize]
	return err
}

func (m *Member) openRegistryFile() (err error) {
	if isUnsteered(m.group.fdStore) {
		m.registry.file, err = peekOnlyMessage(m.group.fdStore, 1)
		m.registry.table = &table{file: m.registry.file, endpoint: m.endpoint}
		return err
	}
	shared, err := peek(m.group.fdStore, registryItem)
	if err != nil {
		return err
	}
	defer fds.Close(shared)
	m.registry.file, err = fds.OpenPath(fmt.Sprint("/proc/thread-self/fd/", shared), unix.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("opening the list of services through /proc: %w", err)
	}
	return nil
}

func serviceOffset(service uint64) int64 {
	return firstRecord + int64(service%(1<<serviceBits))*serviceSpan
}

func (m *Member) recordOffset(service uint64, tag uint32) int64 {
	return serviceOffset(service) + int64(tag)<<tagShift + int64(m.Slot)<<1
}

func recordAt(offset int64) Record {
	return Record{Slot: uint8(offset >> 1), Tag: uint32(offset % serviceSpan >> tagShift)}
}

// untaggedOffset is where the first release locks a service ID, with its slot as the lock's length.
// Members take that lock too, when it is free, so that the two releases can share an address.
func untaggedOffset(service uint64) int64 {
	hash := sha256.Sum256(binary.BigEndian.AppendUint64(nil, service))
	return int64(binary.BigEndian.Uint64(hash[:]) >> 10 << 8)
}

func (r *registry) lock(kind int16, start, length int64) error {
	switch {
	case r.table == nil:
	case start < firstRecord:
		return nil // These are for the first release, which can't join.
	case kind == unix.F_UNLCK:
		return r.table.replace(start, 0)
	default:
		return r.table.add(start)
	}
	return unix.FcntlFlock(uintptr(r.file), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

// anyLock returns one of the other members' locks in a range.
func (r *registry) anyLock(start, length int64) (lock unix.Flock_t, found bool) {
	lock = unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: length}
	err := unix.FcntlFlock(uintptr(r.file), unix.F_OFD_GETLK, &lock)
	return lock, err == nil && lock.Type != unix.F_UNLCK
}

// Publish adds a record. The same one may be added again, and must then be withdrawn as often.
func (m *Member) Publish(service uint64, tag uint32) error {
	r := &m.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.lock(unix.F_WRLCK, m.recordOffset(service, tag), 1); err != nil {
		return fmt.Errorf("adding to the list of services: %w", err)
	}
	_ = r.lock(unix.F_WRLCK, untaggedOffset(service), int64(m.Slot)) // Another member may have it.
	r.own[service] = append(r.own[service], tag)
	return nil
}

// Withdraw undoes Publish, if the member has such a record.
func (m *Member) Withdraw(service uint64, tag uint32) {
	r := &m.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.own[service], tag)
	if i < 0 {
		return
	}
	r.own[service] = slices.Delete(r.own[service], i, i+1)
	// Removing a whole lock can't fail.
	if len(r.own[service]) == 0 {
		delete(r.own, service)
		_ = r.lock(unix.F_UNLCK, untaggedOffset(service), int64(m.Slot))
	}
	if !slices.Contains(r.own[service], tag) {
		_ = r.lock(unix.F_UNLCK, m.recordOffset(service, tag), 1)
	}
}

// Records returns every member's records about a service ID.
func (m *Member) Records(service uint64) (records []Record) {
	r := &m.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tag := range r.own[service] {
		records = append(records, Record{Slot: m.Slot, Tag: tag})
	}
	if r.table != nil {
		for _, offset := range r.table.others(serviceOffset(service), serviceSpan) {
			records = append(records, recordAt(offset))
		}
		return records
	}
	records = r.appendRecords(records, serviceOffset(service), serviceSpan)
	if lock, found := r.anyLock(untaggedOffset(service), 1); found {
		slot := uint8(lock.Len)
		if !slices.ContainsFunc(records, func(record Record) bool { return record.Slot == slot }) {
			records = append(records, Record{Slot: slot, Untagged: true})
		}
	}
	return records
}

// appendRecords finds the locks in a range. The kernel names any one, which splits the range in two.
func (r *registry) appendRecords(records []Record, start, length int64) []Record {
	if length <= 0 {
		return records
	}
	lock, found := r.anyLock(start, length)
	if !found || lock.Len != 1 {
		return records
	}
	records = append(records, recordAt(lock.Start))
	records = r.appendRecords(records, start, lock.Start-start)
	return r.appendRecords(records, lock.Start+1, length-(lock.Start+1-start))
}
