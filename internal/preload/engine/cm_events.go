package main

// #include "boundary.h"
import "C"

import (
	"net/netip"
	"unsafe"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// cmChannel is an rdma_event_channel.
type cmChannel struct {
	object
	events eventQueue[*cmEvent]
}

func newCMChannel() (*cmChannel, error) {
	ch := new(cmChannel)
	if err := ch.events.Open(); err != nil {
		return nil, err
	}
	register[C.struct_rdma_event_channel](ch).fd = C.int(ch.events.FD())
	return ch, nil
}

func (ch *cmChannel) release() error {
	ch.events.Close()
	return nil
}

//export sv_create_event_channel
func sv_create_event_channel(result **C.struct_rdma_event_channel) C.int {
	return locked(func() error {
		ch, err := newCMChannel()
		if err == nil {
			*result = (*C.struct_rdma_event_channel)(ch.memory)
		}
		return err
	})
}

// sv_destroy_event_channel also ends the connections that are left on the channel, as on Linux.
//
//export sv_destroy_event_channel
func sv_destroy_event_channel(c *C.struct_rdma_event_channel) C.int {
	return with(c, func(ch *cmChannel) error {
		for _, dev := range openDevices {
			for id := range dev.connections {
				e, _ := id.Owner.(*cmID)
				if r, unseen := id.Owner.(*request); unseen {
					e = r.listener
				}
				if e != nil && e.channel == ch {
					e.dev.closeConnection(id)
				}
			}
		}
		return destroy(ch)
	})
}

// cmEvent is an rdma_cm_event. It gets its C half when the program takes it.
type cmEvent struct {
	object
	// owner is the ID that the event counts against: for a request, the listener.
	owner        *cmID
	kind, status C.int
	privateData  []byte
	request      *request
	membership   *membership
	argument     C.uint64_t
}

func (v *cmEvent) release() error {
	v.owner.unacknowledged--
	return nil
}

// request is an incoming connection that the program has yet to see. It keeps what happens to it.
type request struct {
	id       *cm.ID
	listener *cmID
	later    []cm.Event
}

func (r *request) HandleCM(event cm.Event) { r.later = append(r.later, event) }

func (e *cmID) report(event *cmEvent) {
	event.owner = e
	e.channel.events.push(event)
}

var cmEventKinds = [...]C.int{
	cm.Request: C.RDMA_CM_EVENT_CONNECT_REQUEST, cm.Reply: C.RDMA_CM_EVENT_CONNECT_RESPONSE,
	cm.Established: C.RDMA_CM_EVENT_ESTABLISHED, cm.Rejected: C.RDMA_CM_EVENT_REJECTED,
	cm.Unreachable: C.RDMA_CM_EVENT_UNREACHABLE, cm.ConnectError: C.RDMA_CM_EVENT_CONNECT_ERROR,
	cm.Disconnected: C.RDMA_CM_EVENT_DISCONNECTED, cm.TimewaitExit: C.RDMA_CM_EVENT_TIMEWAIT_EXIT,
}

func (e *cmID) HandleCM(event cm.Event) {
	e.dev.dreqs.Update(event.ID)
	nobodyListens := event.Reason == mad.ReasonNoListener || event.Status == mad.SIDRNoListener
	if nobodyListens && !e.negotiated && e.askAgain() {
		return
	}
	// The manager stops counting a request that its peer abandons, but its event stays queued here.
	if event.Kind == cm.Request && e.unseen == cm.MaxHalfOpen {
		_ = event.ID.RejectWith(e.dev.First().Now(), mad.ReasonNoResources, nil) // a new request can be rejected
		e.dev.closeConnection(event.ID)
		return
	}
	v := &cmEvent{kind: cmEventKinds[event.Kind], privateData: event.PrivateData}
	switch event.Kind {
	case cm.Request:
		v.request = &request{id: event.ID, listener: e}
		event.ID.Owner = v.request
		e.dev.connections[event.ID] = struct{}{}
		e.unseen++
	case cm.Reply:
		e.negotiated = true
		e.showRoute(e.id.Path().MTU)
	case cm.Rejected:
		v.status = C.int(event.Reason)
	case cm.Unreachable, cm.ConnectError:
		v.status = C.int(event.Status)
		if v.status == 0 {
			v.status = -C.int(errs.Errno(event.Err))
		}
	default:
	}
	if v.status != 0 && e.dev.nic.Explain != nil {
		e.dev.nic.Explain(event.Err)
	}
	e.report(v)
}

// open gives the request its ID.
func (r *request) open() (*cmID, error) {
	listener, channel := r.listener, r.listener.channel
	listener.unseen--
	if listener.c.synchronous {
		channel = nil
	}
	e, err := newCMID(listener.dev, r.id, channel, listener.c.id.context)
	if err != nil {
		listener.dev.closeConnection(r.id)
		return nil, err
	}
	if err := e.useDevice(); err != nil {
		_ = destroy(e) // it has reported nothing
		return nil, err
	}
	e.passive = true
	e.negotiated = true
	e.dest = r.id.Remote()
	e.trafficClass = r.id.Path().TrafficClass
	e.ackTimeout = listener.ackTimeout
	local, peer := hostaddr.Accepted(e.dev.addr(), listener.local, e.dest.Addr())
	e.showLocal(local)
	writeSockaddr(&e.c.id.route.addr.dst_storage, netip.AddrPortFrom(peer, e.dest.Port()))
	e.showRoute(r.id.Path().MTU)
	for _, event := range r.later {
		e.HandleCM(event)
	}
	return e, nil
}

// act does what librdmacm does as the program takes an event, and returns the ID that it concerns.
func (v *cmEvent) act() (*cmID, error) {
	e, q := v.owner, v.owner.queuePair()
	switch {
	case v.request != nil:
		return v.request.open()
	case q == nil:
	case v.kind == C.RDMA_CM_EVENT_CONNECT_RESPONSE:
		v.kind = C.RDMA_CM_EVENT_ESTABLISHED
		if err := e.completeConnect(q); err != nil {
			v.kind = C.RDMA_CM_EVENT_CONNECT_ERROR
			v.status = -errno(err)
		}
	case v.kind == C.RDMA_CM_EVENT_REJECTED && q.qp.Kind() != verbs.UD:
		q.fail()
	case v.membership != nil && !v.membership.sendOnly:
		if err := q.attach(v.membership.group); err != nil {
			v.kind = C.RDMA_CM_EVENT_MULTICAST_ERROR
			v.status = -errno(err)
		}
	}
	return e, nil
}

func (v *cmEvent) describe(c *C.struct_sv_cm_event, e *cmID) {
	c.event = C.struct_rdma_cm_event{id: &e.c.id, event: v.kind, status: v.status}
	if v.request != nil {
		c.event.listen_id = &v.owner.c.id
	}
	path, conn, ud := e.id.Path(), as[C.struct_rdma_conn_param](&c.event.param), as[C.struct_rdma_ud_param](&c.event.param)
	datagramsTo := func(addr netip.Addr, qpn wire.QPN, qkey uint32) {
		ud.ah_attr = addressAttributes(transport.Address{GID: addr.As16(), TrafficClass: e.trafficClass, HopLimit: path.HopLimit})
		ud.qp_num = C.uint32_t(qpn)
		ud.qkey = C.uint32_t(qkey)
	}
	switch {
	case v.kind == C.RDMA_CM_EVENT_USER:
		*as[C.uint64_t](&c.event.param) = v.argument
	case v.membership != nil:
		datagramsTo(v.membership.group, wire.MulticastQP, cm.DefaultQKey)
		*as[uintptr](&ud.private_data) = v.membership.context
	case path.Type == cm.UD && v.kind == C.RDMA_CM_EVENT_ESTABLISHED:
		datagramsTo(e.dest.Addr(), path.RemoteQPN, path.QKey)
	case path.Type != cm.UD && v.privateData != nil && v.status == 0:
		*conn = C.struct_rdma_conn_param{
			responder_resources: C.uint8_t(path.ResponderResources), initiator_depth: C.uint8_t(path.InitiatorDepth),
			retry_count: C.uint8_t(path.RetryCount), rnr_retry_count: C.uint8_t(path.RNRRetryCount),
			flow_control: bit(path.RemoteFlowControl), srq: bit(path.RemoteSRQ), qp_num: C.uint32_t(path.RemoteQPN),
		}
	}
	if v.privateData != nil {
		conn.private_data = unsafe.Pointer(&c.private_data)
		conn.private_data_len = C.uint8_t(copy(as[[256]byte](&c.private_data)[:], v.privateData))
	}
}

//export sv_take_cm_event
func sv_take_cm_event(channel *C.struct_rdma_event_channel, result **C.struct_rdma_cm_event) C.int {
	return withChannel(channel, func(ch *cmChannel) error {
		v, err := ch.events.pop()
		if err != nil {
			return err
		}
		v.owner.dev.CatchUp()
		e, err := v.act()
		if err != nil {
			return err
		}
		c := register[C.struct_sv_cm_event](v)
		v.describe(c, e)
		v.owner.unacknowledged++
		*result = &c.event
		return nil
	})
}

//export sv_rdma_ack_cm_event
func sv_rdma_ack_cm_event(c *C.struct_rdma_cm_event) C.int { return with(c, destroy[*cmEvent]) }

//export sv_write_cm_event
func sv_write_cm_event(c *C.struct_rdma_cm_id, kind, status C.int, argument C.uint64_t) C.int {
	return with(c, func(e *cmID) error {
		e.report(&cmEvent{kind: kind, status: status, argument: argument})
		return nil
	})
}
