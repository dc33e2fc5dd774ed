package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"runtime"
	"syscall"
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
	link    *C.struct_sv_link
	pinner  runtime.Pinner
}

func (o *object) base() *object { return o }

// objects holds every resource, by its C half. Only the data path takes a pointer on trust.
var objects = map[unsafe.Pointer]resource{}

var lastHandle C.uint32_t

func newHandle() C.uint32_t {
	lastHandle++
	return lastHandle
}

var (
	errUnknown        = errs.Invalid("the object is null, destroyed, or was made before this process forked")
	errNull           = errs.Invalid("a required argument is null")
	errUnacknowledged = errors.New("the object has events that are not acknowledged")
)

// register gives a resource its C half, zeroed.
func register[T any](r resource) *T {
	var zero T
	memory := C.malloc(C.size_t(unsafe.Sizeof(zero))) // cgo's never returns null
	clear(unsafe.Slice((*byte)(memory), unsafe.Sizeof(zero)))
	r.base().memory, objects[memory] = memory, r
	return (*T)(memory)
}

// connect lets the data path go from the C half to self without a lookup.
func (o *object) connect(link *C.struct_sv_link, self unsafe.Pointer) {
	o.pinner.Pin(self)
	o.link, link.self, link.generation = link, self, process.generation
}

// forget ends a released resource, but leaves its C half.
func (o *object) forget() {
	if o.link != nil {
		*o.link = C.struct_sv_link{}
		o.pinner.Unpin()
	}
	delete(objects, o.memory)
}

func destroy[R resource](r R) error {
	if err := r.release(); err != nil {
		return err
	}
	r.base().forget()
	C.free(r.base().memory)
	return nil
}

func find[R resource, T any](c *T) (R, error) {
	r, ok := objects[unsafe.Pointer(c)].(R)
	if !ok {
		return r, errUnknown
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

// locked runs the body of an entry point.
func locked(body func() error) C.int {
	shards.Lock()
	defer shards.Unlock()
	return errno(body())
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

// withChannel is with for taking an event. Another thread may have closed the channel meanwhile.
func withChannel[R resource, T any](c *T, body func(R) error) C.int {
	return locked(func() error {
		r, err := find[R](c)
		if err != nil {
			return syscall.EBADF
		}
		return body(r)
	})
}

// errno needs a lock.
func errno(err error) C.int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errUnacknowledged):
		return C.SV_UNACKNOWLEDGED
	case errors.Is(err, errMustWait):
		return C.SV_MUST_WAIT
	case first.NIC.Explain != nil && !errors.Is(err, syscall.EAGAIN):
		first.NIC.Explain(err)
	}
	return C.int(errs.Errno(err))
}

func unsupported(what string) error { return errs.New(syscall.EOPNOTSUPP, "softverbs has no %s", what) }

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
