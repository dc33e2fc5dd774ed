package verbs

import "fmt"

// EventType is a kind of asynchronous event, numbered as in libibverbs.
type EventType int

// The events.
const (
	EventCQError        EventType = 0
	EventQPFatal        EventType = 1
	EventInvalidRequest EventType = 2
	EventAccessError    EventType = 3
	EventEstablished    EventType = 4
	EventSQDrained      EventType = 5
	EventDeviceFatal    EventType = 8
	EventPortActive     EventType = 9
	EventPortError      EventType = 10
	EventSRQLimit       EventType = 15
	EventLastWQE        EventType = 16
	EventGIDChange      EventType = 18

	// Those of NVMe-oF offload lie far above libibverbs' own.
	EventNVMePCIError      EventType = 0x5600
	EventNVMeTimeout       EventType = 0x5601
	EventUnsupportedNVMfOp EventType = 0x5602
)

var eventNames = map[EventType]string{
	EventCQError:           "CQ error",
	EventQPFatal:           "QP fatal error",
	EventInvalidRequest:    "invalid request",
	EventAccessError:       "access error",
	EventEstablished:       "communication established",
	EventDeviceFatal:       "device fatal error",
	EventPortActive:        "port active",
	EventPortError:         "port error",
	EventSQDrained:         "send queue drained",
	EventSRQLimit:          "SRQ limit reached",
	EventLastWQE:           "last WQE reached",
	EventGIDChange:         "GID table change",
	EventNVMePCIError:      "NVMe PCI error",
	EventNVMeTimeout:       "NVMe timeout",
	EventUnsupportedNVMfOp: "unsupported NVMe-oF operation",
}

func (t EventType) String() string {
	if name, known := eventNames[t]; known {
		return name
	}
	return fmt.Sprintf("event %d", int(t))
}
