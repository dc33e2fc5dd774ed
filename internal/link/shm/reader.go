package shm

import (
	"errors"
	"structs"
	"sync/atomic"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// reader is the receiving end of a ring. Its ring is nil until the writer's greeting has come.
type reader struct {
	_ structs.HostLayout
	ring
	socket   int
	position uint64
	released uint64
	// source is the writer's address, as packet has it.
	source [16]byte
	// drained says that the last poll found nothing.
	drained bool
	// hungUp says that the writer has gone. What it wrote is still read.
	hungUp bool

	pool        poolView
	packet, ack link.Packet
	ackHeader   [wire.BTHSize + wire.AETHSize]byte
	// private takes a packet's headers and any short payload, so that they can't change after
	// they have been checked.
	private [maxHeader + shortPayload]byte
}

const (
	// receiveBytes bounds one receive.
	receiveBytes = 256 << 10
	// releaseBytes is how much of the ring is read before the writer is told, unless it waits for a chunk.
	releaseBytes = 2 << 10
	// defaultHopLimit is Linux's, for the network header of a datagram.
	defaultHopLimit = 64
)

var errScribbled = errors.New("the peer's shared-memory ring is corrupt, and has been closed")

func (r *reader) waiting() bool { return r.hasRecord() || r.control.heldAck.Load() != 0 }

func (r *reader) hasRecord() bool {
	return atomic.LoadUint64(&r.at(r.position).stamp) == r.position^r.salt
}

// receive delivers a bounded number of packets, and returns how many, and their bytes.
func (r *reader) receive(to link.Receiver) (packets, bytes int, err error) {
	// The program often waits for the first packet after a pause, so that packet is handed over
	// before the next cache line is fetched.
	limit := receiveBytes
	if r.drained {
		r.drained = false
		limit = 1
	}
	packets = r.receiveHeldAck(to)
	pooled := 0
	if limit > 1 {
		r.fetchAhead()
	}
	for taken := 0; taken < limit && r.hasRecord(); packets++ {
		record := r.at(r.position)
		d := descriptor(atomic.LoadUint64((*uint64)(&record.descriptor))) // It is read once, since the peer may change it.
		if err := r.unpack(d, record); err != nil {
			return packets, bytes, err
		}
		if d&carriesAck != 0 && d.header() >= wire.BTHSize {
			r.deliverAck(to, r.packet.Data.BTH().DestQP(), d.ackedPSN())
		}
		to.Deliver(&r.packet)
		bytes += d.header() + d.payload()
		taken += line + d.payload()
		pooled += len(r.packet.Detached)
		r.position += d.recordSize()
		if r.position-r.released >= releaseBytes || pooled >= maxPayload {
			r.release()
			pooled = 0
		}
	}
	if pooled > 0 {
		r.release()
	}
	return packets, bytes, nil
}

// fetchAhead loads a backlog's cache lines all at once, where reading its records would wait for each
// in turn. Without a backlog that would only take lines from under the writer.
func (r *reader) fetchAhead() {
	for _, lines := range [...]uint64{32, 8} {
		if last := r.position + lines*line; atomic.LoadUint64(&r.at(last).stamp) == last^r.salt {
			for position := r.position; position < last; position += line {
				atomic.LoadUint64(&r.at(position).stamp)
			}
			return
		}
	}
}

func (r *reader) unpack(d descriptor, record *record) (err error) {
	if !d.valid() {
		return errScribbled
	}
	p := &r.packet
	p.TrafficClass = d.trafficClass()
	p.HopLimit = d.hopLimit()
	p.Detached = nil
	if p.HopLimit == 0 {
		p.HopLimit = defaultHopLimit
	}
	if !d.isLong() {
		p.Data = r.private[:copy(r.private[:d.header()+d.payload()], record.body[:])]
		return nil
	}
	p.Data = r.private[:copy(r.private[:d.header()], record.body[:])]
	if d.header() < wire.BTHSize || p.Data.BTH().Opcode().HeaderSize() != d.header() || p.Data.BTH().Opcode().Traits()&wire.HasPayload == 0 {
		return errScribbled
	}
	pad := p.Data.BTH().Pad()
	p.Data = append(p.Data, make([]byte, pad)...)
	p.Detached, err = r.pool.bytes(d.poolOffset(), d.payload()-pad)
	return err
}

// release gives the writer its room back.
func (r *reader) release() {
	r.released = r.position
	r.control.read.Store(r.position)
	if r.control.wantRoom.Load() <= r.position {
		wake(&r.control.wantRoom, r.socket)
	}
}
