package drive

import (
	"errors"

	"github.com/softverbs/softverbs/internal/nvme"
)

var errWouldBlock = errors.New("the read would block")

func (n *Namespace) offset(lba uint64) int64 { return int64(lba) * int64(n.info.ExtendedSize()) }

func (n *Namespace) read(io nvme.IO, data []byte, mayBlock bool) (err error) {
	if n.info.Protection != 0 {
		err = n.readProtected(io, data, mayBlock)
	} else {
		err = n.load(data, io.LBA, mayBlock)
	}
	if err == nil {
		n.countRead(io)
	}
	return err
}

func (n *Namespace) countRead(io nvme.IO) {
	n.reads.Add(1)
	n.bytesRead.Add(uint64(io.Blocks) * uint64(n.info.BlockSize))
}

func (n *Namespace) write(io nvme.IO, data []byte) (err error) {
	if n.info.Protection != 0 {
		err = n.writeProtected(io, data)
	} else {
		err = n.store(data, io.LBA)
	}
	if err == nil {
		n.writes.Add(1)
		n.bytesWritten.Add(uint64(io.Blocks) * uint64(n.info.BlockSize))
	}
	return err
}

func (n *Namespace) writeZeroes(io nvme.IO) error {
	if n.info.Protection != 0 && io.Control&nvme.Deallocate == 0 {
		return n.writeProtected(io, nil)
	}
	return n.zero(io.LBA, io.Blocks)
}

// deallocate frees nothing unless every range is valid. It works on a copy, as the host could
// change the list after the check.
func (n *Namespace) deallocate(list []byte) error {
	var room [nvme.MaxRanges]nvme.Range
	ranges := room[:len(list)/nvme.RangeSize]
	for i := range ranges {
		ranges[i], _ = nvme.Decode[nvme.Range](list[i*nvme.RangeSize:])
		if !n.contains(ranges[i].LBA, ranges[i].Blocks) {
			return nvme.LBAOutOfRange
		}
	}
	for _, each := range ranges {
		if err := n.zero(each.LBA, each.Blocks); err != nil {
			return err
		}
	}
	return nil
}

// load, store and zero move blocks as they are on storage.
func (n *Namespace) load(blocks []byte, lba uint64, mayBlock bool) error {
	if n.info.Protection != 0 {
		if mayBlock {
			n.tagged.RLock()
		} else if !n.tagged.TryRLock() {
			return errWouldBlock
		}
		defer n.tagged.RUnlock()
	}
	if !mayBlock {
		if !n.cached.ReadCached(blocks, n.offset(lba)) {
			return errWouldBlock
		}
		return nil
	}
	if count, err := n.storage.ReadAt(blocks, n.offset(lba)); count < len(blocks) {
		return storageError(err, nvme.ReadError)
	}
	return nil
}

func (n *Namespace) store(blocks []byte, lba uint64) error {
	if n.info.Protection != 0 {
		n.tagged.Lock()
		defer n.tagged.Unlock()
	}
	_, err := n.storage.WriteAt(blocks, n.offset(lba))
	return storageError(err, nvme.WriteFault)
}

func (n *Namespace) zero(lba uint64, blocks uint32) error {
	if blocks == 0 {
		return nil
	}
	if n.info.Protection != 0 {
		n.tagged.Lock()
		defer n.tagged.Unlock()
	}
	return storageError(n.storage.Zero(n.offset(lba), n.offset(uint64(blocks))), nvme.WriteFault)
}
