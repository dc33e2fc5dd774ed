package main

// #include "boundary.h"
import "C"

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

func (id *cmID) isDatagram() bool { return id.c.id.qp_type == C.IBV_QPT_UD }

//export sv_rdma_init_qp_attr
func sv_rdma_init_qp_attr(c *C.struct_rdma_cm_id, attr *C.struct_ibv_qp_attr, mask *C.int) C.int {
	return with(c, func(id *cmID) error {
		if attr == nil || mask == nil {
			return errNull
		}
		a, needed, err := id.inner.Attributes(id.qpKind(), verbs.State(attr.qp_state))
		if err == nil {
			a.Timeout = cmp.Or(id.ackTimeout, a.Timeout)
			*attr = id.device().qpAttributes(a)
			*mask = C.int(needed)
		}
		return err
	})
}

func (q *queuePair) fail() {
	_ = q.modify(&C.struct_ibv_qp_attr{qp_state: C.int(verbs.Error)}, verbs.SetState) // a QP in RESET stays there
}

// readParams fills in what the program leaves out from the defaults.
func (id *cmID) readParams(c *C.struct_rdma_conn_param, responderResources, initiatorDepth uint8) (cm.Params, error) {
	const mostRetries = 7
	caps := id.inner.Shard().Caps
	most := uint8(caps.MaxReadsAndAtomics)
	p := cm.Params{
		ResponderResources: min(responderResources, most), InitiatorDepth: min(initiatorDepth, most),
		RetryCount: mostRetries, RNRRetryCount: mostRetries,
		Type: cm.Type(id.c.id.qp_type - C.IBV_QPT_RC), TrafficClass: id.trafficClass, AckTimeout: id.ackTimeout,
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
	if q := id.queuePair(); q != nil {
		p.QPN = q.qp.Number()
		p.SRQ = id.c.id.qp.srq != nil
	}
	return p, errors.Join(
		caps.CheckSize("responder_resources", int(p.ResponderResources), int(most)),
		caps.CheckSize("initiator_depth", int(p.InitiatorDepth), int(most)))
}

func privateData(data unsafe.Pointer, length C.uint8_t) []byte {
	if data == nil {
		return nil
	}
	return C.GoBytes(data, C.int(length))
}

//export sv_connect_id
func sv_connect_id(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with(c, func(id *cmID) error {
		if c.route.num_paths == 0 {
			return errs.Invalid("resolve the address and the route before connecting")
		}
		params, err := id.readParams(param, C.RDMA_MAX_RESP_RES, C.RDMA_MAX_RESP_RES)
		if err != nil {
			return err
		}
		return id.inner.Connect(params)
	})
}

// connectQP has answer take the ID's QP to RTS, and shows the program the outcome.
func (id *cmID) connectQP(q *queuePair, answer func() error) error {
	id.inner.Tune = func(a *transport.Attributes) { a.Timeout = cmp.Or(id.ackTimeout, a.Timeout) }
	before := q.qp.State()
	if err := answer(); err != nil {
		if before <= verbs.Init {
			q.fail()
		}
		return err
	}
	q.address = addressAttributes(id.inner.Address())
	return q.modify(new(C.struct_ibv_qp_attr), 0) // This changes nothing, but updates the C half.
}

//export sv_rdma_establish
func sv_rdma_establish(c *C.struct_rdma_cm_id) C.int {
	return with(c, func(id *cmID) error {
		if c.qp != nil {
			return errs.Invalid("an ID that has a QP is established when its event is taken")
		}
		return id.inner.Establish(nil)
	})
}

//export sv_accept_id
func sv_accept_id(c *C.struct_rdma_cm_id, param *C.struct_rdma_conn_param) C.int {
	return with(c, func(id *cmID) error {
		if !id.inner.Passive() {
			return id.inner.Establish(nil)
		}
		asked, q := id.inner.Path(), id.queuePair()
		params, err := id.readParams(param, asked.ResponderResources, asked.InitiatorDepth)
		if err != nil {
			return err
		}
		if q == nil || id.isDatagram() {
			return id.inner.Accept(nil, params)
		}
		return id.connectQP(q, func() error { return id.inner.Accept(q.qp, params) })
	})
}

func reject(c *C.struct_rdma_cm_id, reason mad.Reason, data unsafe.Pointer, length C.uint8_t) C.int {
	return with(c, func(id *cmID) error { return id.inner.Reject(reason, privateData(data, length)) })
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
	return with(c, func(id *cmID) error {
		if event != C.IBV_EVENT_COMM_EST {
			return errs.Invalid("a connection takes a notice of IBV_EVENT_COMM_EST only")
		}
		return id.inner.Notify()
	})
}

//export sv_disconnect_id
func sv_disconnect_id(c *C.struct_rdma_cm_id) C.int {
	return with(c, func(id *cmID) error {
		if q := id.queuePair(); q != nil {
			q.fail()
		}
		return id.inner.Disconnect()
	})
}
