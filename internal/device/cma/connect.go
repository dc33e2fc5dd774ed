package cma

import (
	"cmp"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// part returns the ID's only part, or an error that says what can't be done.
func (id *ID) part(action string) (part, error) {
	if !id.onDevice {
		return part{}, errs.Invalid("can't %s: the connection ID is on no device, so resolve it or bind it to an address first", action)
	}
	return id.parts[0], nil
}

// Connect asks a resolved ID's destination for a connection, or for UD looks up its QP. The outcome
// is an event. If nothing listens there, it keeps asking for a quarter of a second.
func (id *ID) Connect(params cm.Params) error {
	p, err := id.part("connect")
	if err != nil {
		return err
	}
	return p.id.Connect(p.shard.Now(), params)
}

// Establish answers the Reply event. It first takes qp, unless that is nil, to ReadyToSend.
func (id *ID) Establish(qp *transport.QP) error {
	p, err := id.part("establish")
	if err != nil {
		return err
	}
	if qp == nil {
		return p.id.Establish(p.shard.Now())
	}
	path := p.id.Path()
	err = id.ready(qp, cm.Params{ResponderResources: path.ResponderResources, InitiatorDepth: path.InitiatorDepth})
	if err == nil {
		err = p.id.Establish(p.shard.Now())
	}
	return err
}

// Accept answers the Request event. It first takes qp, unless that is nil, to ReadyToSend. Except for
// UD, Established follows when the peer confirms, or when its first request reaches the QP.
func (id *ID) Accept(qp *transport.QP, params cm.Params) error {
	p, err := id.part("accept")
	if err != nil {
		return err
	}
	if qp != nil {
		if err := id.ready(qp, params); err != nil {
			return err
		}
	}
	if err := p.id.Accept(p.shard.Now(), params); err != nil {
		return err
	}
	if p.id.Path().Type != cm.UD {
		p.establishAtFirstRequest(params.QPN)
	}
	return nil
}

// LimitToRequest is that of cm.ID, for an ID that came from a listener.
func (id *ID) LimitToRequest(params cm.Params) cm.Params {
	return id.parts[0].id.LimitToRequest(params)
}

// establishAtFirstRequest makes up for an RTU that is late or lost.
func (p part) establishAtFirstRequest(number wire.QPN) {
	qp, shard := p.shard.FindQP(number)
	if qp == nil {
		return
	}
	notify := func() { p.id.Notify(p.shard.Now()) }
	qp.OnFirstRequest = func() {
		qp.OnFirstRequest = nil
		if shard == p.shard {
			shard.Defer(notify)
			return
		}
		// The first shard's lock comes before this one's, so it can't be taken here.
		go func() {
			p.shard.Lock()
			defer p.shard.Unlock()
			notify()
		}()
	}
}

// Notify says that the QP has received a packet, which stands in for the peer's confirmation.
func (id *ID) Notify() error {
	if !id.negotiated {
		return errs.Invalid("only a connection takes a notice")
	}
	id.parts[0].id.Notify(id.Shard().Now())
	return nil
}

// Reject turns down a request or a reply. No event follows.
func (id *ID) Reject(reason mad.Reason, privateData []byte) error {
	p, err := id.part("reject")
	if err != nil {
		return err
	}
	return p.id.RejectWith(p.shard.Now(), reason, privateData)
}

// Disconnect ends a connection. Disconnected follows.
func (id *ID) Disconnect() error {
	p, err := id.part("disconnect")
	if err != nil {
		return err
	}
	return p.id.Disconnect(p.shard.Now())
}

// Address returns where the ID's packets go, and from which GID.
func (id *ID) Address() transport.Address {
	path := id.Path()
	return transport.Address{
		GID: path.Dest.As16(), SourceIndex: uint8(max(id.Shard().Port.Index(path.Source), 0)),
		TrafficClass: path.TrafficClass, HopLimit: path.HopLimit,
	}
}

// Attributes returns what takes the ID's QP to a state, as rdma_init_qp_attr does.
func (id *ID) Attributes(kind verbs.QPKind, state verbs.State) (transport.Attributes, verbs.Mask, error) {
	p, err := id.part("set up a QP")
	if err != nil {
		return transport.Attributes{}, 0, err
	}
	mask, known := maskFor(kind, state)
	if !known || kind != verbs.UD && state != verbs.Init && !id.negotiated {
		return transport.Attributes{}, 0, errs.Invalid("the connection ID has no attributes for %v yet", state)
	}
	path := p.id.Path()
	// A request is only an offer. A reply is binding, so a depth beyond the profile's must make the
	// QP's transition fail, as it does in mlx5_ib_modify_qp.
	if id.passive {
		most := uint8(p.shard.Caps.MaxReadsAndAtomics)
		path.InitiatorDepth = min(path.InitiatorDepth, most)
		path.ResponderResources = min(path.ResponderResources, most)
	}
	a := transport.Attributes{
		State: state, Port: 1, QKey: path.QKey, MTU: path.MTU, Dest: id.Address(), DestQP: path.RemoteQPN,
		ReceivePSN: path.ReceivePSN, SendPSN: path.SendPSN,
		Timeout: path.AckTimeout, Retries: path.RetryCount, RNRRetries: path.RNRRetryCount,
		InitiatorDepth: path.InitiatorDepth, ResponderResources: path.ResponderResources,
	}
	if kind == verbs.UD {
		a.QKey = cmp.Or(a.QKey, cm.DefaultQKey)
	} else if id.negotiated {
		a.Access = AccessFor(a.ResponderResources)
	}
	return a, mask, nil
}

// AccessFor returns what the peer may do to a connected QP that has so many responder resources.
func AccessFor(responderResources uint8) verbs.Access {
	if responderResources == 0 {
		return verbs.RemoteWrite
	}
	return verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic | verbs.FlushGlobal | verbs.FlushPersistent
}

func maskFor(kind verbs.QPKind, state verbs.State) (mask verbs.Mask, known bool) {
	const (
		initial = verbs.SetState | verbs.SetPKeyIndex | verbs.SetPort
		receive = verbs.SetState | verbs.SetDest | verbs.SetMTU | verbs.SetDestQP | verbs.SetReceivePSN
		send    = verbs.SetState | verbs.SetSendPSN
	)
	switch {
	case state == verbs.Init && kind == verbs.UD:
		return initial | verbs.SetQKey, true
	case state == verbs.Init:
		return initial | verbs.SetAccess, true
	case state == verbs.ReadyToReceive && kind == verbs.UD:
		return verbs.SetState, true
	case state == verbs.ReadyToReceive && kind == verbs.UC:
		return receive, true
	case state == verbs.ReadyToReceive:
		return receive | verbs.SetResponderResources | verbs.SetRNRTimer, true
	case state == verbs.ReadyToSend && (kind == verbs.UD || kind == verbs.UC):
		return send, true
	case state == verbs.ReadyToSend:
		return send | verbs.SetTimeout | verbs.SetRetries | verbs.SetRNRRetries | verbs.SetInitiatorDepth, true
	}
	return 0, false
}

// ready takes a QP from Reset or Init to ReadyToSend, with this side's resources and timeout.
func (id *ID) ready(qp *transport.QP, own cm.Params) error {
	for state := verbs.Init; state <= verbs.ReadyToSend; state++ {
		a, mask, err := id.Attributes(qp.Kind(), state)
		if err != nil {
			return err
		}
		a.ResponderResources = own.ResponderResources
		a.InitiatorDepth = own.InitiatorDepth
		a.Timeout = cmp.Or(own.AckTimeout, a.Timeout)
		a.Dest.HopLimit = 0 // As on Linux, the route's applies.
		if id.Tune != nil {
			id.Tune(&a)
		}
		if err := qp.Modify(a, mask); err != nil {
			return err
		}
	}
	return nil
}
