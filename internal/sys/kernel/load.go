package kernel

import (
	"fmt"
	"runtime"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// ThreadsPerCPU returns how many threads want each CPU at this moment, or 0 if Linux doesn't say.
func ThreadsPerCPU() int {
	text, _ := fds.ReadFile("/proc/loadavg")
	var average float64
	var runnable int
	_, _ = fmt.Sscanf(string(text), "%f %f %f %d/", &average, &average, &average, &runnable)
	return runnable / runtime.NumCPU()
}
