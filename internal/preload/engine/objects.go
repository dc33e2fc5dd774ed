package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// resource is the Go half of an object that the program holds a pointer to.
type resource interface {
	base() *object
	// release frees what the device holds for the object, or says why it can't yet.
	release() error
}

// object is what every resource has.
type object struct {
	memory  unsafe.Pointer // the C half
	context *verbsContext  // nil for what outlives contexts
	pd      *domain
	handle  *C.struct_sv_handle
	pinner  runtime.Pinner
	history history
}

func (o *object) base() *object { return o }

// dev returns the device of an object that has a context.
func (o *object) dev() *openDevice { return o.context.dev }

// objects holds every resource of every device, by its C half. Only the data path takes a pointer
// on trust.
var objects = map[unsafe.Pointer]resource{}

// lastNumber is the number last put in an object's handle field, where Linux puts its own.
var lastNumber C.uint32_t

func newHandle() C.uint32_t {
	lastNumber++
	return lastNumber
}

var (
	errUnknown         = errs.Invalid("the object is null, or has been destroyed")
	errNull            = errs.Invalid("a required argument is null")
	errWhileDestroying = errors.New("the object can't be destroyed")
	errUnacknowledged  = errors.New("the object has events that are not acknowledged")
)

// register gives a resource its C half, zeroed.
func register[T any](r resource) *T {
	var zero T
	memory := C.malloc(C.size_t(unsafe.Sizeof(zero))) // cgo's never returns null
	clear(unsafe.Slice((*byte)(memory), unsafe.Sizeof(zero)))
	r.base().memory = memory
	r.base().history = newHistory(r, unsafe.Sizeof(zero))
	objects[memory] = r
	return (*T)(memory)
}

// setHandle lets the data path go from the C half to self without a lookup.
func (o *object) setHandle(handle *C.struct_sv_handle, self unsafe.Pointer) {
	o.pinner.Pin(self)
	o.handle = handle
	handle.self = self
	handle.generation = process.generation
}

// forget ends a released resource, but leaves its C half.
func (o *object) forget() {
	if o.handle != nil {
		*o.handle = C.struct_sv_handle{}
		o.pinner.Unpin()
	}
	delete(objects, o.memory)
	noteDestroyed(o.memory)
}

func destroy[R resource](r R) error {
	err := r.release()
	r.base().noteRelease(err)
	if err != nil {
		return err
	}
	r.base().forget()
	freeObject(r)
	return nil
}

// destroyEntry is the body of an entry point that destroys an object.
func destroyEntry[R resource, T any](c *T) C.int {
	return locked(func() error {
		r, err := find[R](c)
		if errors.Is(err, errInherited) {
			return fmt.Errorf("%w: %w", errWhileDestroying, err)
		}
		if err != nil {
			return err
		}
		return destroy(r)
	})
}

func find[R resource, T any](c *T) (R, error) {
	r, ok := objects[unsafe.Pointer(c)].(R)
	if !ok {
		return r, unknownObject(unsafe.Pointer(c))
	}
	return r, nil
}

// findOptional is find where null means none.
func findOptional[R resource, T any](c *T) (none R, err error) {
	if c == nil {
		return none, nil
	}
	return find[R](c)
}

// findOn is find for an object that is to work with others of a device.
func findOn[R resource, T any](dev *openDevice, c *T) (R, error) {
	r, err := find[R](c)
	if err == nil && r.base().dev() != dev {
		err = errs.Invalid("the objects belong to different devices")
	}
	return r, err
}

// findOptionalOn is findOn where null means none.
func findOptionalOn[R resource, T any](dev *openDevice, c *T) (none R, err error) {
	if c == nil {
		return none, nil
	}
	return findOn[R](dev, c)
}

// with runs the body of an entry point on one object.
func with[R resource, T any](c *T, body func(R) error) C.int {
	return locked(func() error {
		r, err := find[R](c)
		if err != nil {
			return err
		}
		return body(r)
	})
}

// onChannel makes the body of an entry point that takes an event. Another thread may have closed the channel meanwhile.
func onChannel[R resource, T any](c *T, body func(R) error) func() error {
	return func() error {
		r, err := find[R](c)
		if err != nil {
			return unknownChannel(unsafe.Pointer(c))
		}
		return body(r)
	}
}

// as views C memory as another type: a union as a member, or a structure as the one that it starts.
func as[To, From any](from *From) *To { return (*To)(unsafe.Pointer(from)) }

func bit(set bool) C.uint8_t {
	if set {
		return 1
	}
	return 0
}

func when[T ~int32 | ~uint32 | ~uint64](present bool, value T) T {
	if present {
		return value
	}
	return 0
}
