package nvmf

import (
	"cmp"
	"context"
	"crypto/sha256"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/rdma"
)

// endpoint says which host connects to which target.
type endpoint struct {
	device  *rdma.Device
	address string
	options HostOptions
	hostID  nvme.UUID
}

func newEndpoint(device *rdma.Device, address string, o HostOptions) (endpoint, error) {
	address, err := nvme.WithPort(address)
	if err != nil {
		return endpoint{}, err
	}
	o.Queues = cmp.Or(o.Queues, 4)
	o.QueueDepth = cmp.Or(o.QueueDepth, 64)
	o.Timeout = cmp.Or(o.Timeout, 30*time.Second)
	o.Reconnect = cmp.Or(o.Reconnect, time.Minute)
	if o.HostNQN == "" {
		o.HostNQN = defaultHostNQN()
	}
	const mostQueues, deepest, longest = 1024, 4095, 24 * time.Hour
	err = nvme.CheckNQN(o.HostNQN)
	switch {
	case len(o.NQN) > nvme.MaxNQN || o.NQN == nvme.DiscoveryNQN:
		err = nvme.CheckNQN(o.NQN)
	case o.Queues < 1 || o.Queues > mostQueues:
		err = errs.Invalid("the number of queues is %d; it must be from 1 to %d", o.Queues, mostQueues)
	case o.QueueDepth < 1 || o.QueueDepth > deepest:
		err = errs.Invalid("the queue depth is %d; it must be from 1 to %d", o.QueueDepth, deepest)
	case o.Timeout < keepAliveUnit || o.Timeout > longest:
		err = errs.Invalid("the timeout is %v; it must be from %v to %v", o.Timeout, keepAliveUnit, longest)
	}
	return endpoint{device, address, o, uuidOf(o.HostNQN)}, err
}

func defaultHostNQN() string {
	configured, _ := os.ReadFile("/etc/nvme/hostnqn")
	if name := strings.TrimSpace(string(configured)); nvme.CheckNQN(name) == nil {
		return name
	}
	machine, _ := os.Hostname()
	return uuidNQN + uuidOf(machine).String()
}

// uuidOf returns the same UUID for the same name.
func uuidOf(name string) nvme.UUID {
	return nvme.MakeUUID(sha256.Sum256([]byte("softverbs host " + name)))
}

func (e endpoint) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, e.options.Timeout, errs.New(syscall.ETIMEDOUT, "%s did not answer within %v", e.address, e.options.Timeout))
}
