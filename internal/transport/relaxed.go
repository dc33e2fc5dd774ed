package transport

import (
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// With Config.Relax, the last word of a WRITE to relaxed memory lands at once and the bytes before
// it a while later, as PCIe allows. They land before anything that must follow them: an ACK, a
// completion, a write to the same bytes or to strict memory, and every other kind of request. XRC
// writes are never delayed, since the next request may change the protection domain.

// delayedWrite is data that has been accepted and not yet placed.
type delayedWrite struct {
	key     wire.Key
	address uint64
	data    []byte
}

const (
	writeDelay       = 200 * time.Microsecond
	maxDelayedWrites = 16
)

// store places a WRITE's data, which starts at this address.
func (qp *QP) store(view mr.View, address uint64, data []byte, traits wire.Traits) error {
	r, ends := &qp.resp, traits&wire.Ends != 0
	if qp.nic.Relax && qp.xrcd == nil {
		key, early := view.Key(), min(len(data)/2, 8)
		delayed := delayedWrite{key.Value(), address, data[:len(data)-max(early, 1)]}
		relaxed := key.Relaxed() && key.Kind() != mr.Signature && traits&wire.HasImmediate == 0
		if !relaxed || len(r.delayed) == maxDelayedWrites || r.overlapsDelayed(key.Value(), address, len(data)) {
			qp.placeDelayedWrites()
		}
		if relaxed && ends && len(delayed.data) > 0 {
			delayed.data = slices.Clone(delayed.data)
			if len(r.delayed) == 0 {
				qp.setDeadline(&r.deadline, qp.nic.now+writeDelay)
			}
			r.delayed = append(r.delayed, delayed)
			view = view.From(len(delayed.data))
			data = data[len(delayed.data):]
		}
	}
	qp.notifyStore(view, len(data), false)
	return view.Write(data, ends)
}

// overlapsDelayed is true of any other key too, which may cover the same memory.
func (r *responder) overlapsDelayed(key wire.Key, address uint64, length int) bool {
	return slices.ContainsFunc(r.delayed, func(w delayedWrite) bool {
		return w.key != key || address < w.address+uint64(len(w.data)) && w.address < address+uint64(length)
	})
}

// placeDelayedWrites places the delayed writes. If the key or memory of one has gone meanwhile, it is
// too late for a NAK, so the QP fails and never acknowledges it.
func (qp *QP) placeDelayedWrites() {
	r := &qp.resp
	for _, w := range r.delayed {
		view, err := qp.pd.Remote(w.key, qp.number, w.address, uint64(len(w.data)), verbs.RemoteWrite)
		if err == nil {
			qp.notifyStore(view, len(w.data), false)
			err = view.Write(w.data, false)
		}
		if err != nil {
			r.delayedWriteLost = true
			qp.abortLater(err)
		}
	}
	r.delayed = nil
}
