// Command cgo calls libibverbs from a Go program, whose runtime then lives beside the engine's.
package main

// #cgo LDFLAGS: -libverbs
// #include "../loopback.h"
import "C"

import (
	"fmt"
	"runtime"
	"sync"
)

func main() {
	context := C.open_first()
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 20 {
				C.check_write(context)
				runtime.GC()
			}
		})
	}
	writers.Wait()
	defer C.exit(0) // Go's own exit skips the library, which would then write no counters.
	defer func() { fmt.Println("recovered:", recover()) }()
	var missing *int
	fmt.Println(*missing)
}
