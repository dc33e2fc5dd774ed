package cm

import (
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Reject turns down a request or a reply in the application's name. No event follows.
func (id *ID) Reject(now time.Duration, private []byte) error {
	return id.RejectWith(now, mad.ReasonConsumer, private)
}

// RejectWith is Reject with a chosen reason. A UD lookup is rejected with the nearest status.
func (id *ID) RejectWith(now time.Duration, reason mad.Reason, private []byte) error {
	if id.state != requested && id.state != replied && id.state != accepted {
		return id.wrongState("reject")
	}
	limit := maxRejectData
	if id.path.Type == UD {
		limit = maxUDReplyData
	}
	if err := checkData(private, limit); err != nil {
		return err
	}
	id.reject(now, reason, private)
	id.manager.deliver()
	return nil
}

func (id *ID) reject(now time.Duration, reason mad.Reason, private []byte) {
	if id.path.Type == UD {
		id.answerLookup(now, &mad.SIDRREP{Status: statusFor(reason)}, private)
		return
	}
	id.sendREJ(reason, private)
	id.leaveBacklog()
	id.outcome = Rejected
	if id.state != accepted {
		id.end(now)
		return
	}
	// The peer may be established already, and would never ask again if the REJ were lost.
	id.startDisconnecting()
	id.repeatUntilAnswered(now, id.dreq(), firstRetry)
}

func (id *ID) sendREJ(reason mad.Reason, private []byte) {
	rej := &mad.REJ{IDs: id.ids, Subject: mad.AboutOther, Reason: reason, GUID: id.manager.guid}
	switch id.state {
	case requested:
		rej.Subject = mad.AboutREQ
	case replied:
		rej.Subject = mad.AboutREP
	default:
	}
	copy(rej.Private[:], private)
	id.finalAnswer = rej
	id.send(rej)
}

func (m *Manager) onREJ(in arrival, rej *mad.REJ) {
	id := m.rejected(in, rej)
	switch {
	case id == nil || id.state == ended:
	case id.state == disconnecting:
		id.finish(in.now, Event{Kind: Disconnected, Err: errLocalDisconnect})
	case id.state == requesting && rej.Reason == mad.ReasonInvalidMTU && id.path.MTU > wire.MinMTU:
		id.lowerMTU(in.now, rej.MTU)
	case id.state == requesting && rej.Reason == mad.ReasonNoListener:
		id.foundNoListener(in.now)
	default:
		id.finish(in.now, rejection(rej))
	}
}

func rejection(rej *mad.REJ) Event {
	return Event{
		Kind: Rejected, Reason: rej.Reason, PrivateData: rej.Private[:],
		Err: errs.New(syscall.ECONNREFUSED, "the peer rejected the connection: %v", rej.Reason),
	}
}

// rejected finds a REJ's connection. Early in a handshake, one side or the other lacks an ID.
func (m *Manager) rejected(in arrival, rej *mad.REJ) *ID {
	if id := m.find(in, rej.Remote); id != nil && id.state == requesting && id.path.Type != UD {
		return id
	}
	if id := m.connection(in, rej.IDs); id != nil || rej.Reason != mad.ReasonTimeout {
		return id
	}
	return m.requests[remoteKey{deviceKey: in.device(rej.GUID), number: rej.Local}]
}
