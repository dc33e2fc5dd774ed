package drive

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

// VolatileCache is a Storage whose unsynced blocks can be lost, as a drive's are at a power cut.
// It keeps them in memory, so that they are also lost if the process is killed. Every access must
// be of whole blocks, as a Namespace's are.
type VolatileCache struct {
	under     Storage
	blockSize int64

	// mu guards pending and newest, and is held while they are written back.
	mu sync.RWMutex
	// pending holds the unsynced changes, in the order in which they were made.
	pending []change
	// newest holds the latest contents of each unsynced block, by its offset.
	newest map[int64][]byte
}

// change is a block's new contents, nil for zeros.
type change struct {
	offset int64
	data   []byte
}

// maxPending bounds a VolatileCache's memory. Past it the cache writes back, as a drive may.
const maxPending = 1 << 16

// NewVolatileCache puts a cache over storage whose blocks, with their metadata, have this size.
func NewVolatileCache(under Storage, blockSize int) *VolatileCache {
	return &VolatileCache{under: under, blockSize: int64(blockSize), newest: map[int64][]byte{}}
}

// ReadAt returns the newest data.
func (c *VolatileCache) ReadAt(p []byte, offset int64) (int, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	count, err := c.under.ReadAt(p, offset)
	for at := int64(0); at+c.blockSize <= int64(count); at += c.blockSize {
		if data, cached := c.newest[offset+at]; cached {
			clear(p[at:][:c.blockSize])
			copy(p[at:], data)
		}
	}
	return count, err
}

// WriteAt changes only the cache.
func (c *VolatileCache) WriteAt(p []byte, offset int64) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for at := int64(0); at < int64(len(p)); at += c.blockSize {
		if err := c.add(change{offset + at, slices.Clone(p[at:][:c.blockSize])}); err != nil {
			return int(at), err
		}
	}
	return len(p), nil
}

// Zero changes only the cache, unless the range is too large for it.
func (c *VolatileCache) Zero(offset, length int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if length/c.blockSize >= maxPending {
		if err := c.writeBack(c.newest); err != nil {
			return err
		}
		return c.under.Zero(offset, length)
	}
	for at := offset; at < offset+length; at += c.blockSize {
		if err := c.add(change{at, nil}); err != nil {
			return err
		}
	}
	return nil
}

func (c *VolatileCache) add(made change) error {
	c.pending = append(c.pending, made)
	c.newest[made.offset] = made.data
	if len(c.pending) >= maxPending {
		return c.writeBack(c.newest)
	}
	return nil
}

// writeBack stores these blocks and empties the cache.
func (c *VolatileCache) writeBack(blocks map[int64][]byte) (err error) {
	for _, offset := range slices.Sorted(maps.Keys(blocks)) {
		if data := blocks[offset]; data == nil {
			err = c.under.Zero(offset, c.blockSize)
		} else {
			_, err = c.under.WriteAt(data, offset)
		}
		if err != nil {
			return err
		}
	}
	c.pending = nil
	c.newest = map[int64][]byte{}
	return nil
}

// Sync makes every block safe.
func (c *VolatileCache) Sync() error {
	c.mu.Lock()
	err := c.writeBack(c.newest)
	c.mu.Unlock()
	if err != nil {
		return err
	}
	return c.under.Sync()
}

// Close loses what wasn't synced.
func (c *VolatileCache) Close() error { return c.under.Close() }

// PowerCut leaves each unsynced block, whole, as it was at the last sync or after one of its later
// changes, and returns how many blocks lost their newest contents. The same seed after the same
// changes loses the same ones. The cache is then empty and usable, as after a restart.
func (c *VolatileCache) PowerCut(seed uint64) (lost int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	random := rand.New(rand.NewPCG(seed, 0))
	// The share that survives varies too, or losing nearly all or nearly none would never be tried.
	share := random.Float64()
	kept, stale := map[int64][]byte{}, map[int64]bool{}
	for _, made := range c.pending {
		if random.Float64() < share {
			kept[made.offset] = made.data
			delete(stale, made.offset)
		} else {
			stale[made.offset] = true
		}
	}
	return len(stale), c.writeBack(kept)
}
