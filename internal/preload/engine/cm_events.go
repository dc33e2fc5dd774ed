package main

// #include "boundary.h"
import "C"

import (
	"cmp"
	"net/netip"
	"sync"
	"unsafe"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// cmChannel is an rdma_event_channel.
type cmChannel struct {
	object
	events eventQueue[*cmEvent]
	ids    map[*cmID]struct{}
}

func newCMChannel() (*cmChannel, error) {
	ch := &cmChannel{ids: map[*cmID]struct{}{}}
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
		for id := range ch.ids {
			id.close()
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
	// request is an incoming connection that has no rdma_cm_id yet. It keeps its own events till then.
	request    *cma.ID
	membership *membership
	argument   C.uint64_t
}

func (v *cmEvent) release() error {
	v.owner.unacknowledged--
	return nil
}

func (id *cmID) report(event *cmEvent) {
	event.owner = id
	id.channel.events.push(event)
}

var cmEventKinds = [...]C.int{
	cm.Request: C.RDMA_CM_EVENT_CONNECT_REQUEST, cm.Reply: C.RDMA_CM_EVENT_CONNECT_RESPONSE,
	cm.Established: C.RDMA_CM_EVENT_ESTABLISHED, cm.Rejected: C.RDMA_CM_EVENT_REJECTED,
	cm.Unreachable: C.RDMA_CM_EVENT_UNREACHABLE, cm.ConnectError: C.RDMA_CM_EVENT_CONNECT_ERROR,
	cm.Disconnected: C.RDMA_CM_EVENT_DISCONNECTED, cm.TimewaitExit: C.RDMA_CM_EVENT_TIMEWAIT_EXIT,
	cm.AddressChanged: C.RDMA_CM_EVENT_ADDR_CHANGE, cm.DeviceRemoved: C.RDMA_CM_EVENT_DEVICE_REMOVAL,
}

// handle queues an event for the program. It has only the lock of the event's device.
func (id *cmID) handle(event cma.Event) {
	v := &cmEvent{kind: cmEventKinds[event.Kind], privateData: event.PrivateData, request: event.Request}
	switch event.Kind {
	case cm.Reply:
		id.showRoute(id.inner.Path().MTU)
	case cm.Rejected:
		v.status = C.int(event.Reason)
	case cm.Unreachable, cm.ConnectError:
		v.status = cmp.Or(C.int(event.Status), -C.int(errs.Errno(event.Err)))
	default:
	}
	id.report(v)
}

// adopt gives one of a listener's requests its rdma_cm_id.
func (id *cmID) adopt(request *cma.ID) (*cmID, error) {
	channel, path := id.channel, request.Path()
	if id.c.synchronous {
		channel = nil
	}
	child, err := newCMID(request, path.Type, channel, id.c.id.context)
	if err != nil {
		request.Close()
		return nil, err
	}
	if err := child.showAddresses(); err != nil {
		_ = destroy(child) // It has reported nothing.
		return nil, err
	}
	child.trafficClass = path.TrafficClass
	child.ackTimeout = id.ackTimeout
	child.showRoute(path.MTU)
	request.Handle(child.handle)
	return child, nil
}

// act does what librdmacm does as the program takes an event, and returns the ID that it concerns.
func (v *cmEvent) act() (*cmID, error) {
	id, q := v.owner, v.owner.queuePair()
	switch {
	case v.request != nil:
		return id.adopt(v.request)
	case q == nil:
	case v.kind == C.RDMA_CM_EVENT_CONNECT_RESPONSE:
		v.kind = C.RDMA_CM_EVENT_ESTABLISHED
		if err := id.connectQP(q, func() error { return id.inner.Establish(q.qp) }); err != nil {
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
	return id, nil
}

func (v *cmEvent) describe(c *C.struct_sv_cm_event, id *cmID) {
	c.event = C.struct_rdma_cm_event{id: &id.c.id, event: v.kind, status: v.status}
	if v.request != nil {
		c.event.listen_id = &v.owner.c.id
	}
	path, conn, ud := id.inner.Path(), as[C.struct_rdma_conn_param](&c.event.param), as[C.struct_rdma_ud_param](&c.event.param)
	datagramsTo := func(addr netip.Addr, qpn wire.QPN, qkey uint32) {
		ud.ah_attr = addressAttributes(transport.Address{
			GID: addr.As16(), SourceIndex: uint8(max(id.inner.Shard().Port.Index(id.sourceGID()), 0)),
			TrafficClass: id.trafficClass, HopLimit: path.HopLimit,
		})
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
		datagramsTo(path.Dest, path.RemoteQPN, path.QKey)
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

// eventTakers is held for reading by each call that takes an event, and for writing by each that destroys an
// ID, and comes before engineLock. That lock lets a running thread overtake one that waits. An ID would then
// take away the event that poll had just shown to another thread, and leave that thread blocked, as in rping.
var eventTakers sync.RWMutex

//export sv_take_cm_event
func sv_take_cm_event(channel *C.struct_rdma_event_channel, result **C.struct_rdma_cm_event) C.int {
	eventTakers.RLock()
	defer eventTakers.RUnlock()
	return locked(onChannel(channel, func(ch *cmChannel) error {
		v, err := ch.events.pop()
		if err != nil {
			return err
		}
		for _, dev := range openDevices {
			dev.CatchUp()
		}
		id, err := v.act()
		if err != nil {
			return err
		}
		c := register[C.struct_sv_cm_event](v)
		v.describe(c, id)
		v.owner.unacknowledged++
		v.owner.noteEventTaken()
		*result = &c.event
		return nil
	}))
}

//export sv_rdma_ack_cm_event
func sv_rdma_ack_cm_event(c *C.struct_rdma_cm_event) C.int { return destroyEntry[*cmEvent](c) }

//export sv_write_cm_event
func sv_write_cm_event(c *C.struct_rdma_cm_id, kind, status C.int, argument C.uint64_t) C.int {
	return with(c, func(id *cmID) error {
		id.report(&cmEvent{kind: kind, status: status, argument: argument})
		return nil
	})
}
