// Package drive is a software NVMe drive: a Namespace keeps blocks in a file or on a block device,
// and a Drive serves namespaces through queue pairs in this process's memory. It has I/O queues
// only, since its owner does by calls what an admin queue would. It knows nothing of RDMA.
package drive

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Drive serves namespaces through queues. It is safe for concurrent use.
type Drive struct {
	// namespaces is copied on each change, so commands read it without a lock.
	namespaces      atomic.Pointer[map[uint32]*Namespace]
	stalled, failed atomic.Bool

	// mu guards queues, and is held to change namespaces.
	mu     sync.Mutex
	queues map[*Queue]bool
}

// New returns a drive with no namespaces or queues.
func New() *Drive {
	d := &Drive{queues: map[*Queue]bool{}}
	d.namespaces.Store(&map[uint32]*Namespace{})
	return d
}

// Attach gives a namespace an ID on this drive. The caller may still use it directly.
func (d *Drive) Attach(nsid uint32, namespace *Namespace) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	namespaces := maps.Clone(*d.namespaces.Load())
	switch {
	case nsid == 0 || nsid == nvme.AllNamespaces:
		return errs.Invalid("%#x can't be a namespace's ID", nsid)
	case namespaces[nsid] != nil:
		return errs.New(syscall.EEXIST, "the drive already has a namespace %d", nsid)
	}
	namespaces[nsid] = namespace
	d.namespaces.Store(&namespaces)
	return nil
}

// Namespace returns the namespace with an ID, or nil.
func (d *Drive) Namespace(nsid uint32) *Namespace { return (*d.namespaces.Load())[nsid] }

// IDs returns the namespaces' IDs, in order.
func (d *Drive) IDs() []uint32 { return slices.Sorted(maps.Keys(*d.namespaces.Load())) }

// Stall makes the drive fetch no more commands until Resume. The commands that it has fetched
// still complete.
func (d *Drive) Stall() { d.stalled.Store(true) }

// Resume undoes Stall.
func (d *Drive) Resume() {
	d.stalled.Store(false)
	d.nudgeQueues()
}

// Fail makes the drive drop off its bus for good: nothing more completes, and hosts are
// interrupted and see qpair.ErrFailed.
func (d *Drive) Fail() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failed.Store(true)
	for q := range d.queues {
		q.ring.Fail()
		q.nudge()
	}
}

func (d *Drive) nudgeQueues() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for q := range d.queues {
		q.nudge()
	}
}

// Flush flushes every namespace.
func (d *Drive) Flush() error { return d.each((*Namespace).Flush) }

// Close flushes and closes every namespace. Later commands fail.
func (d *Drive) Close() error { return d.each((*Namespace).Close) }

func (d *Drive) each(do func(*Namespace) error) (err error) {
	for _, id := range d.IDs() {
		err = errors.Join(err, do(d.Namespace(id)))
	}
	return err
}
