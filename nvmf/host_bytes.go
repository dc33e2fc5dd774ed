package nvmf

import (
	"context"
	"io"
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// maxStep bounds the commands, and the copy with metadata, that ReadAt and WriteAt make at once.
const maxStep = 8 << 20

// ReadAt reads the blocks' data, without their metadata, at any offset. The controller checks their
// protection information, if they have it.
func (n *Namespace) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, errs.Invalid("offset %d is negative", offset)
	}
	inside := p[:min(int64(len(p)), max(n.info.Size()-offset, 0))]
	count, err := n.transfer(Read, inside, offset)
	if err == nil && count < len(p) {
		err = io.EOF
	}
	return count, err
}

// WriteAt is the counterpart of ReadAt. The blocks get zeros for metadata, and their protection
// information from the controller. A block that is written in part is read first. If the bytes don't
// fit, none is written. They are durable after [Namespace.Sync].
func (n *Namespace) WriteAt(p []byte, offset int64) (int, error) {
	switch size := n.info.Size(); {
	case offset < 0:
		return 0, errs.Invalid("offset %d is negative", offset)
	case int64(len(p)) > size-offset:
		return 0, errs.New(syscall.ENOSPC, "%d bytes at offset %d don't fit in the namespace's %d", len(p), offset, size)
	}
	return n.transfer(Write, p, offset)
}

func (n *Namespace) transfer(op Op, p []byte, offset int64) (count int, err error) {
	size := n.info.BlockSize
	for count < len(p) {
		at := offset + int64(count)
		rest := p[count:]
		lba := uint64(at / int64(size))
		skip := int(at % int64(size))
		if skip == 0 && len(rest) >= size {
			rest = rest[:min(len(rest)/size, maxStep/n.info.ExtendedBlockSize())*size]
			err = n.transferBlocks(op, rest, lba)
		} else {
			rest = rest[:min(len(rest), size-skip)]
			err = n.transferPart(op, rest, lba, skip)
		}
		if err != nil {
			return count, err
		}
		count += len(rest)
	}
	return count, nil
}

func (n *Namespace) transferPart(op Op, p []byte, lba uint64, skip int) error {
	if op == Write {
		n.patching <- struct{}{}
		defer func() { <-n.patching }()
	}
	block := make([]byte, n.info.BlockSize)
	if err := n.transferBlocks(Read, block, lba); err != nil {
		return err
	}
	if op == Read {
		copy(p, block[skip:])
		return nil
	}
	copy(block[skip:], p)
	return n.transferBlocks(Write, block, lba)
}

func (n *Namespace) transferBlocks(op Op, p []byte, lba uint64) error {
	var flags Flags
	if n.info.Protection != 0 {
		flags = PRACT | CheckGuard
	}
	// Only type 1 ties the reference tag to the block's address.
	if n.info.Protection == 1 {
		flags |= CheckRefTag
	}
	size := n.info.BlockSize
	stride := n.info.TransferSize(flags)
	blocks := len(p) / size
	wire := p
	if stride != size {
		wire = make([]byte, blocks*stride)
	}
	for i := 0; stride != size && op == Write && i < blocks; i++ {
		copy(wire[i*stride:], p[i*size:][:size])
	}
	var ios []IO
	for first, step := 0, n.host.info.MaxTransfer/stride; first < blocks; first += step {
		count := min(step, blocks-first)
		at := lba + uint64(first)
		ios = append(ios, IO{Op: op, Flags: flags, LBA: at, Blocks: uint32(count), Data: wire[first*stride:][:count*stride], RefTag: uint32(at)})
	}
	if err := n.Run(context.Background(), ios, nil); err != nil {
		return err
	}
	for i := 0; stride != size && op == Read && i < blocks; i++ {
		copy(p[i*size:][:size], wire[i*stride:])
	}
	return nil
}
