package rdmatest

import (
	"time"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// File stands for a file that is mapped with MAP_SHARED: memory that can be registered with
// FlushPersistent.
type File struct {
	host    *Host
	memory  []byte
	failure error
}

// NewFile makes a file on the host, with a copy of content, all of it on storage.
func (h *Host) NewFile(content []byte) *File {
	// Rounding the capacity up keeps the start aligned for atomics.
	memory := append(make([]byte, 0, len(content)/16*16+16), content...)
	f := &File{host: h, memory: memory}
	h.disk.files = append(h.disk.files, f)
	return f
}

// Bytes returns the mapping.
func (f *File) Bytes() []byte { return f.memory }

// Fail makes every later persistent FLUSH of the file fail, as a storage error does.
func (f *File) Fail(cause error) { f.failure = cause }

// disk is a host's mr.Storage.
type disk struct {
	host     *Host
	syncTime time.Duration
	files    []*File
}

func (d *disk) Open(memory []byte) (mr.Store, error) {
	for _, f := range d.files {
		if offset := dma.Address(memory) - dma.Address(f.memory); offset < uint64(len(f.memory)) && len(memory) <= len(f.memory[offset:]) {
			return &store{f}, nil
		}
	}
	return nil, errs.Invalid("FlushPersistent needs a file: in a simulated fabric, memory from this host's NewFile")
}

type store struct{ file *File }

func (s *store) Sync(_ []byte, done func(error)) {
	h := s.file.host
	scheduler := h.fabric.scheduler
	scheduler.At(scheduler.Now()+h.disk.syncTime, func() {
		if !h.crashed.Load() {
			done(s.file.failure)
		}
	})
}

func (*store) Close() {}
