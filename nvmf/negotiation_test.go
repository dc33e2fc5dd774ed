package nvmf

import (
	"testing"

	"github.com/softverbs/softverbs/internal/nvme"
)

func TestAHostWithoutAnNQNReachesOnlyOpenSubsystems(t *testing.T) {
	const private = testNQN + "-private"
	r := newRig(t, offloaded)
	r.serveAll(
		Subsystem{NQN: testNQN, Namespaces: []Image{r.image("open")}},
		Subsystem{NQN: private, AllowHosts: []string{testHost}, Namespaces: []Image{r.image("private")}})
	connect := func(q *raw, subsystem string, queueID, controller uint16, want nvme.Status) uint16 {
		data := nvme.ConnectData{ControllerID: controller, Subsystem: nvme.MakeNQN(subsystem)}
		return uint16(q.wantConnect(subsystem, nvme.Connect{QueueID: queueID, Entries: 32}, data, want))
	}
	connect(r.dial(0, 0), private, 0, nvme.AnyController, nvme.ConnectInvalidHost)
	connect(r.dial(0, 0), nvme.DiscoveryNQN, 0, nvme.AnyController, nvme.Success)

	admin := r.dial(0, 0)
	controller := connect(admin, testNQN, 0, nvme.AnyController, nvme.Success)
	admin.want("enabling", enable, 0, nvme.Success)
	queue := r.dial(1, controller)
	connect(queue, testNQN, 1, controller, nvme.Success)
	queue.want("a read", nvme.IO{Blocks: 1}.Command(nvme.OpRead, 1), 512, nvme.Success)

	// Having no name doesn't let a host join another's controller.
	_, named := r.admin(0)
	connect(r.dial(1, named), testNQN, 1, named, nvme.ConnectInvalidParameter)
}
