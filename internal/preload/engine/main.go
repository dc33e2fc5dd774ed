// Command engine, built as a shared library, is the Go half of the preloaded library; the C half is
// in ../shim. It translates the libibverbs and librdmacm ABI to the transport and the connection
// manager, and holds no protocol logic. entries.h lists what it exports.
//
// No entry point sleeps: the C library does that, so that signals, O_NONBLOCK and thread
// cancellation behave as they do in a system call.
package main

// #cgo CFLAGS: -I${SRCDIR}/../../../include
// #cgo LDFLAGS: -Wl,--wrap=pthread_create -Wl,--wrap=sigaction -Wl,--wrap=mmap -Wl,--wrap=malloc
// #cgo LDFLAGS: -Wl,--wrap=free -Wl,--wrap=pthread_key_create -Wl,--wrap=x_cgo_getstackbound
// #include "boundary.h"
// #include "host.h"
import "C"

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"unsafe"

	_ "github.com/softverbs/softverbs/internal/preload/goruntime" // the entry point
	"github.com/softverbs/softverbs/internal/sys/fds"
)

// process is what the C library shares with the engine. It is set once, at the start.
var process *C.struct_sv_process

// spareProcs keeps some of the runtime's Ps idle. A thread that returns to C, or sleeps, holds on to
// its P, and with none idle the runtime takes it back and then wakes every 20 µs to look for more.
const spareProcs = 6

func main() {}

//export sv_start
func sv_start(p *C.struct_sv_process) C.int {
	process = p
	fds.Adopt = func(fd int) int { return int(C.sv_host_adopt_descriptor(C.int(fd))) }
	fds.Disown = func(fd int) { C.sv_host_disown_descriptor(C.int(fd)) }
	fds.BorrowNumbers = func() { C.sv_host_borrow_numbers() }
	fds.ReturnNumbers = func() { C.sv_host_return_numbers() }
	// Go would end the process if a warning met a closed pipe. The program's own action is untouched.
	signal.Ignore(syscall.SIGPIPE)
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareProcs)
	startChecker()
	return 0
}

// word gives atomic access to a field that C uses too.
func word(field *C.uint32_t) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(field)) }

// sv_attach is each thread's first call, after which C undoes what Go did to its signal mask.
//
//export sv_attach
func sv_attach() C.int { return 0 }

//export sv_flush_acks
func sv_flush_acks() C.int {
	return locked(func() error {
		for _, dev := range openDevices {
			dev.FlushAcks()
		}
		return nil
	})
}

// sv_finish does at exit what the kernel does for a process's connections. Other threads may still
// be making calls, so every object stays.
//
//export sv_finish
func sv_finish() C.int {
	return locked(func() error {
		for _, dev := range openDevices {
			dev.FlushAcks()
			dev.First().CM.CloseAll(dev.First().Now())
			dev.keepCounters()
		}
		if err := writeCounters(os.Getenv("SOFTVERBS_COUNTERS")); err != nil {
			warn(fmt.Errorf("SOFTVERBS_COUNTERS: %w", err))
		}
		return nil
	})
}

func writeCounters(directory string) error {
	if directory == "" || len(openDevices) == 0 {
		return nil
	}
	first, sums := openDevices[0].First(), map[string]uint64{}
	for _, dev := range openDevices {
		for name, count := range dev.Counters() {
			sums[name] += count
		}
	}
	report, err := json.Marshal(map[string]any{"pid": os.Getpid(), "addr": first.Port.Addr(), "counters": sums})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(directory, 0o777); err != nil {
		return err
	}
	// Processes in different containers can have the same ID.
	name := fmt.Sprintf("%d-%08x.json", os.Getpid(), uint32(first.CM.GUID()))
	return os.WriteFile(filepath.Join(directory, name), append(report, '\n'), 0o666)
}

// warn tells the user of a problem with the set-up, which an errno alone would leave a mystery.
func warn(err error) { fmt.Fprintln(os.Stderr, "softverbs:", err) }
