package transport

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Network is the part of a link.Link that the transport uses.
type Network interface {
	Info() link.Info
	Segment(to *link.Route) int
	Send(to *link.Route, header []byte, payload [][]byte) error
	Lagging(to *link.Route, mark *link.Mark) bool
	ReportHopLimits()
	Join(group netip.Addr) error
	Leave(group netip.Addr)
}

// Host is what a NIC asks of its caller. Neither its methods nor the objects' On functions may
// call back into the NIC before they return.
type Host interface {
	// Event reports an asynchronous event.
	Event(Event)
	// Management takes a datagram for QP 1, which is valid only during the call.
	Management(from, to netip.Addr, mad []byte)
	// Sync takes memory to storage, and later calls done as it would any other method.
	Sync(store mr.Store, memory []byte, done func(error))
}

// Config is what a NIC is made from.
type Config struct {
	Caps    *verbs.Caps
	Network Network
	// GIDs is the GID table, which the caller may change between calls. Nil stands for the link's address.
	GIDs     []netip.Addr
	Host     Host
	Storage  mr.Storage
	Rand     *rand.Rand
	Counters *stats.Counters
	// Explain, if not nil, is told the cause of each error completion and dropped packet.
	Explain   func(cause error)
	Observers []Observer
	// Delayer may be nil.
	Delayer Delayer
	// OnStore, if not nil, is Observer.Storing for a caller that must leave the fast paths open.
	OnStore func(qp wire.QPN, memory []byte)
	// Relax places writes to relaxed memory out of order.
	Relax bool
	// PeerTimeout is the least time for which a QP waits for a silent peer, whatever its own timeout.
	PeerTimeout time.Duration
	// Sibling, if not nil, is another shard of the same device, whose keys and limits this one shares.
	Sibling *NIC
}

// NIC is one device's transport.
type NIC struct {
	Config
	Keys *mr.Table
	// Doom, if not nil, is asked for each request that a QP starts, and gives the status that it is to
	// fail with, or Success. It needs an Observer beside it, to keep requests on the general path.
	Doom func() verbs.Status

	now      time.Duration
	slot     uint8
	nextQPN  uint16
	nextSRQN uint16
	xrcSRQs  map[wire.SRQN]*SRQ
	qps      map[wire.QPN]*QP
	lastQP   *QP // the result of the last lookup
	groups   map[netip.Addr][]*QP
	open     *objectCounts

	// window and buffered are those of link.Info.
	window   int64
	buffered bool
	paths    map[destination]*path
	// localInFlight is the load of all local paths.
	localInFlight int64

	timers timerHeap
	// A QP with requests to send is runnable, or waits for room on its path, or is
	// blocked until the link has room.
	runnable      qpQueue
	waitingPaths  []*path
	blocked       []*blockedPeer
	packetsOut    uint
	sentInOneStep bool
	scheduledAcks []*QP
	ackUrgent     bool
	deferredBytes int

	// shared is nil unless the NIC has a fast path in C.
	shared *sharedNIC

	gather mr.Gather
	header [wire.MaxHeaderSize]byte
	word   [8]byte
	bounce []byte
}

// objectCounts counts a device's objects against its limits.
type objectCounts struct {
	qps, cqs, srqs, handles int
	qpsMade                 uint32
}

// NewNIC returns a NIC without objects.
func NewNIC(config Config) *NIC {
	info := config.Network.Info()
	n := &NIC{
		Config:   config,
		slot:     info.Slot,
		nextQPN:  uint16(config.Rand.Uint32()),
		xrcSRQs:  map[wire.SRQN]*SRQ{},
		qps:      map[wire.QPN]*QP{},
		groups:   map[netip.Addr][]*QP{},
		window:   int64(info.Window),
		buffered: info.Buffered,
		paths:    map[destination]*path{},
	}
	n.nextSRQN = n.nextQPN
	if n.GIDs == nil {
		n.GIDs = []netip.Addr{info.Addr}
	}
	if sibling := config.Sibling; sibling != nil {
		n.Keys = sibling.Keys
		n.open = sibling.open
	} else {
		n.Keys = mr.NewTable(config.Caps, config.Rand, config.Storage)
		n.open = new(objectCounts)
	}
	return n
}

// SetTime tells the NIC the time, from any fixed start.
func (n *NIC) SetTime(now time.Duration) { n.now = now }

// MTU returns the largest path MTU that works now.
func (n *NIC) MTU() int { return min(n.Network.Info().MTU, n.Caps.MaxMTU) }

// QP returns the queue pair with this number, or nil.
func (n *NIC) QP(number wire.QPN) *QP {
	if n.lastQP == nil || n.lastQP.number != number {
		n.lastQP = n.qps[number]
	}
	return n.lastQP
}

// drop counts a packet that is thrown away. Callers on a hot path pass no arguments, which would
// be allocated even when nobody listens.
func (n *NIC) drop(counter stats.Counter, p *link.Packet, format string, args ...any) {
	n.Counters.Inc(counter)
	if n.Explain != nil {
		n.Explain(fmt.Errorf("dropped a packet from %v: %s", p.Source, fmt.Sprintf(format, args...)))
	}
}

func (n *NIC) explain(cause error) {
	if n.Explain != nil {
		n.Explain(cause)
	}
}
