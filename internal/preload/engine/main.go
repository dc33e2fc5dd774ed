// Command libsoftverbs, built with -buildmode=c-shared, is the engine behind the drop-in library in
// c/. It translates the libibverbs and librdmacm ABI to the transport and the connection manager,
// and holds no protocol logic. entries.h lists what it exports.
//
// No entry point sleeps: the C library does that, so that signals, O_NONBLOCK and thread
// cancellation behave as they do in a system call.
package main

// #cgo CFLAGS: -I${SRCDIR}/../../../include
// #cgo LDFLAGS: -Wl,--wrap=pthread_create
// #include "boundary.h"
import "C"

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/preload/reaper"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// One device serves all of a process's contexts. Posting and polling take the lock of one of its
// shards; all other calls take every lock, which guards everything in this package.
var (
	shards  *device.Device
	first   *device.Shard // the first shard
	process *C.struct_sv_process
	own     netip.Addr
	will    *reaper.Table
)

// spareProcs keeps some of the runtime's Ps idle. A thread that returns to C, or sleeps, holds on to
// its P, and with none idle the runtime takes it back and then wakes every 20 µs to look for more.
const spareProcs = 6

func main() {}

//export sv_start
func sv_start(p *C.struct_sv_process) C.int {
	process, fds.OnDescriptor = p, markDescriptor
	var err error
	if shards, err = settings.FromEnvironment().Open(); err != nil {
		warn(err)
		return C.int(errs.Errno(err))
	}
	first = shards.First()
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareProcs)
	return locked(func() error {
		info := first.Info()
		own = info.Addr
		shards.OnEvent(routeAsyncEvent)
		will = reaper.NewTable(netip.AddrPortFrom(info.Addr, info.Port))
		return nil
	})
}

func markDescriptor(fd int, open bool) {
	if fd >= C.SV_MAX_DESCRIPTORS {
		return
	}
	if word, bit := word(&process.descriptors[fd/32]), uint32(1)<<(fd%32); open {
		word.Or(bit)
	} else {
		word.And(^bit)
	}
}

// word gives atomic access to a field that C uses too.
func word(field *C.uint32_t) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(field)) }

// sv_attach is each thread's first call, after which C undoes what Go did to its signal mask.
//
//export sv_attach
func sv_attach() C.int { return 0 }

//export sv_settle
func sv_settle() C.int {
	return locked(func() error {
		shards.FlushAcks()
		return nil
	})
}

// sv_finish does at exit what the kernel does for a process's connections. Other threads may still
// be making calls, so every object stays.
//
//export sv_finish
func sv_finish() C.int {
	return locked(func() error {
		shards.FlushAcks()
		for id := range connections {
			closeConnection(id)
		}
		if err := writeCounters(os.Getenv("SOFTVERBS_COUNTERS")); err != nil {
			warn(fmt.Errorf("SOFTVERBS_COUNTERS: %w", err))
		}
		return nil
	})
}

func writeCounters(directory string) error {
	if directory == "" {
		return nil
	}
	report, err := json.Marshal(map[string]any{"pid": os.Getpid(), "addr": own, "counters": shards.Counters()})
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
