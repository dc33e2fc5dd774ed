package rdma

import (
	"context"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// EventType is a kind of asynchronous event.
type EventType int

// The events.
const (
	EventCQError        = EventType(verbs.EventCQError)        // a CQ overflowed
	EventQPFatal        = EventType(verbs.EventQPFatal)        // a QP failed, and no completion shows why
	EventInvalidRequest = EventType(verbs.EventInvalidRequest) // a QP failed on a request that it could not execute
	EventAccessError    = EventType(verbs.EventAccessError)    // a QP failed on a bad key, range or right
	EventEstablished    = EventType(verbs.EventEstablished)    // a QP in ReadyToReceive got its first packet
	EventSQDrained      = EventType(verbs.EventSQDrained)      // see QP.Drain
	EventDeviceFatal    = EventType(verbs.EventDeviceFatal)    // the network interface is gone, or a fault was injected
	EventPortActive     = EventType(verbs.EventPortActive)     // this and the next follow the interface, or an injected fault
	EventPortError      = EventType(verbs.EventPortError)
	EventSRQLimit       = EventType(verbs.EventSRQLimit)  // see SRQ.SetLimit
	EventLastWQE        = EventType(verbs.EventLastWQE)   // a failed QP will take no more receives from its SRQ
	EventGIDChange      = EventType(verbs.EventGIDChange) // see Device.Addrs

	EventNVMePCIError      = EventType(verbs.EventNVMePCIError)      // an NVMeController's drive has failed
	EventNVMeTimeout       = EventType(verbs.EventNVMeTimeout)       // or has left a command unanswered
	EventUnsupportedNVMfOp = EventType(verbs.EventUnsupportedNVMfOp) // a QP failed on a command that is not offloaded
)

func (t EventType) String() string { return verbs.EventType(t).String() }

// Event is something that no completion reports. It concerns one of the objects.
type Event struct {
	Type EventType
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
	// Controller comes with its SRQ.
	Controller *NVMeController
	Target     *XRCTarget
}

// maxEvents bounds the queue of a program that never reads it.
const maxEvents = 4096

func (d *Device) queueEvent(e transport.Event) {
	if e.Type == verbs.EventGIDChange {
		d.addr.Store(new(d.shard.Port.Addr()))
	}
	event := Event{Type: EventType(e.Type)}
	if e.QP != nil {
		event.QP, _ = e.QP.Owner.(*QP)
	}
	if e.CQ != nil {
		event.CQ, _ = e.CQ.Owner.(*CQ)
	}
	if e.SRQ != nil {
		event.SRQ, _ = e.SRQ.Owner.(*SRQ)
	}
	event.Controller, _ = e.Controller.(*NVMeController)
	d.pushEvent(event)
}

func (d *Device) pushEvent(event Event) {
	if len(d.events) == maxEvents {
		d.popEvent()
	}
	d.events = append(d.events, event)
	d.arrived.Broadcast()
}

func (d *Device) popEvent() (oldest Event) {
	oldest = d.events[0]
	d.events[0] = Event{}
	d.events = d.events[1:]
	return oldest
}

// NextEvent waits for an asynchronous event. The device keeps the latest 4,096.
func (d *Device) NextEvent(ctx context.Context) (event Event, err error) {
	err = d.do(func() error {
		err := d.await(ctx, &d.arrived, func() bool { return len(d.events) > 0 })
		if err == nil {
			event = d.popEvent()
		}
		return err
	})
	return event, err
}
