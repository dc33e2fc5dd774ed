package blocksig

import (
	"encoding/binary"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Config describes a key's signature. Fields that enter from one domain are checked, and the other
// domain's are generated.
type Config struct {
	Memory, Wire Domain
	// Check chooses the bytes of a field to check, and Copy those that pass from one domain to the
	// other as they are. Copy must be 0 unless the domains have the same structure.
	Check, Copy t10dif.Mask
}

// SameStructure says whether both domains have fields, of one format and at the same places.
func (c *Config) SameStructure() bool {
	return c.Memory.Format != None && c.Memory.Format == c.Wire.Format && c.Memory.BlockSize == c.Wire.BlockSize
}

// DefaultCopy returns the parts that are copied unless the program chooses: those that both domains
// describe alike (mlx5_umr_block_t10dif_sbs and mlx5_umr_block_crc_sbs in rdma-core).
func (c *Config) DefaultCopy() (mask t10dif.Mask) {
	memory, wire := &c.Memory, &c.Wire
	if !c.SameStructure() {
		return 0
	}
	if memory.Format != T10DIF {
		return t10dif.CheckAll
	}
	if memory.Guard == wire.Guard && memory.SeedOnes == wire.SeedOnes {
		mask |= t10dif.CheckGuard
	}
	if memory.AppTag == wire.AppTag {
		mask |= t10dif.CheckApp
	}
	if memory.RefTag == wire.RefTag {
		mask |= t10dif.CheckRef
	}
	return mask
}

// Mapping shows memory as it looks on the wire. A block is checked, or gets its field, when an access
// reaches its end. It is not safe for concurrent use.
type Mapping struct {
	config Config
	memory t10dif.Memory
	onBad  func(Error)

	// block and field are scratch space. They are here because what is passed to a Memory escapes.
	block []byte
	field [maxFieldSize]byte
	// arriving holds the wire's fields, which a packet boundary may cut. Blocks take turns at its
	// places, so that messages from several QPs can interleave.
	arriving [8][maxFieldSize]byte
}

// NewMapping returns a mapping that tells onBad of each bad block. Such a block fails no access.
func NewMapping(config Config, memory t10dif.Memory, onBad func(Error)) *Mapping {
	return &Mapping{config: config, memory: memory, onBad: onBad, block: make([]byte, max(config.Memory.BlockSize, config.Wire.BlockSize))}
}

// Len returns the length on the wire.
func (m *Mapping) Len() int64 {
	return m.config.Wire.withFields(m.config.Memory.withoutFields(m.memory.Len()))
}

// ReadAt fills p with any range of the wire's bytes.
func (m *Mapping) ReadAt(p []byte, wireOffset int64) error {
	return m.eachOnWire(p, wireOffset, m.readData, m.readWireField)
}

// WriteAt takes bytes from the wire. A message may be cut anywhere, but must come in order.
func (m *Mapping) WriteAt(p []byte, wireOffset int64) error {
	return m.eachOnWire(p, wireOffset, m.writeData, m.writeWireField)
}

// eachOnWire cuts an access into data, which it gives with their offset among the data alone, and
// parts of fields.
func (m *Mapping) eachOnWire(p []byte, offset int64, onData func(p []byte, offset int64) error, onField func(p []byte, block int64, at int) error) error {
	wire := &m.config.Wire
	if offset < 0 || int64(len(p)) > m.Len()-offset {
		return errs.Invalid("%d bytes at %d overrun the signature key's %d", len(p), offset, m.Len())
	}
	if wire.Format == None {
		return onData(p, offset)
	}
	for len(p) > 0 {
		block, at := offset/wire.stride(), int(offset%wire.stride())
		var length int
		var err error
		if at < wire.BlockSize {
			length = min(len(p), wire.BlockSize-at)
			err = onData(p[:length], block*int64(wire.BlockSize)+int64(at))
		} else {
			length = min(len(p), int(wire.stride())-at)
			err = onField(p[:length], block, at-wire.BlockSize)
		}
		if err != nil {
			return err
		}
		p = p[length:]
		offset += int64(length)
	}
	return nil
}

// eachInMemory moves data around the memory's fields. It calls atEnd, if not nil, for each of the
// memory's blocks whose last byte it has moved.
func (m *Mapping) eachInMemory(p []byte, offset int64, move func([]byte, int64) error, atEnd func(block int64) error) error {
	memory := &m.config.Memory
	if memory.Format == None {
		return move(p, offset)
	}
	size := int64(memory.BlockSize)
	for len(p) > 0 {
		length := min(int64(len(p)), size-offset%size)
		if err := move(p[:length], memory.withFields(offset)); err != nil {
			return err
		}
		p = p[length:]
		offset += length
		if offset%size != 0 || atEnd == nil {
			continue
		}
		if err := atEnd(offset/size - 1); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mapping) readData(p []byte, offset int64) error {
	return m.eachInMemory(p, offset, m.memory.ReadAt, m.checkMemoryField)
}

func (m *Mapping) writeData(p []byte, offset int64) error {
	if m.config.Copy != 0 {
		// The memory's field has to wait for the wire's.
		return m.eachInMemory(p, offset, m.memory.WriteAt, nil)
	}
	return m.eachInMemory(p, offset, m.memory.WriteAt, func(block int64) error { return m.storeMemoryField(block, 0) })
}

// loadBlock returns the data of one of a domain's blocks. They hold until the next call.
func (m *Mapping) loadBlock(d *Domain, block int64) ([]byte, error) {
	data := m.block[:d.BlockSize]
	return data, m.eachInMemory(data, block*int64(d.BlockSize), m.memory.ReadAt, nil)
}

// outgoing returns a block's field in a domain, given the one that came from the other.
func (m *Mapping) outgoing(d *Domain, block int64, incoming field) ([]byte, error) {
	data, err := m.loadBlock(d, block)
	copied := widen(m.config.Copy)
	m.field = (d.generate(data, block)&^copied | incoming&copied).bytes()
	return m.field[:d.fieldSize()], err
}

func (m *Mapping) checkIncoming(d *Domain, block int64, incoming field) error {
	if m.config.Check == 0 {
		return nil
	}
	data, err := m.loadBlock(d, block)
	if err != nil {
		return err
	}
	if e, bad := d.check(incoming, data, block, m.config.Check); bad {
		m.onBad(e)
	}
	return nil
}

func (m *Mapping) memoryFieldAt(block int64) int64 {
	return block*m.config.Memory.stride() + int64(m.config.Memory.BlockSize)
}

func (m *Mapping) loadMemoryField(block int64) (field, error) {
	clear(m.field[:])
	err := m.memory.ReadAt(m.field[:m.config.Memory.fieldSize()], m.memoryFieldAt(block))
	return field(binary.BigEndian.Uint64(m.field[:])), err
}

func (m *Mapping) checkMemoryField(block int64) error {
	found, err := m.loadMemoryField(block)
	if err != nil {
		return err
	}
	return m.checkIncoming(&m.config.Memory, block, found)
}

func (m *Mapping) storeMemoryField(block int64, fromWire field) error {
	bytes, err := m.outgoing(&m.config.Memory, block, fromWire)
	if err != nil {
		return err
	}
	return m.memory.WriteAt(bytes, m.memoryFieldAt(block))
}

func (m *Mapping) readWireField(p []byte, block int64, at int) (err error) {
	var fromMemory field
	if m.config.Copy != 0 {
		if fromMemory, err = m.loadMemoryField(block); err != nil {
			return err
		}
	}
	bytes, err := m.outgoing(&m.config.Wire, block, fromMemory)
	copy(p, bytes[at:])
	return err
}

func (m *Mapping) writeWireField(p []byte, block int64, at int) error {
	arriving := m.arriving[block%int64(len(m.arriving))][:]
	copy(arriving[at:], p)
	if at+len(p) < m.config.Wire.fieldSize() {
		return nil
	}
	found := field(binary.BigEndian.Uint64(arriving))
	if err := m.checkIncoming(&m.config.Wire, block, found); err != nil || m.config.Copy == 0 {
		return err
	}
	return m.storeMemoryField(block, found)
}
