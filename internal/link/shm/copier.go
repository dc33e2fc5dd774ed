package shm

import (
	"runtime/debug"
	"time"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

// copier fills records. Between cores that share a cache, plain stores are twice as fast as ones
// that go straight to memory; between cores that don't, it is the other way round. The scheduler,
// or a hypervisor, can change which it is at any time, so a long transfer keeps trying both.
type copier struct {
	streaming bool
	// filled counts the bytes of long records so far in this period.
	filled int
	// took is the least time that a full record's worth took with plain stores, and with streaming ones.
	took [2]time.Duration
}

// A period starts with the way in use being timed. Then the other has a lap of the chunks in use, so that
// the caches settle, and is timed too. These count full records' worth.
const (
	period = 1024
	timed  = 8
	trial  = workingChunks + timed
)

// leastStreamed is the shortest record that gains from streaming stores.
const leastStreamed = 16 << 10

func (c *copier) fill(into []byte, parts [][]byte) error {
	if len(into) < leastStreamed {
		return gather(into, parts, dma.Move)
	}
	step := c.filled / maxPayload
	streaming := c.streaming
	c.filled = (c.filled + len(into)) % (period * maxPayload)
	if step >= timed && step < timed+trial {
		streaming = !streaming
	}
	move := dma.Move
	took := &c.took[0]
	if streaming {
		move = dma.Stream
		took = &c.took[1]
	}
	if step >= timed && step < trial || step >= timed+trial {
		return gather(into, parts, move)
	}
	start := time.Now()
	err := gather(into, parts, move)
	elapsed := time.Since(start) * maxPayload / time.Duration(len(into))
	// The least time counts, since an interruption can only add.
	if step == 0 || step == trial || elapsed < *took {
		*took = elapsed
	}
	if c.filled/maxPayload == timed+trial {
		c.streaming = c.took[1]*5/4 < c.took[0] // Streaming costs the reader more too.
	}
	return err
}

func gather(into []byte, parts [][]byte, move func(dst, src []byte)) (err error) {
	defer dma.Catch(debug.SetPanicOnFault(true), &err)
	for _, part := range parts {
		move(into, part)
		into = into[len(part):]
	}
	clear(into)
	return nil
}
