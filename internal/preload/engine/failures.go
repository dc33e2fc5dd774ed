package main

// #include "boundary.h"
import "C"

import (
	"os"
	"sync"

	"github.com/softverbs/softverbs/internal/check"
	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/fault"
)

// callFailer injects the failures of --faults fail=CALL, and lists the calls for a sweep.
type callFailer struct {
	report func(error)

	// mu guards the fields below it. It is taken after any other lock.
	mu     sync.Mutex
	failer *fault.Failer
	// calls holds what each entry point stands for, which may be nil.
	calls map[*C.char]*fault.Call
	sites map[callSite]bool
	// posts counts the calls that post requests.
	posts uint64
	// eventsDue holds the calls that are to end in an error event.
	eventsDue map[string]int
}

type callSite struct {
	call  *fault.Call
	stack check.Stack
}

var failures = sync.OnceValue(func() *callFailer {
	faults, _ := fault.ParseFaults(settings.FromEnvironment().Faults) // Opening a device reports the error.
	return &callFailer{
		report: fault.NewReporter(os.Stderr).Report, failer: faults.NewFailer(),
		calls: map[*C.char]*fault.Call{}, sites: map[callSite]bool{}, eventsDue: map[string]int{},
	}
})

// sv_inject comes before each entry point while --faults has a fail. It returns the errno to fail with.
//
//export sv_inject
func sv_inject(entry *C.char) C.int {
	n, failure := failures().count(entry)
	if failure == nil {
		return 0
	}
	cause := failure.Injected(n)
	failures().report(cause)
	locked(func() error {
		if len(openDevices) > 0 && openDevices[0].First().TraceFault != nil {
			openDevices[0].First().TraceFault(cause.Error())
		}
		return nil
	})
	return C.int(failure.Errno)
}

// count returns the number of the call at an entry point, and how the library is to fail it, or nil.
func (f *callFailer) count(entry *C.char) (n uint64, failure *fault.Failure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	call, known := f.calls[entry]
	if !known {
		call = fault.CallAt(C.GoString(entry))
		f.calls[entry] = call
	}
	if call == nil {
		return 0, nil
	}
	n, failure = f.failer.Count(call.Name)
	if checker != nil {
		f.listSite(call, n)
	}
	if failure == nil || !failure.NeedsLibrary() {
		return n, nil
	}
	if failure.Event != "" {
		f.eventsDue[failure.Event]++
	}
	return n, failure
}

// listSite tells the checker's reader of the first call from each place.
func (f *callFailer) listSite(call *fault.Call, n uint64) {
	site := report.Site{Call: call.Name, N: n}
	if call.Name == "ibv_post_send" || call.Name == "ibv_wr_complete" {
		f.posts++
		site.Request = f.posts
	}
	key := callSite{call, checker.Stack()}
	if f.sites[key] || key.stack == nil {
		return
	}
	f.sites[key] = true
	site.Words = fault.CommandWords()
	site.Frames = key.stack.Frames()
	checker.ListSite(site)
}

// takeInjectedEvent says whether the call that is under way is to end in an event.
func takeInjectedEvent(event string) bool {
	f := failures()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.eventsDue[event] == 0 {
		return false
	}
	f.eventsDue[event]--
	return true
}
