package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// A forked child has an engine of its own, which knows none of its parent's objects. It tells them
// from the ones that it has destroyed itself by remembering the latest of those.
var (
	destroyed     [1024]uintptr
	nextDestroyed int
)

var (
	errInherited = errs.Invalid(C.SV_INHERITED_OBJECT)
	errClosed    = errors.New("another thread has closed the channel")
)

var warnInherited = sync.OnceFunc(func() { warn(errInherited) })

func noteDestroyed(memory unsafe.Pointer) {
	destroyed[nextDestroyed] = uintptr(memory)
	nextDestroyed = (nextDestroyed + 1) % len(destroyed)
}

func isInherited(memory unsafe.Pointer) bool {
	forked := process != nil && process.generation > 1
	return forked && memory != nil && objects[memory] == nil && !slices.Contains(destroyed[:], uintptr(memory))
}

// unknownObject returns the error for a pointer that leads to no object of the right type.
func unknownObject(memory unsafe.Pointer) error {
	if err := errIfDestroyed(memory); err != nil {
		return err
	}
	if isInherited(memory) {
		return errInherited
	}
	return errUnknown
}

func unknownChannel(memory unsafe.Pointer) error {
	if isInherited(memory) {
		return errors.Join(syscall.EBADF, errInherited)
	}
	return errClosed
}
