package main

// #include "boundary.h"
import "C"

import (
	"math"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// cmID is an rdma_cm_id.
type cmID struct {
	object
	c       *C.struct_sv_cm_id
	dev     *openDevice
	id      *cm.ID
	channel *cmChannel
	// local is the address as the program sees it, and dest where packets go.
	local netip.Addr
	dest  netip.AddrPort
	// fallback is where to ask next, with the same params, if nothing listens at dest.
	fallback netip.Addr
	params   cm.Params
	repeats  int

	passive, negotiated      bool
	trafficClass, ackTimeout uint8
	groups                   map[netip.Addr]*membership
	unacknowledged           int
	unseen                   int // requests that the program has yet to take
}

func (dev *openDevice) closeConnection(id *cm.ID) {
	id.Close(dev.First().Now())
	dev.dreqs.Forget(id)
	delete(dev.connections, id)
}

func (dev *openDevice) closeConnections() {
	for id := range dev.connections {
		dev.closeConnection(id)
	}
}

func (e *cmID) adopt(id *cm.ID) {
	e.id = id
	id.Owner = e
	e.dev.connections[id] = struct{}{}
}

// newCMID makes a synchronous ID if channel is nil.
func newCMID(dev *openDevice, id *cm.ID, channel *cmChannel, context unsafe.Pointer) (*cmID, error) {
	e := &cmID{dev: dev, groups: map[netip.Addr]*membership{}}
	e.c = register[C.struct_sv_cm_id](e)
	if err := e.moveTo(channel); err != nil {
		e.forget()
		C.free(e.memory)
		return nil, err
	}
	e.adopt(id)
	e.c.id.context = context
	e.c.id.ps = C.int(id.Space())
	e.c.id.qp_type = C.IBV_QPT_RC + C.int(id.Path().Type)
	return e, nil
}

func (e *cmID) moveTo(channel *cmChannel) (err error) {
	old, ownedOld := e.channel, bool(e.c.synchronous)
	e.channel = channel
	if channel == nil {
		if e.channel, err = newCMChannel(); err != nil {
			e.channel = old
			return err
		}
	}
	e.c.id.channel = (*C.struct_rdma_event_channel)(e.channel.memory)
	e.c.synchronous = channel == nil
	if old == nil {
		return nil
	}
	for _, event := range old.events.remove(e.owns) {
		e.channel.events.push(event)
	}
	if ownedOld {
		return destroy(old)
	}
	return nil
}

func (e *cmID) owns(event *cmEvent) bool { return event.owner == e }

func (e *cmID) release() error {
	for group := range e.groups {
		e.leave(group)
	}
	e.dev.closeConnection(e.id)
	for _, event := range e.channel.events.remove(e.owns) {
		if event.request != nil {
			e.dev.closeConnection(event.request.id)
		}
	}
	switch {
	case e.unacknowledged > 0:
		return errUnacknowledged
	case bool(e.c.synchronous):
		return destroy(e.channel)
	}
	return nil
}

// queuePair returns the QP that rdma_create_qp made, or nil.
func (e *cmID) queuePair() *queuePair {
	q, _ := find[*queuePair](e.c.id.qp)
	return q
}

//export sv_rdma_create_id
func sv_rdma_create_id(c *C.struct_rdma_event_channel, result **C.struct_rdma_cm_id, context unsafe.Pointer, space C.int) C.int {
	return locked(func() error {
		channel, err := findOptional[*cmChannel](c)
		if err != nil || result == nil {
			return errs.Invalid("an ID needs an open channel or none, and a place for the result")
		}
		dev, err := deviceFor(&listedDevices()[0])
		if err != nil {
			return err
		}
		id, err := dev.First().CM.NewID(mad.PortSpace(min(C.uint(space), math.MaxUint16)))
		if err != nil {
			return err
		}
		e, err := newCMID(dev, id, channel, context)
		if err == nil {
			*result = &e.c.id
		}
		return err
	})
}

//export sv_destroy_id
func sv_destroy_id(c *C.struct_rdma_cm_id) C.int { return with(c, destroy[*cmID]) }

//export sv_migrate_id
func sv_migrate_id(c *C.struct_rdma_cm_id, to *C.struct_rdma_event_channel) C.int {
	return with(c, func(e *cmID) error {
		channel, err := findOptional[*cmChannel](to)
		switch {
		case err != nil:
			return err
		case bool(e.c.synchronous) && (channel == nil || channel == e.channel):
			return errs.Invalid("the ID is synchronous already")
		case e.unacknowledged > 0:
			return errUnacknowledged
		}
		return e.moveTo(channel)
	})
}

//export sv_rdma_set_option
func sv_rdma_set_option(c *C.struct_rdma_cm_id, level, name C.int, value unsafe.Pointer, size C.size_t) C.int {
	return with(c, func(e *cmID) error {
		sizes := map[C.int]C.size_t{
			C.RDMA_OPTION_ID_TOS: 1, C.RDMA_OPTION_ID_ACK_TIMEOUT: 1,
			C.RDMA_OPTION_ID_REUSEADDR: C.sizeof_int, C.RDMA_OPTION_ID_AFONLY: C.sizeof_int,
		}
		switch want := sizes[name]; {
		case level != C.RDMA_OPTION_ID || want == 0:
			return errs.New(syscall.ENOSYS, "there is no option %d at level %d", name, level)
		case value == nil || size != want:
			return errs.Invalid("option %d takes %d bytes", name, want)
		case name == C.RDMA_OPTION_ID_TOS:
			e.trafficClass = *(*uint8)(value)
		case name == C.RDMA_OPTION_ID_ACK_TIMEOUT:
			e.ackTimeout = min(*(*uint8)(value), 31)
		}
		// A port is free as soon as its ID is destroyed, and a device has one address family.
		return nil
	})
}
