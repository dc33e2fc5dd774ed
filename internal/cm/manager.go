package cm

import (
	"container/list"
	"errors"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Limits on what peers can make a manager hold.
const (
	// MaxHalfOpen bounds the incoming requests that are not yet connections, over all listeners.
	// Further ones are rejected. One that its peer abandons counts until the application has dealt
	// with it, so this bounds the application's queue too.
	MaxHalfOpen = 4096
	// maxTimewait bounds the ended connections that are remembered; the oldest makes room. It also
	// bounds the closed IDs that repeat their DREQ; further ones send it once.
	maxTimewait = 16384
)

// Host is what a manager needs from its device. Only Event may call back into the manager.
type Host interface {
	// GIDs returns the device's addresses. Invalid ones and repeats don't matter.
	GIDs() []netip.Addr
	// Send transmits a MAD to QP 1. It must not change the MAD.
	Send(way Way, mad []byte)
	// Claim, Release, Presence and Lagging are those of link.Link. QPN 1 stands for anyone at the address.
	Claim(link.Binding) error
	Release(link.Binding)
	Presence(addr netip.Addr, qpn wire.QPN) link.Presence
	Lagging(to *link.Route, mark *link.Mark) bool
	// DREQChanged says that an ID's PendingDREQ may have come or gone.
	DREQChanged(*ID)
	// Event is called before the call that caused the event returns, when the manager's state is
	// whole. Calls never nest: what a handler causes is reported after it returns.
	Event(Event)
}

// Config describes a manager's device.
type Config struct {
	Slot     uint8
	Rand     *rand.Rand
	Counters *stats.Counters
	Host     Host
	// MTU returns the device's current RoCE MTU in bytes. Nil means 4096.
	MTU func() int
	// KeepIdleConnections ends no connection for its peer's silence.
	KeepIdleConnections bool
	// PeerTimeout is the least time for which a connection or a handshake waits for a silent peer.
	PeerTimeout time.Duration
}

// Manager is one device's connection manager. It and its IDs are not safe for concurrent use.
type Manager struct {
	// Doom, if not nil, is asked at each Connect and Accept. It returns Rejected or Unreachable to
	// have the handshake end that way, or else 0.
	Doom func(passive bool) EventKind

	config Config
	guid   uint64

	open        list.List        // of *ID, all that are not closed
	bound       map[uint64][]*ID // by service ID, each with a claim
	sourcePorts map[uint64]bool  // service IDs of the ports taken without a claim
	byLocalID   map[uint32]*ID
	requests    map[remoteKey]*ID // passive IDs, by the peer's communication ID
	remoteQPs   map[remoteKey]*ID // live connections, by the peer's QPN
	peers       map[deviceKey]*peer

	timers     timerHeap
	timewait   list.List // of *ID, oldest first
	halfOpen   int
	unheard    unheardRequests
	closingIDs int // closed IDs that still repeat a DREQ

	events     []Event
	delivering bool
}

// deviceKey names a peer device. SIDR carries no GUID.
type deviceKey struct {
	addr [16]byte
	guid uint64
}

type remoteKey struct {
	deviceKey
	number uint32
	sidr   bool
}

// New returns a manager with no IDs.
func New(config Config) *Manager {
	if config.MTU == nil {
		config.MTU = func() int { return wire.MaxMTU }
	}
	return &Manager{
		config:      config,
		guid:        guidPrefix<<guidRandomBits | config.Rand.Uint64N(1<<guidRandomBits),
		bound:       map[uint64][]*ID{},
		sourcePorts: map[uint64]bool{},
		byLocalID:   map[uint32]*ID{},
		requests:    map[remoteKey]*ID{},
		remoteQPs:   map[remoteKey]*ID{},
		peers:       map[deviceKey]*peer{},
	}
}

// GUID is the random CA GUID by which peers know this manager.
func (m *Manager) GUID() uint64 { return m.guid }

// Lingering reports whether a closed ID still waits for the answer to its DREQ.
func (m *Manager) Lingering() bool { return m.closingIDs > 0 }

// Receive handles the payload of a packet to QP 1, and keeps no reference to it.
func (m *Manager) Receive(now time.Duration, from, to netip.Addr, payload []byte) {
	transaction, message, err := mad.Parse(payload)
	if errors.Is(err, mad.ErrUnsupported) {
		m.config.Counters.Inc(stats.DroppedForeign)
		return
	} else if err != nil {
		m.config.Counters.Inc(stats.DroppedMalformed)
		return
	}
	m.config.Counters.Inc(stats.CMReceived)
	in := arrival{now: now, from: from.Unmap(), to: to.Unmap(), transaction: transaction}
	switch message := message.(type) {
	case *mad.REQ:
		m.onREQ(in, message)
	case *mad.MRA:
		m.onMRA(in, message)
	case *mad.REJ:
		m.onREJ(in, message)
	case *mad.REP:
		m.onREP(in, message)
	case *mad.RTU:
		m.onRTU(in, message)
	case *mad.DREQ:
		m.onDREQ(in, message)
	case *mad.DREP:
		m.onDREP(in, message)
	case *mad.SIDRREQ:
		m.onSIDRREQ(in, message)
	case *mad.SIDRREP:
		m.onSIDRREP(in, message)
	case *mad.Keepalive:
		m.onKeepalive(in, message)
	}
	m.deliver()
}

// arrival is the circumstances of a received message.
type arrival struct {
	now         time.Duration
	from, to    netip.Addr
	transaction uint64
}

// back returns the way of an answer.
func (in arrival) back() Way { return Way{Source: in.to, Dest: in.from} }

func (in arrival) device(guid uint64) deviceKey { return deviceKey{mad.GID(in.from), guid} }

// find returns the ID with a local communication ID, if the message came from its peer's address.
func (m *Manager) find(in arrival, localID uint32) *ID {
	if id := m.byLocalID[localID]; id != nil && id.path.Dest == in.from {
		return id
	}
	return nil
}

// connection is find for a message that must name both ends of an RC or UC connection.
func (m *Manager) connection(in arrival, ids mad.IDs) *ID {
	id := m.find(in, ids.Remote)
	if id == nil || id.path.Type == UD || id.state == requesting || id.ids.Remote != ids.Local {
		return nil
	}
	return id
}

// register gives an ID a fresh communication ID and transaction ID.
func (m *Manager) register(id *ID) {
	delete(m.byLocalID, id.ids.Local)
	for {
		id.ids.Local = uint32(m.config.Slot)<<24 | m.config.Rand.Uint32N(1<<24)
		if id.ids.Local != 0 && m.byLocalID[id.ids.Local] == nil {
			break
		}
	}
	m.byLocalID[id.ids.Local] = id
	id.transaction = uint64(m.config.Rand.Uint32())<<32 | uint64(id.ids.Local)
}

func (m *Manager) send(way Way, datagram []byte) {
	m.config.Counters.Inc(stats.CMSent)
	m.config.Host.Send(way, datagram)
}

func (m *Manager) answer(in arrival, message mad.Message) {
	m.send(in.back(), mad.Marshal(in.transaction, message))
}
