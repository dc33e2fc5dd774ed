package shm

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/kernel"
)

// Long payloads lie in a pool that their sender has for all of its peers, who map it read-only. So a
// node's memory follows its traffic, where a large ring for each pair would follow the square of its
// processes. The pool is filled a chunk at a time, and a chunk is free again when every reader has
// passed its last record there.
const (
	chunkSize = 64 << 10
	// workingChunks is how many a pool uses, besides those that stalled readers hold.
	workingChunks = 16
	// maxHolds is how many chunks may wait for one reader.
	maxHolds = 9
	// maxPoolSize is that of the file, which is sparse. It has room for a node of stopped readers.
	maxPoolSize = 256 << 20
)

// poolView is a mapping of a pool's file. It covers only as much as has been needed.
type poolView struct {
	mapped   []byte
	fileSize int
}

func mapPool(file, protection int) (poolView, error) {
	size, err := sealedSize(file)
	if err != nil {
		return poolView{}, err
	}
	mapped, err := mapShared(file, min(size, workingChunks*chunkSize), protection)
	return poolView{mapped, size}, err
}

// bytes returns a part of the pool, which is valid until the next call.
func (v *poolView) bytes(offset, length int) ([]byte, error) {
	end := offset + length
	if end > v.fileSize {
		return nil, errScribbled
	}
	if end > len(v.mapped) {
		grown, err := unix.Mremap(v.mapped, min(max(end, 2*len(v.mapped)), v.fileSize), unix.MREMAP_MAYMOVE)
		if err != nil {
			return nil, fmt.Errorf("map more of a shared-memory pool: %w", err)
		}
		v.mapped = grown
	}
	return v.mapped[offset:end], nil
}

func (v *poolView) unmap() {
	if v.mapped != nil {
		_ = unix.Munmap(v.mapped) // It fails only for memory that Mmap didn't return.
		*v = poolView{}
	}
}

// pool is the sender's side.
type pool struct {
	poolView
	file   int
	copier copier
	// current is being filled, and has used bytes so far. It is nil if none is.
	current *chunk
	used    int
	// free chunks have memory, and spare ones have given it back. made counts all that exist.
	free, spare []*chunk
	made        int
	// working counts the chunks that have memory and are not stalled.
	working int
	// holders are the writers that have holds.
	holders []*writer
	// patience is how long a chunk is waited for, as was worked out at patienceAt.
	patience   time.Duration
	patienceAt time.Time
}

type chunk struct {
	offset int
	// users counts its holds, and one more while it is current.
	users int
	// wantedSince is when the pool first ran out while this was held, and stalled says that it was long ago.
	wantedSince time.Time
	stalled     bool
}

// hold keeps a chunk until a ring's reader has reached a position.
type hold struct {
	chunk *chunk
	until uint64
}

func newPool() (*pool, error) {
	size := uint64(maxPoolSize)
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil {
		size = max(min(size, limit.Cur)/chunkSize, 1) * chunkSize
	}
	file, err := createSealed("softverbs-pool", int(size))
	if err != nil {
		return nil, err
	}
	view, err := mapPool(file, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		fds.Close(file)
		return nil, err
	}
	return &pool{poolView: view, file: file}, nil
}

func (p *pool) close() {
	p.unmap()
	fds.Close(p.file)
}

// store copies a payload for the record that will end at a position of a writer's ring, and returns
// where it lies.
func (p *pool) store(w *writer, until uint64, payload [][]byte, padded int) (offset int, err error) {
	fits := p.current != nil && p.used+padded <= chunkSize
	isHeld := fits && len(w.holds) > 0 && w.holds[len(w.holds)-1].chunk == p.current
	if !isHeld {
		p.reclaim(w)
		if len(w.holds) == maxHolds {
			return 0, w.waitFor(w.holds[maxHolds/2].until)
		}
	}
	if !fits && !p.nextChunk() {
		for _, holder := range p.holders {
			_ = holder.waitFor(holder.holds[len(holder.holds)-1].until)
		}
		return 0, link.ErrAllBusy
	}
	offset = p.current.offset + p.used
	room, err := p.bytes(offset, padded)
	if err == nil {
		err = p.copier.fill(room, payload)
	}
	if err != nil {
		return 0, err
	}
	p.used += wholeLines(padded)
	if !isHeld {
		if len(w.holds) == 0 {
			p.holders = append(p.holders, w)
		}
		p.current.users++
		w.holds = append(w.holds, hold{chunk: p.current})
	}
	w.holds[len(w.holds)-1].until = until
	return offset, nil
}

// nextChunk makes an empty chunk the current one, if there is any.
func (p *pool) nextChunk() (found bool) {
	if p.current != nil {
		p.release(p.current)
		p.current = nil
	}
	if len(p.free) == 0 {
		for _, holder := range slices.Backward(p.holders) {
			p.reclaim(holder)
		}
	}
	if len(p.free) == 0 && p.working >= workingChunks {
		p.findStalled()
	}
	// Chunks take turns: one that has just been read is still in its reader's cache, and slower to write.
	switch mayGrow := p.working < workingChunks; {
	case mayGrow && len(p.spare) > 0:
		p.current = shift(&p.spare)
		p.working++
	case mayGrow && (p.made+1)*chunkSize <= p.fileSize:
		p.current = &chunk{offset: p.made * chunkSize}
		p.made++
		p.working++
	case len(p.free) > 0:
		p.current = shift(&p.free)
	default:
		return false
	}
	p.current.users = 1
	p.used = 0
	return true
}

func shift(chunks *[]*chunk) *chunk {
	first := (*chunks)[0]
	*chunks = slices.Delete(*chunks, 0, 1)
	return first
}

// findStalled stops counting the chunks that have long been waited for, so that stopped readers don't
// hold up the others.
func (p *pool) findStalled() {
	now := time.Now()
	for _, holder := range p.holders {
		for _, h := range holder.holds {
			switch c := h.chunk; {
			case c.wantedSince.IsZero():
				c.wantedSince = now
			case !c.stalled && now.Sub(c.wantedSince) > stallTimeout && now.Sub(c.wantedSince) > p.patienceNow(now):
				c.stalled = true
				p.working--
			}
		}
	}
}

// patienceNow is longer on a crowded host, where every reader is slow and more chunks would only add to the load.
func (p *pool) patienceNow(now time.Time) time.Duration {
	const longest = 10 * time.Second
	if now.Sub(p.patienceAt) > stallTimeout {
		p.patience = min(time.Duration(kernel.ThreadsPerCPU()/2)*stallTimeout, longest)
		p.patienceAt = now
	}
	return p.patience
}

// reclaim ends the holds that a writer's reader has passed.
func (p *pool) reclaim(w *writer) {
	if len(w.holds) > 0 {
		w.loadRead()
		p.endHolds(w, w.read)
	}
}

func (p *pool) endHolds(w *writer, through uint64) {
	ended := 0
	for ended < len(w.holds) && w.holds[ended].until <= through {
		p.release(w.holds[ended].chunk)
		ended++
	}
	w.holds = slices.Delete(w.holds, 0, ended)
	if ended > 0 && len(w.holds) == 0 {
		i := slices.Index(p.holders, w)
		p.holders = slices.Delete(p.holders, i, i+1)
	}
}

func (p *pool) release(c *chunk) {
	c.users--
	if c.users > 0 {
		return
	}
	wasStalled := c.stalled
	*c = chunk{offset: c.offset}
	if !wasStalled {
		p.free = append(p.free, c)
		return
	}
	giveBack(p.mapped, c.offset, c.offset+chunkSize)
	p.spare = append(p.spare, c)
}
