package t10dif

import (
	"sync"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Memory is a buffer behind a signature key.
type Memory interface {
	Len() int64
	ReadAt(p []byte, off int64) error
	WriteAt(p []byte, off int64) error
}

// Mapping shows memory as it looks on the wire. A block's tags are checked and made when an access
// reaches the block's last byte on the wire. A bad tag doesn't fail the access: see TakeError.
// It is safe for concurrent use.
type Mapping struct {
	config                   Config
	data, tags               Memory
	memoryStride, wireStride int64
	blocks                   int64

	// mu guards the fields below it, since QPs on different shards may use one key at once.
	mu      sync.Mutex
	first   Error
	scratch []byte        // a block that spans accesses
	tag     [TagSize]byte // here because what is passed to a Memory escapes
	// split holds the starts of tags that a packet boundary cut, by block number, so that messages
	// from several QPs can interleave.
	split [8]splitTag
}

type splitTag struct {
	block int64
	bytes [TagSize]byte
}

// NewMapping maps data, and with cfg.Separate its tags. Otherwise tags must be nil.
func NewMapping(cfg Config, data, tags Memory) (*Mapping, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if cfg.Memory != nil {
		cfg.Memory = new(*cfg.Memory)
	}
	if cfg.Wire != nil {
		cfg.Wire = new(*cfg.Wire)
	}
	m := &Mapping{config: cfg, data: data, tags: tags, scratch: make([]byte, cfg.BlockSize)}
	m.memoryStride, m.wireStride = cfg.strides()
	m.blocks = data.Len() / m.memoryStride
	switch {
	case data.Len()%m.memoryStride != 0:
		return nil, errs.Invalid("%d bytes of data aren't a whole number of %d-byte blocks", data.Len(), m.memoryStride)
	case cfg.Separate && tags == nil:
		return nil, errs.Invalid("separate tags need a tag buffer")
	case !cfg.Separate && tags != nil:
		return nil, errs.Invalid("a tag buffer was given, but the memory's tags are interleaved or absent")
	case cfg.Separate && tags.Len() < m.blocks*TagSize:
		return nil, errs.Invalid("%d blocks need %d bytes of tags, and the buffer has %d", m.blocks, m.blocks*TagSize, tags.Len())
	}
	return m, nil
}

// Len returns the length on the wire.
func (m *Mapping) Len() int64 { return m.blocks * m.wireStride }

// TakeError returns the first bad block since the last call, or nil.
func (m *Mapping) TakeError() *Error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.first.Kind == 0 {
		return nil
	}
	first := m.first
	m.first = Error{}
	return &first
}

// ReadAt fills p with any range of the wire's bytes.
func (m *Mapping) ReadAt(p []byte, wireOffset int64) error {
	return m.eachPiece(p, wireOffset, (*Mapping).read)
}

// WriteAt takes bytes from the wire. A message may be cut anywhere, but must come in order.
func (m *Mapping) WriteAt(p []byte, wireOffset int64) error {
	return m.eachPiece(p, wireOffset, (*Mapping).write)
}

// piece is the part of an access that lies in one block.
type piece struct {
	block         int64
	data, tag     []byte
	dataAt, tagAt int // where each starts in the block's data and in its tag
	last          bool
}

func (m *Mapping) eachPiece(p []byte, offset int64, visit func(*Mapping, piece) error) error {
	if offset < 0 || int64(len(p)) > m.Len()-offset {
		return errs.Invalid("%d bytes at %d overrun the signature key's %d", len(p), offset, m.Len())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	size, stride := m.config.BlockSize, int(m.wireStride)
	block, at := offset/m.wireStride, int(offset%m.wireStride)
	for len(p) > 0 {
		length := min(len(p), stride-at)
		dataLength := min(length, max(size-at, 0))
		if err := visit(m, piece{block, p[:dataLength], p[dataLength:length], at, max(at-size, 0), at+length == stride}); err != nil {
			return err
		}
		p = p[length:]
		block++
		at = 0
	}
	return nil
}

func (m *Mapping) read(p piece) error {
	if len(p.data) > 0 {
		if err := m.data.ReadAt(p.data, p.block*m.memoryStride+int64(p.dataAt)); err != nil {
			return err
		}
	}
	if len(p.tag) == 0 && (!p.last || m.config.Memory == nil) {
		return nil
	}
	if m.config.Memory != nil {
		buffer, offset := m.memoryTag(p.block)
		if err := buffer.ReadAt(m.tag[:], offset); err != nil {
			return err
		}
	}
	if err := m.translate(p, m.config.Memory, m.config.Wire); err != nil {
		return err
	}
	copy(p.tag, m.tag[p.tagAt:])
	return nil
}

func (m *Mapping) write(p piece) error {
	if len(p.data) > 0 {
		if err := m.data.WriteAt(p.data, p.block*m.memoryStride+int64(p.dataAt)); err != nil {
			return err
		}
	}
	if len(p.tag) > 0 {
		m.gatherTag(p)
	}
	if !p.last || m.config.Wire == nil && m.config.Memory == nil {
		return nil
	}
	if err := m.translate(p, m.config.Wire, m.config.Memory); err != nil || m.config.Memory == nil {
		return err
	}
	buffer, offset := m.memoryTag(p.block)
	return buffer.WriteAt(m.tag[:], offset)
}

// gatherTag leaves in m.tag as much of the block's tag as has arrived, and zeros for the rest.
func (m *Mapping) gatherTag(p piece) {
	split := &m.split[p.block%int64(len(m.split))]
	m.tag = [TagSize]byte{}
	if split.block == p.block {
		m.tag = split.bytes
	}
	copy(m.tag[p.tagAt:], p.tag)
	if !p.last {
		*split = splitTag{p.block, m.tag}
	}
}

// translate checks m.tag in the domain it comes from, and replaces it with the one to send on.
func (m *Mapping) translate(p piece, from, to *Domain) error {
	data := p.data
	if len(data) < m.config.BlockSize {
		data = m.scratch
		if err := m.data.ReadAt(data, p.block*m.memoryStride); err != nil {
			return err
		}
	}
	if from == nil {
		to.Generate(m.tag[:], data, p.block)
		return nil
	}
	if p.last && m.first.Kind == 0 {
		m.first, _ = from.Check(m.tag[:], data, p.block, m.config.Check)
	}
	if to != nil {
		to.convert(m.tag[:], from, data, p.block)
	}
	return nil
}

func (m *Mapping) memoryTag(block int64) (Memory, int64) {
	if m.config.Separate {
		return m.tags, block * TagSize
	}
	return m.data, block*m.memoryStride + int64(m.config.BlockSize)
}
