package rdma

import (
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
)

// DeviceMemory stands for memory on a card. The program reaches it only by copying, in aligned
// multiples of 4 bytes.
type DeviceMemory struct {
	device *Device
	memory *mr.DeviceMemory
}

// NewDeviceMemory allocates device memory.
func (d *Device) NewDeviceMemory(length int) (*DeviceMemory, error) {
	return create(d, func() (*DeviceMemory, error) {
		memory, err := d.shard.NIC.Keys.NewDeviceMemory(uint64(length))
		return &DeviceMemory{d, memory}, err
	})
}

// RegisterDeviceMemory makes a region of part of m. It is always ZeroBased.
func (pd *PD) RegisterDeviceMemory(m *DeviceMemory, offset, length int, access Access) (*Region, error) {
	return pd.register(mr.RegionSpec{Device: m.memory, Address: uint64(offset), Length: uint64(length), Access: verbs.Access(access | ZeroBased)})
}

// ReadAt implements io.ReaderAt.
func (m *DeviceMemory) ReadAt(p []byte, offset int64) (int, error) {
	return m.copy(m.memory.Read, p, offset)
}

// WriteAt implements io.WriterAt.
func (m *DeviceMemory) WriteAt(p []byte, offset int64) (int, error) {
	return m.copy(m.memory.Write, p, offset)
}

func (m *DeviceMemory) copy(move func([]byte, uint64) error, p []byte, offset int64) (int, error) {
	if err := m.device.do(func() error { return move(p, uint64(offset)) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close frees the memory.
func (m *DeviceMemory) Close() error { return m.device.release(m.memory.Free) }
