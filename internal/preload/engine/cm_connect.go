package main

// #include "boundary.h"
import "C"

import (
	"cmp"
	"errors"
	"net/netip"
	"time"
	"unsafe"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

func (e *cmID) isDatagram() bool { return e.c.id.qp_type == C.IBV_QPT_UD }

// attributesFor returns what takes the ID's QP to a state.
func (e *cmID) attributesFor(state verbs.State) (transport.Attributes, verbs.Mask, error) {
	const t = verbs.SetState
	a := e.dev.First().PathAttributes(e.id)
	a.State = state
	a.Timeout = cmp.Or(e.ackTimeout, a.Timeout)
	reliable := e.c.id.qp_type == C.IBV_QPT_RC
	switch {
	case e.c.id.verbs == nil:
		return a, 0, errs.Invalid("the ID is on no device yet: resolve or bind it first")
	case state == verbs.Init && e.isDatagram():
		a.QKey = cmp.Or(a.QKey, cm.DefaultQKey)
		return a, t | verbs.SetPKeyIndex | verbs.SetPort | verbs.SetQKey, nil
	case state == verbs.Init:
		if !e.negotiated {
			a.Access = 0
		}
		return a, t | verbs.SetPKeyIndex | verbs.SetPort | verbs.SetAccess, nil
	case state == verbs.ReadyToReceive && e.isDatagram():
		return a, t, nil
	case state == verbs.ReadyToReceive && e.negotiated:
		return a, t | verbs.SetDest | verbs.SetMTU | verbs.SetDestQP | verbs.SetReceivePSN |
			when(reliable, verbs.SetResponderResources|verbs.SetRNRTimer), nil
	case state == verbs.ReadyToSend && (e.negotiated || e.isDatagram()):
		return a, t | verbs.SetSendPSN |
			when(reliable, verbs.SetTimeout|verbs.SetRetries|verbs.SetRNRRetries|verbs.SetInitiatorDepth), nil
	}
	return a, 0, errs.Invalid("the ID has no attributes for %v yet", state)
}

//export sv_rdma_init_qp_attr
func sv_rdma_init_qp_attr(c *C.struct_rdma_cm_id, attr *C.struct_ibv_qp_attr, mask *C.int) C.int {
	return with(c, func(e *cmID) error {
		if attr == nil || mask == nil {
			return errNull
		}
		a, needed, err := e.attributesFor(verbs.State(attr.qp_state))
		if err == nil {
			*attr = qpAttributes(a)
			*mask = C.int(needed)
		}
		return err
	})
}

// ready takes the QP from INIT to RTS.
func (e *cmID) ready(q *queuePair, responderResources, initiatorDepth uint8) error {
	for state := verbs.Init; state <= verbs.ReadyToSend; state++ {
		a, mask, err := e.attributesFor(state)
		if err != nil {
			return err
		}
		a.ResponderResources = responderResources
		a.InitiatorDepth = initiatorDepth
		attr := qpAttributes(a)
		if err := q.modify(&attr, mask); err != nil {
			return err
		}
	}
	return nil
}

func (q *queuePair) fail() {
	_ = q.modify(&C.struct_ibv_qp_attr{qp_state: C.int(verbs.Error)}, verbs.SetState) // a QP in RESET stays there
}

// readParams fills in what the program leaves out from the defaults.
func (e *cmID) readParams(c *C.struct_rdma_conn_param, responderResources, initiatorDepth uint8) (cm.Params, error) {
	const mostRetries = 7
	most := uint8(e.dev.caps.MaxReadsAndAtomics)
	p := cm.Params{
		ResponderResources: min(responderResources, most), InitiatorDepth: min(initiatorDepth, most),
		RetryCount: mostRetries, RNRRetryCount: mostRetries,
		Type: cm.Type(e.c.id.qp_type - C.IBV_QPT_RC), TrafficClass: e.trafficClass, AckTimeout: e.ackTimeout,
	}
	if c != nil {
		p.QPN = wire.QPN(c.qp_num)
		p.SRQ = c.srq != 0
		p.FlowControl = c.flow_control != 0
		p.RetryCount = uint8(c.retry_count)
		p.RNRRetryCount = uint8(c.rnr_retry_count)
		p.PrivateData = privateData(c.private_data, c.private_data_len)
		if c.responder_resources != C.RDMA_MAX_RESP_RES {
			p.ResponderResources = uint8(c.responder_resources)
		}
		if c.initiator_depth != C.RDMA_MAX_RESP_RES {
			p.InitiatorDepth = uint8(c.initiator_depth)
		}
	}
	if q := e.queuePair(); q != nil {
		p.QPN = q.qp.Number()
		p.SRQ = e.c.id.qp.srq != nil
	}
	return p, errors.Join(
		e.dev.caps.CheckSize("responder_resources", int(p.ResponderResources), int(most)),
		e.dev.caps.CheckSize("initiator_depth", int(p.InitiatorDepth), int(most)))
}

func privateData(data unsafe.Pointer, length C.uint8_t) []byte {
	if data == nil {
		return nil
	}
	return C.GoBytes(data, C.int(length))
}

//export sv_connect_id
func sv_connect_id(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with(c, func(e *cmID) (err error) {
		if c.route.num_paths == 0 {
			return errs.Invalid("resolve the address and the route before connecting")
		}
		if e.params, err = e.readParams(param, C.RDMA_MAX_RESP_RES, C.RDMA_MAX_RESP_RES); err != nil {
			return err
		}
		return e.id.Connect(e.dev.First().Now(), e.dest, e.params)
	})
}

// askAgain repeats a request that found no listener, at the fallback address too, for a moment. A
// card takes milliseconds to make a QP, and programs such as perftest count on that time for their
// server to start listening.
func (e *cmID) askAgain() bool {
	const mostRepeats, firstDelay = 8, time.Millisecond
	if e.repeats == mostRepeats {
		return false
	}
	id, _ := e.dev.First().CM.NewID(e.id.Space()) // the space is that of an ID
	e.dev.closeConnection(e.id)
	e.adopt(id)
	if e.fallback.IsValid() {
		e.dest, e.fallback = netip.AddrPortFrom(e.fallback, e.dest.Port()), e.dest.Addr()
	}
	time.AfterFunc(firstDelay<<e.repeats, func() {
		e.dev.First().Lock()
		defer e.dev.First().Unlock()
		_ = id.Connect(e.dev.First().Now(), e.dest, e.params) // it fails only if the ID has been destroyed
	})
	e.repeats++
	return true
}

func (e *cmID) completeConnect(q *queuePair) error {
	a := e.dev.First().PathAttributes(e.id)
	err := e.ready(q, a.ResponderResources, a.InitiatorDepth)
	if err == nil {
		err = e.id.Establish(e.dev.First().Now())
	}
	if err != nil {
		q.fail()
	}
	return err
}

//export sv_rdma_establish
func sv_rdma_establish(c *C.struct_rdma_cm_id) C.int {
	return with(c, func(e *cmID) error {
		if c.qp != nil {
			return errs.Invalid("an ID that has a QP is established when its event is taken")
		}
		return e.id.Establish(e.dev.First().Now())
	})
}

//export sv_accept_id
func sv_accept_id(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with(c, func(e *cmID) error {
		if !e.passive {
			return e.id.Establish(e.dev.First().Now())
		}
		asked, q := e.id.Path(), e.queuePair()
		p, err := e.readParams(param, asked.ResponderResources, asked.InitiatorDepth)
		connects := q != nil && !e.isDatagram()
		if err == nil && connects {
			err = e.ready(q, p.ResponderResources, p.InitiatorDepth)
		}
		if err != nil {
			return err
		}
		if err = e.id.Accept(e.dev.First().Now(), p); err != nil && connects {
			q.fail()
		}
		e.dev.dreqs.Update(e.id)
		return err
	})
}

func reject(c *C.struct_rdma_cm_id, reason mad.Reason, data unsafe.Pointer, length C.uint8_t) C.int {
	return with(c, func(e *cmID) error { return e.id.RejectWith(e.dev.First().Now(), reason, privateData(data, length)) })
}

//export sv_rdma_reject
func sv_rdma_reject(c *C.struct_rdma_cm_id, data unsafe.Pointer, length C.uint8_t) C.int {
	return reject(c, mad.ReasonConsumer, data, length)
}

//export sv_rdma_reject_ece
func sv_rdma_reject_ece(c *C.struct_rdma_cm_id, data unsafe.Pointer, length C.uint8_t) C.int {
	const vendorOptionUnsupported mad.Reason = 35
	return reject(c, vendorOptionUnsupported, data, length)
}

//export sv_rdma_notify
func sv_rdma_notify(c *C.struct_rdma_cm_id, event C.int) C.int {
	return with(c, func(e *cmID) error {
		if event != C.IBV_EVENT_COMM_EST || !e.negotiated {
			return errs.Invalid("only a connection takes a notice, and only of IBV_EVENT_COMM_EST")
		}
		e.id.Notify(e.dev.First().Now())
		return nil
	})
}

//export sv_disconnect_id
func sv_disconnect_id(c *C.struct_rdma_cm_id) C.int {
	return with(c, func(e *cmID) error {
		if q := e.queuePair(); q != nil {
			q.fail()
		}
		return e.id.Disconnect(e.dev.First().Now())
	})
}
