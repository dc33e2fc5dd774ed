package drive

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Info describes a namespace.
type Info struct {
	nvme.Format
	Blocks uint64
	UUID   nvme.UUID
	// Serial has at most 20 ASCII characters.
	Serial   string
	ReadOnly bool
}

// Usage counts a namespace's successful reads and writes, their data without its metadata, and
// the commands that met a media error.
type Usage struct{ Reads, Writes, BytesRead, BytesWritten, MediaErrors uint64 }

// Namespace is an array of blocks on a Storage. It is safe for concurrent use. An error from its
// commands holds an nvme.Status: see StatusOf.
type Namespace struct {
	info    Info
	storage Storage
	// cached is the storage, if that is a CachedReader.
	cached CachedReader
	// mapping is nil unless Reads can be lent.
	mapping *mapping
	syncer  syncer

	// open guards closed. Each command holds it for reading, so that Close waits for them all.
	open   sync.RWMutex
	closed bool
	// tagged is held around each access to protected blocks, inside open. It keeps a read from seeing
	// half a write, which would be a false guard error.
	tagged sync.RWMutex

	reads, writes, bytesRead, bytesWritten, mediaErrors atomic.Uint64
}

// NewNamespace returns a namespace that owns storage, which has room for info's blocks.
func NewNamespace(storage Storage, info Info) (*Namespace, error) {
	if err := ValidateFormat(info.Format); err != nil {
		return nil, err
	}
	if info.Blocks == 0 || info.Blocks > maxBlocks(info.Format) {
		return nil, errs.Invalid("a namespace can't have %d blocks", info.Blocks)
	}
	n := &Namespace{info: info, storage: storage}
	n.cached, _ = storage.(CachedReader)
	n.syncer.init(storage)
	return n, nil
}

// ValidateFormat says why a namespace can't have this format.
func ValidateFormat(f nvme.Format) error {
	switch {
	case f.BlockSize != 512 && f.BlockSize != 4096:
		return errs.Invalid("block size %d isn't 512 or 4096; give any metadata as the metadata size", f.BlockSize)
	case f.MetadataSize < 0 || f.MetadataSize > 65535:
		return errs.Invalid("metadata size %d isn't from 0 to 65535", f.MetadataSize)
	case f.Protection > 3:
		return errs.Invalid("protection type %d isn't 1, 2 or 3", f.Protection)
	case f.Protection != 0 && f.MetadataSize < t10dif.TagSize:
		return errs.Invalid("protection information needs %d bytes of metadata, and there are %d; give a metadata size of %[1]d or more", t10dif.TagSize, f.MetadataSize)
	}
	return nil
}

func maxBlocks(f nvme.Format) uint64 { return (1<<63 - 1) / uint64(f.ExtendedSize()) }

// Info describes the namespace.
func (n *Namespace) Info() Info { return n.info }

// Usage returns the counts since the namespace was opened.
func (n *Namespace) Usage() Usage {
	return Usage{n.reads.Load(), n.writes.Load(), n.bytesRead.Load(), n.bytesWritten.Load(), n.mediaErrors.Load()}
}

// Identify returns the namespace's Identify data.
func (n *Namespace) Identify() nvme.IdentifyNamespace {
	id := nvme.IdentifyNamespace{
		Blocks: n.info.Blocks, Capacity: n.info.Blocks, Used: n.info.Blocks,
		Multipath:    nvme.NamespaceShared,
		Deallocation: nvme.DeallocatedReadsZeros | nvme.WriteZeroesDeallocates,
	}
	id.SetFormat(n.info.Format)
	if n.info.ReadOnly {
		id.Attributes = nvme.NamespaceWriteProtected
	}
	return id
}

// Flush returns when every write that finished before it is on storage. Once a sync has failed,
// every Flush fails, since the kernel may have dropped the data and won't say so twice.
func (n *Namespace) Flush() error {
	n.open.RLock()
	defer n.open.RUnlock()
	if n.closed {
		return nvme.NamespaceNotReady
	}
	return n.count(n.sync())
}

func (n *Namespace) sync() error {
	if n.info.ReadOnly {
		return nil
	}
	return storageError(n.syncer.sync(), nvme.WriteFault)
}

// Close waits for running commands, flushes, and closes the storage. Later commands fail.
func (n *Namespace) Close() error {
	n.open.Lock()
	defer n.open.Unlock()
	if n.closed {
		return nil
	}
	n.closed = true
	if n.mapping != nil {
		n.mapping.Release()
	}
	return errors.Join(n.sync(), n.storage.Close())
}

func (n *Namespace) count(err error) error {
	if err != nil && StatusOf(err).Code() >= nvme.WriteFault {
		n.mediaErrors.Add(1)
	}
	return err
}
