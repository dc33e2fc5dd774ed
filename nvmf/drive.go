package nvmf

import (
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/softverbs/softverbs/internal/drive"
	"github.com/softverbs/softverbs/internal/errs"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/ring"
)

// Format is a namespace's block format. Metadata follows each block's data.
type Format struct {
	// BlockSize is the bytes of data: on our target, 512 or 4096.
	BlockSize    int
	MetadataSize int
	// Protection is the type, 1 to 3, of the protection information in the metadata's last 8 bytes,
	// or 0 for none.
	Protection uint8
}

// Image describes the file or block device that holds a namespace. One that exists is never
// resized, and must match what is given here.
type Image struct {
	Path string
	// ID is the namespace's, at most 1,024; by default, the lowest that is free.
	ID uint32
	// Size is the bytes of data, without metadata. A new file needs it.
	Size int64
	// Format is by default the one recorded beside the file, or else plain blocks of 512 bytes.
	Format
	ReadOnly bool
	// RecordPath is where the identity and format are kept, if not in Path + ".nvme-ns".
	RecordPath string
	// Wrap, if set, puts another Storage over the file: one that fails, say, or loses what was not
	// synced. Every access is of whole blocks, which have blockSize bytes with their metadata.
	Wrap func(file Storage, blockSize int) Storage
}

// Storage holds a namespace's bytes. It is used concurrently.
type Storage interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Zero makes a range read as zeros.
	Zero(offset, length int64) error
	// Sync returns when all earlier changes would survive a power cut.
	Sync() error
}

// NamespaceInfo describes a namespace.
type NamespaceInfo struct {
	ID uint32
	Format
	Blocks uint64
	// UUID is empty if the target gives none.
	UUID     string
	ReadOnly bool
}

// Size returns the bytes of data, without metadata.
func (n NamespaceInfo) Size() int64 { return int64(n.Blocks) * int64(n.BlockSize) }

const maxNamespaces = 1024

// Drive is a software NVMe drive, for programs that set up target offload themselves. A Target
// makes its own.
type Drive struct {
	drive *drive.Drive

	mu         sync.RWMutex
	namespaces map[uint32]*drive.Namespace
}

// NewDrive returns a drive without namespaces.
func NewDrive() *Drive { return &Drive{drive: drive.New(), namespaces: map[uint32]*drive.Namespace{}} }

// Add opens an image, or creates it, as a namespace.
func (d *Drive) Add(image Image) (NamespaceInfo, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id := image.ID
	for next := uint32(1); id == 0; next++ {
		if d.namespaces[next] == nil {
			id = next
		}
	}
	if id > maxNamespaces || d.namespaces[id] != nil {
		return NamespaceInfo{}, errs.Invalid("%s: namespace ID %d is taken, or above %d", image.Path, id, maxNamespaces)
	}
	options := drive.Options{Size: image.Size, Format: nvme.Format(image.Format), ReadOnly: image.ReadOnly, RecordPath: image.RecordPath}
	if image.Wrap != nil {
		options.Wrap = func(file drive.Storage, info drive.Info) drive.Storage { return image.Wrap(file, info.ExtendedSize()) }
	}
	namespace, err := drive.Open(image.Path, options)
	if err != nil {
		return NamespaceInfo{}, err
	}
	if err := d.drive.Attach(id, namespace); err != nil {
		return NamespaceInfo{}, errors.Join(err, namespace.Close())
	}
	d.namespaces[id] = namespace
	return describe(id, namespace), nil
}

func describe(id uint32, namespace *drive.Namespace) NamespaceInfo {
	info := namespace.Info()
	return NamespaceInfo{id, Format(info.Format), info.Blocks, info.UUID.String(), info.ReadOnly}
}

// Serve zeroes an I/O queue pair's completions and doorbells and serves it, until stop is called.
// Give the same memory to [rdma.SRQ.AttachController] afterwards. stop waits for the commands that
// the drive has fetched.
func (d *Drive) Serve(submissions, completions, submissionTail, completionHead []byte) (stop func(), err error) {
	queue, err := d.drive.CreateQueue(1, ring.Memory{
		Submissions: submissions, Completions: completions, SubmissionTail: submissionTail, CompletionHead: completionHead,
	})
	if err != nil {
		return nil, err
	}
	return queue.Close, nil
}

// Stall makes the drive fetch no more commands until Resume.
func (d *Drive) Stall() { d.drive.Stall() }

// Resume undoes Stall.
func (d *Drive) Resume() { d.drive.Resume() }

// Fail makes the drive drop off its bus for good.
func (d *Drive) Fail() { d.drive.Fail() }

// Close flushes the images and closes them. Later commands fail.
func (d *Drive) Close() error { return d.each((*drive.Namespace).Close) }

func (d *Drive) flush() error { return d.each((*drive.Namespace).Flush) }

func (d *Drive) each(do func(*drive.Namespace) error) (err error) {
	for _, id := range d.ids() {
		err = errors.Join(err, do(d.namespace(id)))
	}
	return err
}

func (d *Drive) namespace(id uint32) *drive.Namespace {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.namespaces[id]
}

func (d *Drive) ids() []uint32 {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Sorted(maps.Keys(d.namespaces))
}
