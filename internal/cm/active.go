package cm

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Connect asks dest for a connection, or for UD looks up its QP. The outcome is an event.
func (id *ID) Connect(now time.Duration, dest netip.AddrPort, p Params) error {
	if id.space == mad.SpaceUDP || id.space == mad.SpaceIPoIB {
		p.Type = UD
	}
	maxData := maxConnectData
	if p.Type == UD {
		maxData = maxUDConnectData
	}
	if err := p.check(maxData); err != nil {
		return err
	}
	if p.Type == UD && id.space == mad.SpaceTCP {
		return errs.Invalid("a UD QP can't use the TCP port space")
	}
	if err := id.Resolve(dest); err != nil {
		return err
	}
	m, path := id.manager, &id.path
	path.Type = p.Type
	path.LocalQPN = p.QPN
	path.MTU = min(m.config.MTU(), cmp.Or(p.MTU, wire.MaxMTU))
	path.TrafficClass = p.TrafficClass
	path.HopLimit = cmp.Or(p.HopLimit, DefaultHopLimit)
	id.state = requesting
	m.register(id)
	if p.Type == UD {
		id.lookUp(now, p.PrivateData)
		return nil
	}

	path.ResponderResources = p.ResponderResources
	path.InitiatorDepth = p.InitiatorDepth
	path.RetryCount = min(p.RetryCount, 7)
	path.AckTimeout = cmp.Or(p.AckTimeout, defaultAckTimeout)
	id.ackTimeout = p.AckTimeout
	id.request = &mad.REQ{
		LocalID: id.ids.Local, Service: id.space.Service(dest.Port()), GUID: m.guid,
		QPN: p.QPN, PSN: path.ReceivePSN, Transport: mad.RC,
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: path.RetryCount, RNRRetryCount: min(p.RNRRetryCount, 7),
		FlowControl: p.FlowControl, SRQ: p.SRQ,
		RemoteResponseTimeout: responseTimeout, LocalResponseTimeout: responseTimeout, MaxRetries: maxCMRetries,
		PKey: wire.DefaultPKey, MTU: path.MTU,
		LocalGID: mad.GID(id.local.Addr()), RemoteGID: mad.GID(id.remote.Addr()),
		TrafficClass: path.TrafficClass, HopLimit: path.HopLimit, AckTimeout: path.AckTimeout,
	}
	if p.Type == UC {
		id.request.Transport = mad.UC
	}
	id.putRequestData(id.request.Private[:], p.PrivateData)
	id.sendUntilAnswered(now, id.request, firstRetry)
	return nil
}

func (id *ID) putRequestData(private, data []byte) {
	mad.IPHeader{Source: id.local, Dest: id.remote.Addr()}.Put(private)
	copy(private[mad.IPHeaderSize:], data)
}

// lowerMTU asks again, under a new communication ID so that copies of the REJ miss it.
func (id *ID) lowerMTU(now time.Duration, offered int) {
	if offered == 0 || offered >= id.path.MTU {
		offered = id.path.MTU / 2
	}
	id.manager.register(id)
	id.path.MTU = offered
	id.ids.Remote = 0
	id.request.LocalID = id.ids.Local
	id.request.MTU = offered
	id.sendUntilAnswered(now, id.request, firstRetry)
}

func (id *ID) abandonRequest(now time.Duration) {
	if id.path.Type != UD {
		id.sendREJ(mad.ReasonTimeout, nil)
	}
	id.end(now)
}

func (m *Manager) onREP(in arrival, rep *mad.REP) {
	if id := m.find(in, rep.Remote); id != nil && id.state == requesting && id.path.Type != UD {
		id.takeReply(in, rep)
		return
	}
	id := m.connection(in, rep.IDs)
	switch {
	case id != nil && id.passive:
	case id != nil && id.finalAnswer != nil:
		id.send(id.finalAnswer)
	case id == nil || id.state == ended:
		// Linux stays silent, which leaves the peer half-open for a minute.
		m.answer(in, &mad.REJ{IDs: rep.Swapped(), Subject: mad.AboutREP, Reason: mad.ReasonInvalidCommID})
	case id.state == replied:
		id.send(&mad.MRA{IDs: id.ids, Subject: mad.AboutREP, Timeout: mraTimeout})
	default:
		id.send(&mad.RTU{IDs: id.ids})
	}
}

func (id *ID) takeReply(in arrival, rep *mad.REP) {
	id.stopRepeating()
	id.state = replied
	id.ids.Remote = rep.Local
	id.device = in.device(rep.GUID)
	path := &id.path
	path.RemoteQPN = rep.QPN
	path.SendPSN = rep.PSN
	path.ResponderResources = rep.InitiatorDepth
	path.InitiatorDepth = rep.ResponderResources
	path.RNRRetryCount = rep.RNRRetryCount
	path.RemoteSRQ = rep.SRQ
	path.RemoteFlowControl = rep.FlowControl
	path.AckTimeout = cmp.Or(id.ackTimeout, min(max(defaultAckTimeout, rep.AckDelay+1), 31))
	if id.manager.endStale(in.now, id.qpKey()) {
		id.sendREJ(mad.ReasonStale, nil)
		id.finish(in.now, Event{Kind: ConnectError, Err: errStale})
		return
	}
	id.track()
	id.emit(Event{Kind: Reply, PrivateData: rep.Private[:]})
}

// Establish answers the Reply event, once the QP is ready. No event follows.
func (id *ID) Establish(now time.Duration) error {
	if id.state != replied {
		return id.wrongState("establish")
	}
	id.send(&mad.RTU{IDs: id.ids})
	id.establish(now)
	return nil
}

func (id *ID) establish(now time.Duration) {
	id.stopRepeating()
	id.leaveBacklog()
	id.state = established
	if id.peer != nil {
		id.peer.watch(now)
	}
	if id.passive {
		id.emit(Event{Kind: Established})
	}
	if id.disconnectWhenEstablished {
		id.sendDREQ(now)
	}
}
