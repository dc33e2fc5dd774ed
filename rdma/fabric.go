package rdma

import (
	"os"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/fabric"
	"github.com/softverbs/softverbs/internal/fault/trace"
)

// instrumentsFromEnvironment lets a test break and watch a program that knows nothing of it.
func instrumentsFromEnvironment() (instruments []device.Instrument) {
	tracer := trace.New(os.Getenv(trace.Variable))
	if directory := os.Getenv(fabric.Variable); directory != "" {
		instruments = append(instruments, fabric.Join(directory, tracer.Fault))
	}
	if tracer != nil {
		instruments = append(instruments, tracer.Instrument)
	}
	return instruments
}
