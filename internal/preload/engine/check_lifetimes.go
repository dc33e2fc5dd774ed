package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/dustin/go-humanize/english"

	"github.com/softverbs/softverbs/internal/check"
	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr/spans"
)

// history is what the checker's reports say of an object. It is empty without the checker.
type history struct {
	noun string
	size uintptr
	// serial orders the objects by when they were made.
	serial          uint64
	made, lastEvent check.Stack
	// isEngines says that the program didn't ask for the object, and can't destroy it.
	isEngines bool
}

var lastSerial uint64

func newHistory(r resource, size uintptr) history {
	if checker == nil {
		return history{}
	}
	lastSerial++
	return history{noun: nounFor(r), size: size, serial: lastSerial, made: checker.Stack()}
}

func nounFor(r resource) string {
	switch r.(type) {
	case *domain:
		return "protection domain"
	case *region:
		return "memory region"
	case *window:
		return "memory window"
	case *fastKey, *indirectKey:
		return "key"
	case *completionQueue:
		return "CQ"
	case *completionChannel:
		return "completion channel"
	case *queuePair, *xrcTarget:
		return "QP"
	case *sharedQueue:
		return "SRQ"
	case *addressHandle:
		return "address handle"
	case *cmID:
		return "CM ID"
	case *cmChannel:
		return "CM channel"
	case *cmEvent:
		return "CM event"
	}
	return "object"
}

// noteEventTaken is called as the program takes an event that it must acknowledge to the object.
func (o *object) noteEventTaken() {
	if checker != nil {
		o.history.lastEvent = checker.Stack()
	}
}

// noteRelease follows each attempt to destroy an object, which the shim repeats while events are unacknowledged.
func (o *object) noteRelease(outcome error) {
	switch {
	case checker == nil:
	case errors.Is(outcome, errUnacknowledged):
		checker.Suspect(o, check.Mistake{
			Kind:   report.UnackedEvent,
			Places: [3]check.Place{{Label: "It is being destroyed", Stack: checker.Stack()}, {Label: "Its last event was taken", Stack: o.history.lastEvent}},
			Text:   check.Textf("destroying a %s has been waiting for %v, because not all of its events have been acknowledged", o.history.noun, check.HangTime),
		})
	default:
		checker.Acquit(o)
	}
}

// remains is what is kept of a destroyed object. Its C half is not freed for a while, so that no new
// object gets its address and hides a later use.
type remains struct {
	history
	destroyed check.Stack
	// allocation is what to free in the end, or nil.
	allocation unsafe.Pointer
	// pointers holds the program's pointer to the object, and its handle if it has one.
	pointers [2]unsafe.Pointer
}

const maxQuarantined = 4096

var (
	quarantine      = map[unsafe.Pointer]*remains{}
	quarantineOrder []*remains
)

// freeObject frees the C half of an object that has been forgotten, or under the checker quarantines it.
func freeObject(r resource) {
	o := r.base()
	// Programs read an event just after they have acknowledged it, which the allocator must get its chance to spoil.
	if _, isEvent := r.(*cmEvent); checker == nil || isEvent {
		C.free(o.memory)
		return
	}
	o.quarantine(o.memory)
}

func (o *object) quarantine(allocation unsafe.Pointer) {
	gone := &remains{history: o.history, destroyed: checker.Stack(), allocation: allocation}
	gone.pointers = [2]unsafe.Pointer{o.memory, unsafe.Pointer(o.handle)}
	for _, pointer := range gone.pointers {
		if pointer != nil {
			quarantine[pointer] = gone
		}
	}
	o.keep()
	gone.setPoison(true)
	quarantineOrder = append(quarantineOrder, gone)
	if len(quarantineOrder) > maxQuarantined {
		quarantineOrder[0].free()
		quarantineOrder = quarantineOrder[1:]
	}
}

// setPoison lets AddressSanitizer report the program's own reads of the object, as it would had it been freed.
func (r *remains) setPoison(poisoned bool) {
	if start := uint64(uintptr(r.allocation)); start != 0 && check.FrontEnd.Poison != nil {
		poison(spans.Span{Start: start, End: start + uint64(r.size)}, poisoned)
	}
}

func (r *remains) free() {
	for _, pointer := range r.pointers {
		delete(quarantine, pointer)
	}
	r.setPoison(false)
	C.free(r.allocation)
}

// quarantineContext takes over the memory of a closed context, which the shim frees in other runs.
func quarantineContext(context *verbsContext) {
	var whole C.struct_verbs_context
	closed := object{memory: unsafe.Pointer(context.c), history: history{noun: "device context", size: unsafe.Sizeof(whole), made: context.opened}}
	closed.quarantine(unsafe.Add(closed.memory, -int(unsafe.Offsetof(whole.context))))
}

// destroyedError is errUnknown for an object that is in quarantine.
type destroyedError struct{ *remains }

func (destroyedError) Error() string { return errUnknown.Error() }
func (destroyedError) Unwrap() error { return errUnknown }

// errIfDestroyed needs any one lock.
func errIfDestroyed(pointer unsafe.Pointer) error {
	if gone := quarantine[pointer]; gone != nil {
		return destroyedError{gone}
	}
	return nil
}

// checkFailure reports a call that has failed because of the object that it was given.
func checkFailure(cause error) {
	used := check.Place{Label: "It was used", Stack: checker.Stack()}
	if gone, ok := errors.AsType[destroyedError](cause); ok {
		checker.Report(check.Mistake{
			Kind: report.DestroyedObject, Text: check.Textf("a %s was used after it had been destroyed", gone.noun),
			Places: [3]check.Place{used, {Label: "It was destroyed", Stack: gone.destroyed}, {Label: "It was made", Stack: gone.made}},
		})
	}
	if errors.Is(cause, errInherited) {
		// A child often runs its parent's clean-up, which fails harmlessly on a card too.
		checker.Report(check.Mistake{
			Kind: report.InheritedObject, Warning: errors.Is(cause, errWhileDestroying), Places: [3]check.Place{used},
			Text: check.Textf("this process uses an object that its parent made before the fork"),
		})
	}
}

// sv_check_stale_handle is called when the data path has refused an object.
//
//export sv_check_stale_handle
func sv_check_stale_handle(handle *C.struct_sv_handle) C.int {
	return locked(func() error {
		switch {
		case checker == nil:
		case handle.generation != 0:
			checkFailure(errInherited)
		default:
			checkFailure(errIfDestroyed(unsafe.Pointer(handle)))
		}
		return nil
	})
}

// reportLeaks gives one warning for the chosen objects. when says what the program has done.
func reportLeaks(chosen func(*object) bool, when string) {
	var oldest *object
	counts := map[string]int{}
	for _, r := range objects {
		if o := r.base(); chosen(o) && !o.history.isEngines {
			counts[o.history.noun]++
			if oldest == nil || o.history.serial < oldest.history.serial {
				oldest = o
			}
		}
	}
	if oldest == nil {
		return
	}
	var listed []string
	for _, noun := range slices.Sorted(maps.Keys(counts)) {
		listed = append(listed, english.Plural(counts[noun], noun, noun+"s"))
	}
	checker.Report(check.Mistake{
		Kind: report.Leak, Warning: true,
		Text:   check.Textf("%s with objects still open: %s", when, strings.Join(listed, ", ")),
		Places: [3]check.Place{{Label: fmt.Sprintf("The oldest, a %s, was made", oldest.history.noun), Stack: oldest.history.made}},
	})
}
