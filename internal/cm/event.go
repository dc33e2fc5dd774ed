package cm

import (
	"fmt"
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// EventKind says what happened to an ID.
type EventKind uint8

// The events. An ID gets at most one of Rejected, Unreachable, ConnectError and Disconnected, and
// no event after Close.
const (
	// Request brings a new ID, to be accepted, rejected or closed.
	Request EventKind = iota + 1
	// Reply means that the peer accepted: ready the QP from Path, then call Establish.
	Reply
	// Established reaches the passive side of a connection, and the active side of a UD lookup.
	Established
	// Rejected can come even after a connection was established, if the peer never saw that.
	Rejected
	// Unreachable means that no answer came, or that a UD lookup was refused.
	Unreachable
	// ConnectError ends a handshake whose peer died or went stale.
	ConnectError
	// Disconnected ends a connection, whichever side asked.
	Disconnected
	// TimewaitExit follows Disconnected, once the QP can safely be used again.
	TimewaitExit
	// AddressChanged says that the device has lost the ID's address. The ID carries on.
	AddressChanged
	// DeviceRemoved says that the ID is of no more use. It may follow any other event.
	DeviceRemoved
)

var eventNames = [...]string{
	Request: "request", Reply: "reply", Established: "established", Rejected: "rejected",
	Unreachable: "unreachable", ConnectError: "connect error", Disconnected: "disconnected",
	TimewaitExit: "timewait exit", AddressChanged: "address changed", DeviceRemoved: "device removed",
}

func (k EventKind) String() string {
	if k > 0 && int(k) < len(eventNames) {
		return eventNames[k]
	}
	return fmt.Sprintf("event %d", uint8(k))
}

// Event reports a change in an ID.
type Event struct {
	Kind     EventKind
	ID       *ID
	Listener *ID // of a Request
	// PrivateData is the peer's, padded to the most that its message carries. It may be kept.
	PrivateData []byte
	Reason      mad.Reason     // of Rejected
	Status      mad.SIDRStatus // of an Unreachable that the peer sent
	// Err is the cause of Rejected, Unreachable, ConnectError, Disconnected and DeviceRemoved, and
	// never nil there.
	Err error
}

// The causes of Disconnected and ConnectError.
var (
	errLocalDisconnect  = errs.New(syscall.ENOTCONN, "the connection was closed on this side")
	errNoDREP           = errs.New(syscall.ETIMEDOUT, "the connection was closed on this side, and the peer didn't confirm it")
	errPeerDisconnected = errs.New(syscall.ECONNRESET, "the peer disconnected")
	errPeerDied         = errs.New(syscall.ECONNRESET, "the peer's process is gone")
	ErrPeerSilent       = errs.New(syscall.ETIMEDOUT, "the peer stopped answering")
	errPeerForgot       = errs.New(syscall.ECONNRESET, "the peer no longer has the connection")
	errStale            = errs.New(syscall.ECONNRESET, "the connection is stale: the peer used its queue pair for another")
)

func (id *ID) emit(event Event) {
	event.ID = id
	id.manager.events = append(id.manager.events, event)
}

// deliver ends every call that can emit, so that a handler never sees half a transition.
func (m *Manager) deliver() {
	if m.delivering {
		return
	}
	m.delivering = true
	defer func() {
		m.events = nil
		m.delivering = false
	}()
	for i := 0; i < len(m.events); i++ {
		if event := m.events[i]; !event.ID.closed {
			m.config.Host.Event(event)
		}
	}
}
