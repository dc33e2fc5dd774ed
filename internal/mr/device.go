package mr

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// DeviceMemory stands for memory on the card: reached by copies and by zero-based regions only.
type DeviceMemory struct {
	table   *Table
	bytes   []byte
	regions int
}

// deviceWord is the unit of copies to and from device memory, as on mlx5.
const deviceWord = 4

// NewDeviceMemory allocates device memory.
func (t *Table) NewDeviceMemory(length uint64) (*DeviceMemory, error) {
	switch total := t.caps.DeviceMemory; {
	case total == 0:
		return nil, t.caps.Missing(syscall.EOPNOTSUPP, "device memory")
	case length == 0 || length > uint64(total):
		return nil, errs.Invalid("device memory comes in 1 to %d bytes, not %d", total, length)
	case length > uint64(total-t.deviceMemory):
		return nil, errs.New(syscall.ENOMEM, "only %d bytes of device memory are left", total-t.deviceMemory)
	}
	t.deviceMemory += int(length)
	// Rounding up keeps the start aligned for atomics.
	return &DeviceMemory{table: t, bytes: make([]byte, length, (length+15)&^15)}, nil
}

// Read copies out of the memory.
func (m *DeviceMemory) Read(p []byte, offset uint64) error {
	memory, err := m.words(offset, uint64(len(p)))
	if err != nil {
		return err
	}
	return dma.Copy(p, memory)
}

// Write copies into the memory.
func (m *DeviceMemory) Write(p []byte, offset uint64) error {
	memory, err := m.words(offset, uint64(len(p)))
	if err != nil {
		return err
	}
	return dma.Copy(memory, p)
}

func (m *DeviceMemory) words(offset, length uint64) ([]byte, error) {
	if !m.contains(offset, length) {
		return nil, errs.New(syscall.EFAULT, "%d bytes at %d lie outside the %d bytes of device memory", length, offset, len(m.bytes))
	}
	if offset%deviceWord != 0 || length%deviceWord != 0 {
		return nil, errs.Invalid("device memory is copied in aligned words of %d bytes", deviceWord)
	}
	return m.bytes[offset : offset+length], nil
}

func (m *DeviceMemory) contains(offset, length uint64) bool {
	return offset <= uint64(len(m.bytes)) && length <= uint64(len(m.bytes))-offset
}

// Free releases the memory, unless a region covers it.
func (m *DeviceMemory) Free() error {
	if m.regions > 0 {
		return errs.New(syscall.EBUSY, "the device memory still has regions (%d open)", m.regions)
	}
	m.table.deviceMemory -= len(m.bytes)
	m.bytes = nil
	return nil
}

func (m *DeviceMemory) cover(t *Table, key *MKey, spec RegionSpec) error {
	switch {
	case m.table != t:
		return errs.Invalid("the device memory belongs to another device")
	case key.access&verbs.ZeroBased == 0 || key.access&(verbs.OnDemand|verbs.FlushPersistent) != 0:
		return errs.Invalid("a region of device memory must be zero-based, and neither on-demand nor persistent")
	case !m.contains(spec.Address, spec.Length):
		return errs.Invalid("%d bytes at %d lie outside the %d bytes of device memory", spec.Length, spec.Address, len(m.bytes))
	}
	m.regions++
	key.device = m
	key.host = dma.Address(m.bytes) + spec.Address
	return nil
}
