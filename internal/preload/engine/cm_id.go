package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"math"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// cmID is an rdma_cm_id.
type cmID struct {
	object
	c       *C.struct_sv_cm_id
	inner   *cma.ID
	channel *cmChannel

	trafficClass, ackTimeout uint8
	groups                   map[netip.Addr]*membership
	unacknowledged           int
}

// cmDevices is the cma.Devices of every ID and rsocket. It opens all devices but those that have gone.
func cmDevices() (shards []*device.Shard, err error) {
	listed := listedDevices()
	for i := range listed {
		dev, err := deviceFor(&listed[i])
		if err == nil {
			shards = append(shards, dev.First())
		} else if !errors.Is(err, syscall.ENODEV) {
			return nil, err
		}
	}
	return shards, nil
}

// newCMID makes a synchronous ID if channel is nil.
func newCMID(inner *cma.ID, kind cm.Type, channel *cmChannel, context unsafe.Pointer) (*cmID, error) {
	id := &cmID{inner: inner, groups: map[netip.Addr]*membership{}}
	id.c = register[C.struct_sv_cm_id](id)
	id.keep() // librdmacm keeps a table of its IDs, so none is a leak there.
	if err := id.moveTo(channel); err != nil {
		id.forget()
		C.free(id.memory)
		return nil, err
	}
	id.c.id.context = context
	id.c.id.ps = C.int(inner.Space())
	id.c.id.qp_type = C.IBV_QPT_RC + C.int(kind)
	return id, nil
}

// device returns the ID's device, or nil if it is on none or on several.
func (id *cmID) device() *openDevice {
	for _, dev := range openDevices {
		if dev.First() == id.inner.Shard() {
			return dev
		}
	}
	return nil
}

// qpKind is the program's to change, until it makes the QP.
func (id *cmID) qpKind() verbs.QPKind { return verbs.QPKind(id.c.id.qp_type) }

// moveTo takes the ID and its waiting events to a channel, or to a new one of its own if that is nil.
func (id *cmID) moveTo(channel *cmChannel) (err error) {
	old, ownedOld, synchronous := id.channel, bool(id.c.synchronous), channel == nil
	if synchronous {
		channel, err = newCMChannel()
		if err != nil {
			return err
		}
	}
	if old != nil {
		delete(old.ids, id)
		for _, event := range old.events.remove(id.owns) {
			channel.events.push(event)
		}
	}
	channel.ids[id] = struct{}{}
	id.channel = channel
	id.c.id.channel = (*C.struct_rdma_event_channel)(channel.memory)
	id.c.synchronous = C.bool(synchronous)
	if ownedOld {
		return destroy(old)
	}
	return nil
}

func (id *cmID) owns(event *cmEvent) bool { return event.owner == id }

// close ends the ID's connection, or rejects the requests that the program has not taken.
func (id *cmID) close() {
	id.inner.Close()
	for _, event := range id.channel.events.remove(id.owns) {
		if event.request != nil {
			event.request.Close()
		}
	}
}

func (id *cmID) release() error {
	for group := range id.groups {
		id.leave(group)
	}
	id.close()
	if id.unacknowledged > 0 {
		return errUnacknowledged
	}
	delete(id.channel.ids, id)
	if id.c.synchronous {
		return destroy(id.channel)
	}
	return nil
}

// queuePair returns the QP that rdma_create_qp made, or nil.
func (id *cmID) queuePair() *queuePair {
	q, _ := findOptional[*queuePair](id.c.id.qp)
	return q
}

//export sv_rdma_create_id
func sv_rdma_create_id(c *C.struct_rdma_event_channel, result **C.struct_rdma_cm_id, context unsafe.Pointer, portSpace C.int) C.int {
	return locked(func() error {
		channel, err := findOptional[*cmChannel](c)
		if err != nil {
			return err
		}
		if result == nil {
			return errNull
		}
		space := mad.PortSpace(min(C.uint(portSpace), math.MaxUint16))
		inner, err := cma.New(cmDevices, space)
		if err != nil {
			return err
		}
		kind, _ := cm.TypeOf(space) // New has checked the space.
		id, err := newCMID(inner, kind, channel, context)
		if err != nil {
			return err
		}
		inner.Handle(id.handle)
		*result = &id.c.id
		return nil
	})
}

//export sv_destroy_id
func sv_destroy_id(c *C.struct_rdma_cm_id) C.int {
	eventTakers.Lock()
	defer eventTakers.Unlock()
	return destroyEntry[*cmID](c)
}

//export sv_migrate_id
func sv_migrate_id(c *C.struct_rdma_cm_id, to *C.struct_rdma_event_channel) C.int {
	return with(c, func(id *cmID) error {
		channel, err := findOptional[*cmChannel](to)
		switch {
		case err != nil:
			return err
		case bool(id.c.synchronous) && (channel == nil || channel == id.channel):
			return errs.Invalid("the ID is synchronous already")
		case id.unacknowledged > 0:
			return errUnacknowledged
		}
		return id.moveTo(channel)
	})
}

var optionSizes = map[C.int]C.size_t{
	C.RDMA_OPTION_ID_TOS: 1, C.RDMA_OPTION_ID_ACK_TIMEOUT: 1,
	C.RDMA_OPTION_ID_REUSEADDR: C.sizeof_int, C.RDMA_OPTION_ID_AFONLY: C.sizeof_int,
}

//export sv_rdma_set_option
func sv_rdma_set_option(c *C.struct_rdma_cm_id, level, name C.int, value unsafe.Pointer, size C.size_t) C.int {
	const longestTimeout = 31
	return with(c, func(id *cmID) error {
		switch want := optionSizes[name]; {
		case level != C.RDMA_OPTION_ID || want == 0:
			return errs.New(syscall.ENOSYS, "there is no option %d at level %d", name, level)
		case value == nil || size != want:
			return errs.Invalid("option %d takes %d bytes", name, want)
		case name == C.RDMA_OPTION_ID_REUSEADDR:
			return id.inner.SetReuseAddr(*(*C.int)(value) != 0)
		case name == C.RDMA_OPTION_ID_AFONLY:
			return id.inner.SetAFOnly(*(*C.int)(value) != 0)
		case name == C.RDMA_OPTION_ID_TOS:
			id.trafficClass = *(*uint8)(value)
		default:
			id.ackTimeout = min(*(*uint8)(value), longestTimeout)
		}
		return nil
	})
}
