package nvmf

import (
	"io"

	"github.com/softverbs/softverbs/internal/nvme"
)

// Format is a namespace's block format. Metadata follows each block's data.
type Format struct {
	// BlockSize is the bytes of data in a block: on a [Target], 512 or 4096.
	BlockSize int
	// MetadataSize is the bytes that follow them: 0 to 65,535.
	MetadataSize int
	// Protection is the type, 1 to 3, of the protection information in the metadata's last 8 bytes,
	// or 0 for none.
	Protection uint8
}

// ExtendedBlockSize returns the bytes in a block with its metadata.
func (f Format) ExtendedBlockSize() int { return nvme.Format(f).ExtendedSize() }

// TransferSize returns how many bytes each block takes in the Data of an [IO] with these flags. That
// is ExtendedBlockSize, unless [PRACT] keeps the metadata in the controller.
func (f Format) TransferSize(flags Flags) int {
	return nvme.Format(f).TransferSize(nvme.Control(flags))
}

// NamespaceInfo describes a namespace.
type NamespaceInfo struct {
	// ID is the namespace's number in its subsystem, from 1.
	ID uint32
	Format
	// Blocks is how many it has.
	Blocks uint64
	// UUID is empty if the target gives none.
	UUID string
	// ReadOnly says that writes fail with [WriteProtected].
	ReadOnly bool
}

// Size returns the bytes of data, without metadata.
func (n NamespaceInfo) Size() int64 { return int64(n.Blocks) * int64(n.BlockSize) }

// Image describes the file or block device that holds a namespace. One that exists is never
// resized, and must match what is given here.
type Image struct {
	// Path names a block device or a file, which is created if it is absent or empty.
	Path string
	// ID is the namespace's, at most 1,024; by default, the lowest that is free.
	ID uint32
	// Size is the bytes of data, without metadata. A new file needs it.
	Size int64
	// Format is by default the one recorded beside the file, or else plain blocks of 512 bytes.
	Format
	// ReadOnly refuses writes, and lets other read-only targets share the file.
	ReadOnly bool
	// RecordPath is where the identity and format are kept, if not in Path + ".nvme-ns". A block
	// device needs one in order to have metadata.
	RecordPath string
	// Wrap, if set, puts another Storage over the file: one that fails, say, or loses what was not
	// synced. It is for testing hosts, and makes reads slower.
	Wrap func(file Storage, info NamespaceInfo) Storage
}

// Storage holds a namespace's blocks, each followed by its metadata. It is used concurrently, and
// every access is of whole blocks. The host gets [ReadError] or [WriteFault] for an error, or
// [CapacityExceeded] for ENOSPC.
type Storage interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Zero makes a range read as zeros.
	Zero(offset, length int64) error
	// Sync returns when all earlier changes would survive a power cut.
	Sync() error
}
