package cm

import (
	"container/list"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

type state uint8

const (
	idle          state = iota
	listening           // takes requests
	requesting          // REQ or SIDR request sent
	replied             // REP received, not yet answered by the application
	requested           // REQ or SIDR request received, not yet answered by the application
	accepted            // REP sent
	established         // RTU sent or received
	disconnecting       // DREQ sent
	ended               // in timewait, or past it
)

var stateText = [...]string{
	idle: "is not connected", listening: "is listening", requesting: "is connecting",
	replied: "has a reply to answer", requested: "has a request to answer", accepted: "has been accepted",
	established: "is connected", disconnecting: "is disconnecting", ended: "has ended",
}

// ID is a listener or one end of a connection, like Linux's rdma_cm_id.
type ID struct {
	// Owner is the host's to use. Close clears it, since the manager may keep the ID for a while.
	Owner any

	manager       *Manager
	space         mad.PortSpace
	state         state
	closed        bool
	local, remote netip.AddrPort
	path          Path

	// binding has a valid address once the ID is bound.
	binding        link.Binding
	ownsSourcePort bool
	backlog        int // of a listener
	waiting        int // a listener's half-open IDs
	listener       *ID // while this ID is half-open

	ids         mad.IDs
	transaction uint64
	device      deviceKey // the peer's, once known
	passive     bool
	request     *mad.REQ // while requesting, to try a lower MTU
	ackTimeout  uint8    // as the active side's application set it

	search      search
	timer       timer
	retry       retry
	finalAnswer mad.Message // the REJ or SIDR reply that a repeated message gets again

	disconnectWhenEstablished bool
	doom                      EventKind // how an injected fault is about to end the handshake
	outcome                   EventKind // the final event, once it has been emitted
	cause                     error

	peer                                *peer
	openEntry, peerEntry, timewaitEntry *list.Element
}

// TypeOf returns the usual type of the IDs in a port space.
func TypeOf(space mad.PortSpace) (Type, error) {
	switch space {
	case mad.SpaceTCP, mad.SpaceIB:
		return RC, nil
	case mad.SpaceUDP, mad.SpaceIPoIB:
		return UD, nil
	}
	return 0, errs.Invalid("port space %#x is not TCP, UDP, IB or IPoIB", uint16(space))
}

// NewID returns an idle ID in a port space.
func (m *Manager) NewID(space mad.PortSpace) (*ID, error) {
	kind, err := TypeOf(space)
	if err != nil {
		return nil, err
	}
	return m.newID(space, kind), nil
}

func (m *Manager) newID(space mad.PortSpace, kind Type) *ID {
	id := &ID{manager: m, space: space}
	id.path = Path{Type: kind, ReceivePSN: wire.NewPSN(m.config.Rand.Uint32()), HopLimit: DefaultHopLimit}
	if kind == UD {
		id.path.QKey = DefaultQKey
	}
	id.timer.owner = id
	id.openEntry = m.open.PushBack(id)
	return id
}

// Space is the ID's port space.
func (id *ID) Space() mad.PortSpace { return id.space }

// Local is the ID's address, once it is bound or resolved.
func (id *ID) Local() netip.AddrPort { return id.local }

// Remote is the peer's address, if there is one.
func (id *ID) Remote() netip.AddrPort { return id.remote }

// Path returns what is known so far for setting up the QP.
func (id *ID) Path() Path { return id.path }

// Close gives up the ID and its port. A handshake under way is rejected and a connection is
// disconnected, which the manager sees through by itself. A listener's requests live on.
func (id *ID) Close(now time.Duration) {
	if id.closed {
		return
	}
	id.releasePort()
	id.leaveBacklog()
	id.manager.open.Remove(id.openEntry)
	switch id.state {
	case idle, listening:
		id.state = ended
	case requesting:
		id.abandonRequest(now)
	case requested, replied, accepted:
		id.reject(now, mad.ReasonConsumer, nil)
	case established:
		id.sendDREQ(now)
	case disconnecting, ended:
	}
	id.closed = true
	id.Owner = nil
	if id.state == disconnecting {
		id.manager.closingIDs++
		if id.manager.closingIDs > maxTimewait {
			id.end(now)
		}
	}
	id.manager.deliver()
}

func (id *ID) wrongState(action string) error {
	switch {
	case id.closed:
		return errs.Invalid("can't %s: the connection ID is closed", action)
	case id.cause != nil:
		return errs.Invalid("can't %s: %v", action, id.cause)
	}
	return errs.Invalid("can't %s: the connection ID %s", action, stateText[id.state])
}

func (id *ID) marshal(message mad.Message) []byte { return mad.Marshal(id.transaction, message) }

func (id *ID) send(message mad.Message) { id.manager.send(id.path.Way, id.marshal(message)) }
