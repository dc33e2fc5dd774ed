package main

// #include "boundary.h"
// #include "host.h"
import "C"

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/softverbs/softverbs/internal/check"
	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr/spans"
)

// checker is nil unless the process runs under `softverbs check`. It is set once, at the start.
var checker *check.Checker

func startChecker() {
	check.FrontEnd.Stack = currentStack
	if C.sv_host_can_poison() {
		check.FrontEnd.Poison = poison
	}
	checker, _ = check.Process() // Opening a device reports the error.
}

func poison(memory spans.Span, poisoned bool) bool {
	return bool(C.sv_host_poison(C.uintptr_t(memory.Start), C.size_t(memory.Len()), C.bool(poisoned)))
}

// programStack is one that the shim keeps for good, once for each path of calls.
type programStack struct{ c *C.struct_sv_stack }

func currentStack() check.Stack {
	if stack := C.sv_host_stack(); stack != nil {
		return programStack{stack}
	}
	return nil
}

// Frames leaves out our own libraries, and leaves names and lines to the reader of the records.
func (s programStack) Frames() (frames []report.Frame) {
	for _, address := range s.c.addresses[:s.c.depth] {
		found := C.sv_find_module(address)
		if found.path == nil {
			continue
		}
		path := C.GoString(found.path)
		if path == "" {
			path, _ = os.Executable() // A frame can do without its file.
		}
		path, _ = filepath.Abs(path)
		if !strings.HasPrefix(filepath.Base(path), "libsoftverbs") {
			frames = append(frames, report.Frame{Module: path, Offset: uint64(address - found.base)})
		}
	}
	return frames
}

//export sv_finish_check
func sv_finish_check() C.int {
	return locked(func() error {
		if checker != nil {
			reportLeaks(func(*object) bool { return true }, "the program ended")
			checker.Finish(false)
		}
		return nil
	})
}
