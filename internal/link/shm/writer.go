package shm

import (
	"errors"
	"structs"
	"sync/atomic"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
)

// writer is the sending end of a ring.
type writer struct {
	_ structs.HostLayout
	ring
	socket    int
	position  uint64
	published uint64
	// read is the reader's position when it was last seen.
	read uint64

	to path
	// unpublishedBytes counts the long payloads that have not been published.
	unpublishedBytes int
	unflushed        bool
	// awaited is the position that the reader must reach for a packet that didn't fit, or 0.
	awaited uint64
	// fullSince is when a datagram first found no room with the reader where it is now.
	fullSince time.Time

	pool  *pool
	holds []hold
	// touched is how much of the ring has been written since trimmedAt, when its free pages were given back.
	touched, trimmedAt uint64
}

const (
	// reserve is kept from packets with a payload, so that acknowledgements always fit.
	reserve = 16 << 10
	// stallTimeout is how long a reader may hold up packets for others.
	stallTimeout = 200 * time.Millisecond
)

var errStalled = errors.New("the peer has stopped reading its shared-memory ring")

func (w *writer) send(to *link.Route, header []byte, payload [][]byte) (length int, err error) {
	padded := wire.BTH(header).Pad()
	for _, part := range payload {
		padded += len(part)
	}
	d := describe(len(header), padded, to.TrafficClass, to.HopLimit)
	size := d.recordSize()
	need := size
	if padded > 0 {
		need += reserve
	}
	if !w.hasRoom(need) {
		// Waking the writer for less than half the ring would cost more than it could then write.
		return 0, w.waitFor(w.position - capacity/2)
	}
	record := w.at(w.position)
	if d.isLong() {
		offset, err := w.pool.store(w, w.position+size, payload, padded)
		if err != nil {
			return 0, err
		}
		d = d.withPoolOffset(offset)
		w.unpublishedBytes += padded
	} else if len(payload) > 0 {
		if err := gather(record.body[len(header):][:padded], payload, dma.Move); err != nil {
			return 0, err
		}
	}
	record.descriptor = d
	copy(record.body[:], header)
	if w.position != w.published {
		record.stamp = w.position ^ w.salt // The reader can't get here before publish.
	}
	// A batch's first packet doesn't wait for the rest.
	w.position += size
	if !w.unflushed && !to.AtFlush || w.unpublishedBytes >= maxPayload {
		w.publish()
	}
	return len(header) + padded, nil
}

func (w *writer) hasRoom(need uint64) bool {
	if w.position+need-w.read > capacity {
		w.loadRead()
	}
	return w.position+need-w.read <= capacity
}

func (w *writer) loadRead() {
	if read := w.control.read.Load(); read > w.read && read <= w.position {
		w.read = read
		w.fullSince = time.Time{}
	}
}

// waitFor notes what a packet that found no room is waiting for, and returns link.ErrBusy.
func (w *writer) waitFor(position uint64) error {
	w.publish()
	if w.awaited <= w.read || position < w.awaited {
		w.awaited = position
	}
	return link.ErrBusy
}

// askForRoom has the reader ring the doorbell, unless it has made the room already.
func (w *writer) askForRoom() (asked bool) {
	w.loadRead()
	if w.read < w.awaited && w.control.wantRoom.Load() != w.awaited {
		w.control.wantRoom.Store(w.awaited)
		w.loadRead()
	}
	if w.read >= w.awaited {
		w.awaited = 0
	}
	return w.awaited > 0
}

// hasStalled is called for a datagram that found no room. Its QP may have others to send to, so it
// can't wait for ever as a connection does.
func (w *writer) hasStalled() bool {
	if w.fullSince.IsZero() {
		w.fullSince = time.Now()
	}
	return time.Since(w.fullSince) > stallTimeout
}

// trim gives back the pages that hold no unread record.
func (w *writer) trim() {
	w.loadRead()
	start := int(w.position % capacity)
	end := start + int(w.read+capacity-w.position)
	giveBack(w.memory, controlSize+start, controlSize+min(end, capacity))
	giveBack(w.memory, controlSize, controlSize+end-capacity)
	w.trimmedAt = w.position
	w.touched = 0
}

// publish shows the reader a batch, by stamping its first record.
func (w *writer) publish() {
	if w.published != w.position {
		atomic.StoreUint64(&w.at(w.published).stamp, w.published^w.salt)
		w.published = w.position
		w.unpublishedBytes = 0
		wake(&w.control.wantData, w.socket)
	}
}
