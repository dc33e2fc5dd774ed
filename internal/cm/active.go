package cm

import (
	"cmp"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Connect asks a resolved ID's destination for a connection, or for UD looks up its QP.
// The outcome is an event.
func (id *ID) Connect(now time.Duration, p Params) error {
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
	if id.state != idle {
		return id.wrongState("connect")
	}
	if !id.remote.IsValid() {
		return errs.Invalid("can't connect: there is no destination address")
	}
	m, path := id.manager, &id.path
	path.Type = p.Type
	path.LocalQPN = p.QPN
	path.MTU = min(m.config.MTU(), cmp.Or(p.MTU, wire.MaxMTU))
	path.TrafficClass = p.TrafficClass
	path.HopLimit = cmp.Or(p.HopLimit, DefaultHopLimit)
	id.state = requesting
	id.search.privateData = slices.Clone(p.PrivateData)
	if id.drawDoom(now) {
		return nil
	}
	if p.Type == UD {
		id.sendRequest(now)
		return nil
	}

	path.ResponderResources = p.ResponderResources
	path.InitiatorDepth = p.InitiatorDepth
	path.RetryCount = min(p.RetryCount, 7)
	path.AckTimeout = cmp.Or(p.AckTimeout, defaultAckTimeout)
	id.ackTimeout = p.AckTimeout
	id.request = &mad.REQ{
		Service: id.space.Service(id.remote.Port()), GUID: m.guid,
		QPN: p.QPN, PSN: path.ReceivePSN, Transport: mad.RC,
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: path.RetryCount, RNRRetryCount: min(p.RNRRetryCount, 7),
		FlowControl: p.FlowControl, SRQ: p.SRQ,
		RemoteResponseTimeout: responseTimeout, LocalResponseTimeout: responseTimeout, MaxRetries: maxCMRetries,
		PKey:         wire.DefaultPKey,
		TrafficClass: path.TrafficClass, HopLimit: path.HopLimit, AckTimeout: path.AckTimeout,
	}
	if p.Type == UC {
		id.request.Transport = mad.UC
	}
	id.sendRequest(now)
	return nil
}

// lowerMTU asks again with the MTU that the peer offers, or else with half.
func (id *ID) lowerMTU(now time.Duration, offered int) {
	if offered == 0 || offered >= id.path.MTU {
		offered = id.path.MTU / 2
	}
	id.path.MTU = offered
	id.sendRequest(now)
}

func (id *ID) abandonRequest(now time.Duration) {
	if id.path.Type != UD && !id.search.paused {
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
	id.manager.config.Host.DREQChanged(id)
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
