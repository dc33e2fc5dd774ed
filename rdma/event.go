package rdma

import (
	"context"
	"fmt"

	"github.com/softverbs/softverbs/internal/transport"
)

// EventType is a kind of asynchronous event.
type EventType int

// The events.
const (
	EventCQError        EventType = 0 // a CQ overflowed
	EventQPFatal        EventType = 1 // a QP failed, and no completion shows why
	EventInvalidRequest EventType = 2 // a QP failed on a request that it could not execute
	EventAccessError    EventType = 3 // a QP failed on a bad key, range or right
	EventEstablished    EventType = 4 // a QP in ReadyToReceive got its first packet
	EventSQDrained      EventType = 5 // see QP.Drain
	EventDeviceFatal    EventType = 8 // this and the next two come from injected faults
	EventPortActive     EventType = 9
	EventPortError      EventType = 10
	EventSRQLimit       EventType = 15 // see SRQ.SetLimit
	EventLastWQE        EventType = 16 // a failed QP will take no more receives from its SRQ

	EventNVMePCIError      EventType = 0x5600 // an NVMeController's drive has failed
	EventNVMeTimeout       EventType = 0x5601 // or has left a command unanswered
	EventUnsupportedNVMfOp EventType = 0x5602 // a QP failed on a command that is not offloaded
)

var eventNames = map[EventType]string{
	EventCQError: "CQ error", EventQPFatal: "QP fatal error", EventInvalidRequest: "invalid request",
	EventAccessError: "access error", EventEstablished: "communication established",
	EventDeviceFatal: "device fatal error", EventPortActive: "port active", EventPortError: "port error",
	EventSQDrained: "send queue drained", EventSRQLimit: "SRQ limit reached", EventLastWQE: "last WQE reached",
	EventNVMePCIError: "NVMe PCI error", EventNVMeTimeout: "NVMe timeout", EventUnsupportedNVMfOp: "unsupported NVMe-oF operation",
}

func (t EventType) String() string {
	if name, known := eventNames[t]; known {
		return name
	}
	return fmt.Sprintf("event %d", int(t))
}

// Event is something that no completion reports. It concerns one of the objects.
type Event struct {
	Type EventType
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
	// Controller comes with its SRQ.
	Controller *NVMeController
}

// maxEvents bounds the queue of a program that never reads it.
const maxEvents = 4096

func (d *Device) queueEvent(e transport.Event) {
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
	if len(d.events) == maxEvents {
		d.popEvent()
	}
	d.events = append(d.events, event)
	d.arrived.Broadcast()
}

func (d *Device) popEvent() (oldest Event) {
	oldest, d.events[0], d.events = d.events[0], Event{}, d.events[1:]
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
