package main

// #include "boundary.h"
import "C"

import (
	"slices"
	"sync"
	"syscall"

	"github.com/softverbs/softverbs/internal/sys/ready"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// eventQueue holds events, with a descriptor that is readable while there are any.
type eventQueue[E any] struct {
	ready.Flag
	events []E
	// pushing guards the queue among shards, of any device, which push under their own locks alone.
	// pop and remove need all locks instead.
	pushing sync.Mutex
}

func (q *eventQueue[E]) push(event E) {
	q.pushing.Lock()
	defer q.pushing.Unlock()
	q.events = append(q.events, event)
	q.Raise()
}

// hasEvents needs the lock of any one shard.
func (q *eventQueue[E]) hasEvents() bool {
	q.pushing.Lock()
	defer q.pushing.Unlock()
	return len(q.events) > 0
}

func (q *eventQueue[E]) pop() (event E, err error) {
	if len(q.events) == 0 {
		return event, syscall.EAGAIN
	}
	event = q.events[0]
	clear(q.events[:1])
	if len(q.events) > 1 {
		q.events = q.events[1:]
		return event, nil
	}
	q.events = q.events[:0]
	q.Lower()
	return event, nil
}

// remove takes out the events that match, and returns them.
func (q *eventQueue[E]) remove(matches func(E) bool) (removed []E) {
	q.events = slices.DeleteFunc(q.events, func(event E) bool {
		if !matches(event) {
			return false
		}
		removed = append(removed, event)
		return true
	})
	if len(q.events) == 0 {
		q.Lower()
	}
	return removed
}

// eventSource is an object that has asynchronous events.
type eventSource struct {
	object
	reported uint32
}

type asyncEvent struct {
	source *eventSource
	kind   verbs.EventType
}

func (s *eventSource) source() *eventSource { return s }

// endEvents drops the events that wait, and checks that the program has acknowledged the others.
func (s *eventSource) endEvents(acknowledged *C.uint32_t) error {
	s.context.events.remove(func(event asyncEvent) bool { return event.source == s })
	if int32(s.reported-word(acknowledged).Load()) > 0 {
		return errUnacknowledged
	}
	return nil
}

// routeAsyncEvent runs under the lock of any one of the device's shards.
func (dev *openDevice) routeAsyncEvent(event transport.Event) {
	var owner any
	switch {
	case event.Controller != nil:
		owner = event.Controller
	case event.QP != nil:
		owner = event.QP.Owner
	case event.CQ != nil:
		owner = event.CQ.Owner
	case event.SRQ != nil:
		owner = event.SRQ.Owner
	default:
		for _, context := range dev.contexts {
			context.events.push(asyncEvent{kind: event.Type})
		}
	}
	if owner, ok := owner.(interface{ source() *eventSource }); ok {
		source := owner.source()
		source.context.events.push(asyncEvent{source, event.Type})
	}
}

//export sv_take_async_event
func sv_take_async_event(c *C.struct_ibv_context, result *C.struct_ibv_async_event) C.int {
	return locked(func() error {
		context := findContext(c)
		if context == nil {
			return errClosed
		}
		event, err := context.events.pop()
		if err != nil {
			return err
		}
		result.event_type = C.int(event.kind)
		if event.source == nil {
			*as[uintptr](&result.element) = 1 // the port's number
			return nil
		}
		event.source.reported++
		event.source.noteEventTaken()
		result.element = event.source.memory
		return nil
	})
}
