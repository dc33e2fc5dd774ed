package nvmf

import (
	"errors"
	"sync"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/drive"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

const maxNamespaces = 1024

// Drive is a software NVMe drive, for programs that set up target offload themselves. A [Target]
// makes its own. It is safe for concurrent use.
type Drive struct {
	inner *drive.Drive
	// adding is held throughout AddNamespace, so that an ID stays free while its image is opened.
	adding sync.Mutex
	// onLoss, if not nil, is told when an image has been truncated, deleted or replaced.
	onLoss func(error)
}

// NewDrive returns a drive without namespaces.
func NewDrive() *Drive { return &Drive{inner: drive.New()} }

// AddNamespace opens an image, or creates it, as a namespace. The drive may be serving.
func (d *Drive) AddNamespace(image Image) (NamespaceInfo, error) {
	d.adding.Lock()
	defer d.adding.Unlock()
	id := image.ID
	for next := uint32(1); id == 0; next++ {
		if d.inner.Namespace(next) == nil {
			id = next
		}
	}
	if id > maxNamespaces || d.inner.Namespace(id) != nil {
		return NamespaceInfo{}, errs.Invalid("%s: namespace ID %d is taken, or above %d", image.Path, id, maxNamespaces)
	}
	options := drive.Options{Size: image.Size, Format: nvme.Format(image.Format), ReadOnly: image.ReadOnly, RecordPath: image.RecordPath, OnLoss: d.onLoss}
	if image.Wrap != nil {
		options.Wrap = func(file drive.Storage, info drive.Info) drive.Storage { return image.Wrap(file, describe(id, info)) }
	}
	namespace, err := drive.Open(image.Path, options)
	if err != nil {
		return NamespaceInfo{}, err
	}
	if err := d.inner.Attach(id, namespace); err != nil {
		return NamespaceInfo{}, errors.Join(err, namespace.Close())
	}
	return describe(id, namespace.Info()), nil
}

func describe(id uint32, info drive.Info) NamespaceInfo {
	return NamespaceInfo{id, Format(info.Format), info.Blocks, info.UUID.String(), info.ReadOnly}
}

// DriveQueues is the memory of an I/O queue pair. Its parts are aligned to 4 bytes and don't overlap.
type DriveQueues struct {
	// Each ring has 2 to 65,536 entries, of 64 and of 16 bytes.
	Submissions, Completions []byte
	// The doorbells have 4 bytes each.
	SubmissionTail, CompletionHead []byte
}

// Serve zeroes a queue pair's completions and doorbells and serves it, until stop is called. Give
// the same memory to [rdma.SRQ.AttachController] afterwards. stop waits for the commands that the
// drive has fetched. Serve fails with EINVAL for a bad size or alignment, and with EBUSY if a drive
// has the queues already.
func (d *Drive) Serve(queues DriveQueues) (stop func(), err error) {
	queue, err := d.inner.CreateQueue(1, qpair.Memory(queues))
	if err != nil {
		return nil, err
	}
	return queue.Close, nil
}

// Stall makes the drive fetch no more commands until Resume. A device that waits too long for one
// raises [rdma.EventNVMeTimeout].
func (d *Drive) Stall() { d.inner.Stall() }

// Resume undoes Stall.
func (d *Drive) Resume() { d.inner.Resume() }

// Fail makes the drive drop off its bus for good, for which a device raises [rdma.EventNVMePCIError].
func (d *Drive) Fail() { d.inner.Fail() }

// Close flushes the images and closes them. Later commands fail. It stops no Serve.
func (d *Drive) Close() error { return d.inner.Close() }
