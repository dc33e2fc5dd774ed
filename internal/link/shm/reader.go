package shm

import (
	"errors"
	"sync/atomic"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// reader is the receiving end of a ring. Its ring is nil until the writer's greeting has come.
type reader struct {
	ring
	socket   int
	position uint64
	released uint64
	// hungUp says that the writer has gone. What it wrote is still read.
	hungUp bool
	// drained says that the last poll found nothing.
	drained bool
	packet  link.Packet
	// private takes a packet's headers and any short payload, so that they can't change after
	// they have been checked.
	private [maxHeader + shortPayload]byte
}

const (
	// receiveBytes bounds one receive.
	receiveBytes = capacity / 2
	// releaseBytes is how much is read before the writer is told, which costs both a cache miss.
	releaseBytes = maxPayload
	// defaultHopLimit is Linux's, for the network header of a datagram.
	defaultHopLimit = 64
)

var errScribbled = errors.New("the peer's shared-memory ring is corrupt, and has been closed")

func (r *reader) waiting() bool {
	return atomic.LoadUint64(&r.at(r.position).stamp) == r.position^r.salt
}

// receive delivers a bounded number of packets, and returns how many, and their bytes.
func (r *reader) receive(to link.Receiver) (packets, bytes int, err error) {
	// The program often waits for the first packet after a pause, so that packet is handed over
	// before the next cache line is fetched.
	limit := uint64(receiveBytes)
	if r.drained {
		r.drained = false
		limit = line
	}
	for start := r.position; r.position-start < limit && r.waiting(); packets++ {
		record := r.at(r.position)
		d := descriptor(atomic.LoadUint64((*uint64)(&record.descriptor))) // It is read once, since the peer may change it.
		if !d.valid() || !r.unpack(d, record) {
			return packets, bytes, errScribbled
		}
		to.Deliver(&r.packet)
		bytes += d.header() + d.payload()
		r.position += d.recordSize()
		if r.position-r.released >= releaseBytes {
			r.release()
		}
	}
	return packets, bytes, nil
}

func (r *reader) unpack(d descriptor, record *record) (valid bool) {
	p := &r.packet
	p.TrafficClass = d.trafficClass()
	p.HopLimit = d.hopLimit()
	p.Detached = nil
	if p.HopLimit == 0 {
		p.HopLimit = defaultHopLimit
	}
	if d.payload() <= shortPayload {
		p.Data = r.private[:copy(r.private[:d.header()+d.payload()], record.body[:])]
		return true
	}
	p.Data = r.private[:copy(r.private[:d.header()], record.body[:])]
	if d.header() < wire.BTHSize || p.Data.BTH().Opcode().HeaderSize() != d.header() || p.Data.BTH().Opcode().Traits()&wire.HasPayload == 0 {
		return false
	}
	pad := p.Data.BTH().Pad()
	p.Data = append(p.Data, make([]byte, pad)...)
	p.Detached = record.body[maxHeader:][:d.payload()-pad]
	return true
}

// release gives the writer its room back. Waking it for less than half the ring would cost more
// than it could then write.
func (r *reader) release() {
	r.released = r.position
	r.control.read.Store(r.position)
	if r.control.wantRoom.Load() <= r.position+capacity/2 {
		wake(&r.control.wantRoom, r.socket)
	}
}
