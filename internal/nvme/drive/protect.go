package drive

import (
	"encoding/binary"
	"sync"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/nvme"
)

// bounce holds blocks that differ between the host's buffer and the storage.
type bounce [256 << 10]byte

var bounces = sync.Pool{New: func() any { return new(bounce) }}

// protection is one command's rules for tags.
type protection struct {
	domain t10dif.Domain
	mask   t10dif.Mask
	lba    uint64
}

func (n *Namespace) protection(io nvme.IO) protection {
	p := protection{lba: io.LBA, domain: t10dif.Domain{
		Type: t10dif.Type(n.info.Protection), AppTag: io.AppTag, AppIgnore: ^io.AppMask, RefTag: io.RefTag,
	}}
	if io.Control&nvme.CheckGuard != 0 {
		p.mask |= t10dif.CheckGuard
	}
	if io.Control&nvme.CheckApp != 0 {
		p.mask |= t10dif.CheckApp
	}
	if io.Control&nvme.CheckRef != 0 {
		p.mask |= t10dif.CheckRef
	}
	return p
}

// split divides a block into what its guard covers, which is the data and any other metadata, and
// its tag.
func split(block []byte) (guarded []byte, tag t10dif.Tag) {
	return block[:len(block)-t10dif.TagSize], block[len(block)-t10dif.TagSize:]
}

// invertTag converts a block's tag to or from its form on storage. Tags are stored inverted, so a
// hole in the file reads as the all-ones tag that NVMe gives a block that was never written.
func invertTag(block []byte) {
	_, tag := split(block)
	binary.NativeEndian.PutUint64(tag, ^binary.NativeEndian.Uint64(tag))
}

func (p *protection) check(block []byte, index int) error {
	guarded, tag := split(block)
	if failure, bad := p.domain.Check(tag, guarded, int64(index), p.mask); bad {
		return tagError(failure, p.lba)
	}
	return nil
}

func (n *Namespace) readProtected(io nvme.IO, data []byte, mayBlock bool) error {
	rules := n.protection(io)
	size := n.info.ExtendedSize()
	transfer := n.info.TransferSize(io.Control)
	buffer := bounces.Get().(*bounce)
	defer bounces.Put(buffer)
	for first, step := 0, len(buffer)/size; first < int(io.Blocks); first += step {
		count := min(step, int(io.Blocks)-first)
		if err := n.load(buffer[:count*size], io.LBA+uint64(first), mayBlock); err != nil {
			return err
		}
		for i := range count {
			block := buffer[i*size:][:size]
			invertTag(block)
			if err := rules.check(block, first+i); err != nil {
				return err
			}
			copy(data[(first+i)*transfer:], block[:transfer])
		}
	}
	return nil
}

// writeProtected stores data, or zeros if it is nil. With a bad tag it stores nothing.
func (n *Namespace) writeProtected(io nvme.IO, data []byte) error {
	rules := n.protection(io)
	size := n.info.ExtendedSize()
	transfer := n.info.TransferSize(io.Control)
	generate := io.Control&nvme.PRACT != 0
	for i := 0; !generate && i*size < len(data); i++ {
		if err := rules.check(data[i*size:][:size], i); err != nil {
			return err
		}
	}
	buffer := bounces.Get().(*bounce)
	defer bounces.Put(buffer)
	for first, step := 0, len(buffer)/size; first < int(io.Blocks); first += step {
		count := min(step, int(io.Blocks)-first)
		for i := range count {
			block := buffer[i*size:][:size]
			if data == nil {
				clear(block)
			} else {
				copy(block, data[(first+i)*transfer:][:transfer])
			}
			if guarded, tag := split(block); generate {
				rules.domain.Generate(tag, guarded, int64(first+i))
			}
			invertTag(block)
		}
		if err := n.store(buffer[:count*size], io.LBA+uint64(first)); err != nil {
			return err
		}
	}
	return nil
}
