package cm

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

func (m *Manager) onREQ(in arrival, req *mad.REQ) {
	device := in.device(req.GUID)
	key := remoteKey{deviceKey: device, number: req.LocalID}
	if id := m.requests[key]; id != nil {
		id.onRepeatedREQ()
		return
	}
	header, headerErr := mad.ParseIPHeader(req.Private[:])
	listener := m.listenerFor(in, req.Service, header.Dest)
	rej := mad.REJ{IDs: mad.IDs{Remote: req.LocalID}, Subject: mad.AboutREQ}
	switch mtu := m.config.MTU(); {
	case req.LocalGID != mad.GID(in.from) || req.RemoteGID != mad.GID(in.to):
		rej.Reason = mad.ReasonInvalidGID
	case m.unheard.has(key, in.now):
		rej.Reason = mad.ReasonNoListener
	// This comes before the stale check: a late copy of a REQ with too large an MTU must not end
	// the connection that its successor made.
	case listener != nil && (req.MTU == 0 || req.MTU > mtu):
		rej.Reason = mad.ReasonInvalidMTU
		rej.MTU = mtu
	case m.endStale(in.now, remoteKey{deviceKey: device, number: uint32(req.QPN)}):
		rej.Reason = mad.ReasonStale
	case listener == nil:
		rej.Reason = mad.ReasonNoListener
		m.unheard.add(key, in.now)
	case listener.path.Type == UD || req.Transport > mad.UC:
		rej.Reason = mad.ReasonInvalidTransport
	case headerErr != nil:
		rej.Reason = mad.ReasonUnsupported
	case listener.full():
		rej.Reason = mad.ReasonNoResources
	default:
		listener.takeREQ(in, req, header)
		return
	}
	m.config.Counters.Inc(stats.CMRefused)
	m.answer(in, &rej)
}

func (id *ID) takeREQ(in arrival, req *mad.REQ, header mad.IPHeader) {
	child := id.newChild(in, RC, in.device(req.GUID), req.LocalID, header)
	path := &child.path
	if req.Transport == mad.UC {
		path.Type = UC
	}
	path.RemoteQPN = req.QPN
	path.SendPSN = req.PSN
	path.MTU = req.MTU
	path.ResponderResources = req.InitiatorDepth
	path.InitiatorDepth = req.ResponderResources
	path.RetryCount = req.RetryCount
	path.RNRRetryCount = req.RNRRetryCount
	path.AckTimeout = req.AckTimeout
	path.TrafficClass = req.TrafficClass
	path.HopLimit = cmp.Or(req.HopLimit, DefaultHopLimit)
	path.RemoteSRQ = req.SRQ
	path.RemoteFlowControl = req.FlowControl
	child.track()
	child.emit(Event{Kind: Request, Listener: id, PrivateData: req.Private[mad.IPHeaderSize:]})
}

func (id *ID) onRepeatedREQ() {
	switch rej, rejected := id.finalAnswer.(*mad.REJ); {
	case rejected:
		// The peer has seen no REP, and Linux then heeds only a REJ about its REQ.
		again := *rej
		again.Subject = mad.AboutREQ
		id.send(&again)
	case id.state == requested:
		id.send(&mad.MRA{IDs: id.ids, Subject: mad.AboutREQ, Timeout: mraTimeout})
	case id.doom != 0:
	case id.state == accepted:
		id.repeat()
	case id.state == ended:
		id.send(&mad.REJ{IDs: id.ids, Subject: mad.AboutREQ, Reason: mad.ReasonStale})
	}
}

func (id *ID) full() bool { return id.waiting >= id.backlog || id.manager.halfOpen >= MaxHalfOpen }

// newChild returns the half-open ID for a request to this listener.
func (id *ID) newChild(in arrival, kind Type, device deviceKey, remoteID uint32, header mad.IPHeader) *ID {
	m := id.manager
	child := m.newID(id.space, kind)
	m.register(child)
	child.state = requested
	child.passive = true
	child.listener = id
	child.path.Way = in.back()
	child.local = netip.AddrPortFrom(link.Requested(in.from, in.to, header.Dest), id.local.Port())
	child.remote = netip.AddrPortFrom(in.from, header.Source.Port())
	if child.local.Addr() != in.to {
		child.remote = netip.AddrPortFrom(child.local.Addr(), header.Source.Port())
	}
	child.ids.Remote = remoteID
	child.transaction = in.transaction
	child.device = device
	m.requests[child.requestKey()] = child
	id.waiting++
	m.halfOpen++
	return child
}

func (id *ID) requestKey() remoteKey { return remoteKey{id.device, id.ids.Remote, id.path.Type == UD} }

func (id *ID) leaveBacklog() {
	if id.listener != nil {
		id.listener.waiting--
		id.manager.halfOpen--
		id.listener = nil
	}
}

// Accept answers the Request event, once the QP is ready. Established follows, except for UD.
func (id *ID) Accept(now time.Duration, p Params) error {
	if id.state != requested {
		return id.wrongState("accept")
	}
	if id.path.Type == UD {
		return id.acceptLookup(now, p)
	}
	if err := p.check(maxAcceptData); err != nil {
		return err
	}
	path := &id.path
	path.LocalQPN = p.QPN
	path.AckTimeout = cmp.Or(p.AckTimeout, path.AckTimeout)
	path.ResponderResources = p.ResponderResources
	path.InitiatorDepth = p.InitiatorDepth
	rep := &mad.REP{
		IDs: id.ids, GUID: id.manager.guid, QPN: p.QPN, PSN: path.ReceivePSN,
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		AckDelay: ackDelay, RNRRetryCount: min(p.RNRRetryCount, 7), FlowControl: p.FlowControl, SRQ: p.SRQ,
	}
	copy(rep.Private[:], p.PrivateData)
	id.state = accepted
	id.manager.config.Host.DREQChanged(id)
	id.repeatUntilAnswered(now, rep, firstRetry)
	if !id.drawDoom(now) {
		id.manager.send(id.path.Way, id.retry.datagram)
	}
	return nil
}

// Notify says that the QP has received a packet, which stands in for a late or lost RTU. It does
// nothing unless the ID is waiting for one.
func (id *ID) Notify(now time.Duration) {
	if id.state == accepted {
		id.establish(now)
		id.manager.deliver()
	}
}

func (m *Manager) onRTU(in arrival, rtu *mad.RTU) {
	switch id := m.connection(in, rtu.IDs); {
	case id == nil:
	case id.state == accepted:
		id.establish(in.now)
	case id.finalAnswer != nil:
		id.send(id.finalAnswer)
	}
}
