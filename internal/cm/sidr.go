package cm

import (
	"cmp"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

func (m *Manager) onSIDRREP(in arrival, rep *mad.SIDRREP) {
	id := m.find(in, rep.RequestID)
	if id == nil || id.state != requesting || id.path.Type != UD {
		return
	}
	if rep.Status == mad.SIDRNoListener {
		id.foundNoListener(in.now)
		return
	}
	if rep.Status != mad.SIDRSuccess {
		id.finish(in.now, Event{
			Kind: Unreachable, Status: rep.Status, PrivateData: rep.Private[:],
			Err: errs.New(syscall.ECONNREFUSED, "%v refused the lookup: %v", id.remote, rep.Status),
		})
		return
	}
	id.path.RemoteQPN = rep.QPN
	id.path.QKey = rep.QKey
	id.finish(in.now, Event{Kind: Established, PrivateData: rep.Private[:]})
}

func (m *Manager) onSIDRREQ(in arrival, req *mad.SIDRREQ) {
	device := in.device(0)
	if id := m.requests[remoteKey{device, req.RequestID, true}]; id != nil {
		if id.finalAnswer != nil {
			id.send(id.finalAnswer)
		}
		return
	}
	header, headerErr := mad.ParseIPHeader(req.Private[:])
	listener := m.listenerFor(in, req.Service, header.Dest)
	rejection := mad.SIDRREP{RequestID: req.RequestID, Service: req.Service}
	switch {
	case listener == nil:
		rejection.Status = mad.SIDRNoListener
	case listener.space == mad.SpaceTCP || headerErr != nil:
		rejection.Status = mad.SIDRRejected
	case listener.full():
		rejection.Status = mad.SIDRNoQP
	default:
		id := listener.newChild(in, UD, device, req.RequestID, header)
		id.path.MTU = m.config.MTU()
		id.emit(Event{Kind: Request, Listener: listener, PrivateData: req.Private[mad.IPHeaderSize:]})
		return
	}
	m.config.Counters.Inc(stats.CMRefused)
	m.answer(in, &rejection)
}

func (id *ID) acceptLookup(now time.Duration, p Params) error {
	if err := p.check(maxUDReplyData); err != nil {
		return err
	}
	id.path.LocalQPN = p.QPN
	id.path.QKey = cmp.Or(p.QKey, DefaultQKey)
	id.answerLookup(now, &mad.SIDRREP{QPN: p.QPN, QKey: id.path.QKey}, p.PrivateData)
	id.manager.deliver()
	return nil
}

func (id *ID) answerLookup(now time.Duration, rep *mad.SIDRREP, data []byte) {
	rep.RequestID = id.ids.Remote
	rep.Service = id.service()
	copy(rep.Private[:], data)
	id.finalAnswer = rep
	id.send(rep)
	id.leaveBacklog()
	id.end(now)
}

func statusFor(reason mad.Reason) mad.SIDRStatus {
	switch reason {
	case mad.ReasonNoListener:
		return mad.SIDRNoListener
	case mad.ReasonNoQP, mad.ReasonNoResources:
		return mad.SIDRNoQP
	default:
		return mad.SIDRRejected
	}
}
