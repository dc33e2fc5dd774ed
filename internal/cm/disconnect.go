package cm

import (
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Disconnect ends a connection; Disconnected follows when the peer has answered or failed to. During
// a handshake it takes effect once that completes, and after the end it does nothing.
func (id *ID) Disconnect(now time.Duration) error {
	switch {
	case id.closed || id.state == idle || id.state == listening:
		return id.wrongState("disconnect")
	case id.state == established:
		id.sendDREQ(now)
	default:
		id.disconnectWhenEstablished = true
	}
	return nil
}

// PendingDREQ returns the DREQ that would end the connection, for another process to send if this one
// is killed. It is nil before Accept or the Reply event, and after the end.
func (id *ID) PendingDREQ() (from, to netip.Addr, datagram []byte) {
	switch id.state {
	case replied, accepted, established, disconnecting:
		return id.path.Source, id.path.Dest, id.marshal(id.dreq())
	default:
		return netip.Addr{}, netip.Addr{}, nil
	}
}

func (id *ID) dreq() *mad.DREQ { return &mad.DREQ{IDs: id.ids, RemoteQPN: id.path.RemoteQPN} }

func (id *ID) sendDREQ(now time.Duration) {
	id.startDisconnecting()
	id.sendUntilAnswered(now, id.dreq(), firstRetry)
}

func (id *ID) startDisconnecting() {
	id.state = disconnecting
	id.leaveBacklog()
	id.releaseRemoteQP()
}

func (m *Manager) onDREQ(in arrival, dreq *mad.DREQ) {
	id := m.connection(in, dreq.IDs)
	if id != nil && id.state != ended {
		if id.state == requested || dreq.RemoteQPN != id.path.LocalQPN {
			return
		}
		cause := errPeerDisconnected
		if id.state == disconnecting {
			cause = errLocalDisconnect
		}
		if id.state == accepted { // the RTU was lost or overtaken
			id.emit(Event{Kind: Established})
		}
		id.finish(in.now, Event{Kind: Disconnected, Err: cause})
	}
	m.answer(in, &mad.DREP{IDs: dreq.Swapped()})
}

func (m *Manager) onDREP(in arrival, drep *mad.DREP) {
	if id := m.connection(in, drep.IDs); id != nil && id.state == disconnecting {
		id.finish(in.now, Event{Kind: Disconnected, Err: errLocalDisconnect})
	}
}

func (id *ID) qpKey() remoteKey {
	return remoteKey{deviceKey: id.device, number: uint32(id.path.RemoteQPN)}
}

// track records the peer's QP and device, once a REQ or REP has named them.
func (id *ID) track() {
	id.manager.remoteQPs[id.qpKey()] = id
	id.joinPeer()
}

func (id *ID) releaseRemoteQP() {
	if key := id.qpKey(); id.manager.remoteQPs[key] == id {
		delete(id.manager.remoteQPs, key)
	}
}

// endStale tears down the connection that still holds a peer's QP, and reports whether there was one.
func (m *Manager) endStale(now time.Duration, qp remoteKey) bool {
	old := m.remoteQPs[qp]
	switch {
	case old == nil:
		return false
	case old.state == established:
		old.sendDREQ(now)
		old.report(Event{Kind: Disconnected, Err: errStale})
	default:
		old.sendREJ(mad.ReasonStale, nil)
		old.finish(now, Event{Kind: ConnectError, Err: errStale})
	}
	return true
}
