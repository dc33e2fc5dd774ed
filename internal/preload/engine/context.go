package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/softverbs/softverbs/internal/check"
)

// verbsContext is the Go half of an ibv_context. The C half is the C library's, and survives a
// fork: the child's engine adopts it at its first use.
type verbsContext struct {
	c      *C.struct_ibv_context
	dev    *openDevice
	events eventQueue[asyncEvent]
	// opened is nil without the checker.
	opened check.Stack
}

// findContext returns nil for a context that is closed, or that this engine has yet to adopt. It
// doesn't read the C half, which another thread may have freed.
func findContext(c *C.struct_ibv_context) *verbsContext {
	for _, dev := range openDevices {
		if context := dev.contexts[c]; context != nil {
			return context
		}
	}
	return nil
}

func adoptContext(c *C.struct_ibv_context) (*verbsContext, error) {
	if c == nil {
		return nil, errNull
	}
	if context := findContext(c); context != nil {
		return context, nil
	}
	if err := errIfDestroyed(unsafe.Pointer(c)); err != nil {
		return nil, err
	}
	dev, err := deviceFor(as[C.struct_sv_device](c.device))
	if err != nil {
		return nil, err
	}
	context := &verbsContext{c: c, dev: dev}
	if checker != nil {
		context.opened = checker.Stack()
	}
	if err := context.events.Open(); err != nil {
		return nil, err
	}
	c.async_fd = C.int(context.events.FD())
	dev.contexts[c] = context
	return context, nil
}

func withContext(c *C.struct_ibv_context, body func(*verbsContext) error) C.int {
	return locked(func() error {
		context, err := adoptContext(c)
		if err != nil {
			return err
		}
		return body(context)
	})
}

func withDevice(c *C.struct_ibv_context, body func(*openDevice) error) C.int {
	return withContext(c, func(context *verbsContext) error { return body(context.dev) })
}

//export sv_open_context
func sv_open_context(c *C.struct_ibv_context) C.int {
	return withContext(c, func(*verbsContext) error { return nil })
}

// sv_close_context releases what the program has left open, as the kernel does. The C halves stay,
// since the program may still point to them.
//
//export sv_close_context
func sv_close_context(c *C.struct_ibv_context) C.int {
	return withContext(c, func(context *verbsContext) error {
		if checker != nil {
			reportLeaks(func(o *object) bool { return o.context == context }, "the device was closed")
			quarantineContext(context)
		}
		// An object that is in use gets its turn on a later pass.
		for again := true; again; {
			again = false
			for _, r := range objects {
				if r.base().context != context {
					continue
				}
				if _, ok := r.(*completionChannel); ok {
					continue // its descriptor is the program's, and outlives the context on Linux too
				}
				if qp, ok := r.(*queuePair); ok {
					qp.leaveGroups()
				}
				if err := r.release(); err == nil || errors.Is(err, errUnacknowledged) {
					r.base().forget()
					again = true
					if checker != nil {
						r.base().quarantine(nil)
					}
				}
			}
		}
		context.events.Close()
		delete(context.dev.contexts, c)
		return nil
	})
}
