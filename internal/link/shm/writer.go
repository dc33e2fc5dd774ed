package shm

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// writer is the sending end of a ring.
type writer struct {
	ring
	socket    int
	to        path
	position  uint64
	published uint64
	// read is the reader's position when it was last seen.
	read      uint64
	unflushed bool
	// needed is the room that a packet which didn't fit is waiting for.
	needed uint64
	copier copier
	// fullSince is when the ring was first found full with the reader where it is now.
	fullSince time.Time
}

const (
	// reserve is kept from long packets, so that acknowledgements always fit.
	reserve = 16 << 10
	// stallTimeout is how long a full ring holds its senders back. After that the reader is taken to
	// be stopped, and packets are lost as on any network, so that their senders' timers run.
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
	if w.position+need-w.read > capacity {
		if err := w.findRoom(need); err != nil {
			return 0, err
		}
	}
	record := w.at(w.position)
	if len(payload) > 0 {
		if err := w.copier.fill(record.body[d.payloadOffset():][:padded], payload); err != nil {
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
	if !w.unflushed && !to.AtFlush || w.position-w.published >= maxPayload {
		w.publish()
	}
	return len(header) + padded, nil
}

func (w *writer) findRoom(need uint64) error {
	if w.hasRoom(need) {
		return nil
	}
	w.publish()
	w.needed = need
	switch {
	case w.fullSince.IsZero():
		w.fullSince = time.Now()
	case time.Since(w.fullSince) > stallTimeout:
		return errStalled
	}
	return link.ErrBusy
}

// askForRoom has the reader ring the doorbell, unless it has made the room already.
func (w *writer) askForRoom() (asked bool) {
	if !w.hasRoom(w.needed) {
		w.control.wantRoom.Store(w.position)
	}
	if w.hasRoom(w.needed) {
		w.needed = 0
	}
	return w.needed > 0
}

func (w *writer) hasRoom(need uint64) bool {
	if read := w.control.read.Load(); read > w.read && read <= w.position {
		w.read = read
		w.fullSince = time.Time{}
	}
	return w.position+need-w.read <= capacity
}

// publish shows the reader a batch, by stamping its first record.
func (w *writer) publish() {
	if w.published != w.position {
		atomic.StoreUint64(&w.at(w.published).stamp, w.published^w.salt)
		w.published = w.position
		wake(&w.control.wantData, w.socket)
	}
}
