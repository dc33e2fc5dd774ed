package netem

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// dealer gives each packet randomness of its own, from the seed, its flow, its place in the flow and
// the attempt. None of those depends on QP numbers, first PSNs or the order in which flows send, so
// another run loses the same packets.
type dealer struct {
	// flows holds the highest place that each has sent.
	flows map[flow]int64
	// repeats counts how often a place has been sent again.
	repeats map[flowPlace]uint64
	// transactions holds the place of each connection management message.
	transactions map[flowPlace]int64
	source       rand.PCG
	random       *rand.Rand
}

// flow is the packets of one kind that a QP, or the connection manager, sends to one address.
type flow struct {
	from, to netip.Addr
	kind     uint32
	qp       link.Flow
}

// The kinds of flow. Each attribute of a management datagram is a further one.
const (
	requests = iota
	responses
	acknowledgements
	notifications
	firstManagementKind
)

type flowPlace struct {
	flow
	place int64
}

// maxRemembered bounds each of a dealer's tables. What it has forgotten counts as never sent.
const maxRemembered = 1 << 16

func newDealer() *dealer {
	d := &dealer{flows: map[flow]int64{}, repeats: map[flowPlace]uint64{}, transactions: map[flowPlace]int64{}}
	d.random = rand.New(&d.source)
	return d
}

// locate returns a packet's flow and its place there.
func (d *dealer) locate(from netip.Addr, to *link.Route, header []byte, payload [][]byte) flowPlace {
	f, bth := flow{from: from, to: to.Addr, qp: to.Flow}, wire.BTH(header)
	first := to.Flow.FirstReceived
	switch opcode := bth.Opcode(); {
	case to.QPN == wire.ManagementQP && to.Flow == link.Flow{} && len(payload) == 1 && len(payload[0]) == mad.Size:
		return d.locateMAD(f, payload[0])
	case opcode == wire.CNP:
		f.kind = notifications
	case opcode.Operation() == wire.Acknowledge:
		f.kind = acknowledgements
	case opcode.Traits()&wire.IsResponse != 0:
		f.kind = responses
	default:
		f.kind = requests
		first = to.Flow.FirstSent
	}
	highest := d.flows[f]
	return flowPlace{f, highest + bth.PSN().Sub(first.Add(highest))}
}

// locateMAD numbers a flow's messages by their transactions, which a repeat keeps.
func (d *dealer) locateMAD(f flow, message []byte) flowPlace {
	const transactionAt, attributeAt = 8, 16
	f.kind = firstManagementKind + uint32(binary.BigEndian.Uint16(message[attributeAt:]))
	transaction := flowPlace{f, int64(binary.BigEndian.Uint64(message[transactionAt:]))}
	place, known := d.transactions[transaction]
	if !known {
		place = d.flows[f] + 1
		remember(d.transactions, transaction, place)
	}
	return flowPlace{f, place}
}

// attempt returns how often a packet has been sent before.
func (d *dealer) attempt(p flowPlace) uint64 {
	if highest, known := d.flows[p.flow]; !known || p.place > highest {
		return 0
	}
	return d.repeats[p] + 1
}

// deal returns the randomness for the next attempt at a packet, which is valid until the next call.
func (d *dealer) deal(seed uint64, p flowPlace) *rand.Rand {
	state := seed
	for _, addr := range []netip.Addr{p.from, p.to} {
		bytes := addr.As16()
		state = mix(state, binary.BigEndian.Uint64(bytes[:]))
		state = mix(state, binary.BigEndian.Uint64(bytes[8:]))
	}
	state = mix(state, uint64(p.kind)<<32|uint64(p.qp.Ordinal))
	state = mix(state, uint64(p.place))
	state = mix(state, d.attempt(p))
	d.source.Seed(state, mix(state, seed))
	return d.random
}

// count records an attempt at a packet.
func (d *dealer) count(p flowPlace) {
	if attempt := d.attempt(p); attempt > 0 {
		remember(d.repeats, p, attempt)
	} else {
		remember(d.flows, p.flow, p.place)
	}
}

func remember[K comparable, V any](table map[K]V, key K, value V) {
	if len(table) >= maxRemembered {
		clear(table)
	}
	table[key] = value
}

// mix folds a value into a state, so that states which differ in one bit end up unrelated.
func mix(state, value uint64) uint64 {
	return rand.NewPCG(state, value).Uint64()
}
