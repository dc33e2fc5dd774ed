package nvmf

import (
	"testing"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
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

// attributes returns those of each QP of a device.
func attributes(device *rdma.Device) (all []transport.Attributes) {
	shard := bridge.Shard(device)
	shard.Lock()
	defer shard.Unlock()
	for _, qp := range shard.NIC.QPs() {
		all = append(all, qp.Query())
	}
	return all
}

func TestOnlyTheTargetMayRead(t *testing.T) {
	r := newRig(t, offloaded).serve()
	// A ConnectX takes 16 READs, which is fewer than the target's own limit.
	card := must.Get(rdma.Profile("cx7"))
	must.Do(r.hostDevice.Close())
	r.hostDevice = must.Get(rdma.Open(rdma.Options{UDPPort: r.udpPort, Capabilities: &card}))
	_, n := r.connect(HostOptions{NQN: testNQN, Queues: 1})
	must.Get(n.WriteAt(noise(1, 1<<20), 0))
	host, target := attributes(r.hostDevice), attributes(r.device)
	if len(host) != 2 || len(target) != 2 {
		t.Fatalf("the host has %d QPs, and the target %d", len(host), len(target))
	}
	for i := range host {
		got := [4]uint8{host[i].InitiatorDepth, host[i].ResponderResources, target[i].InitiatorDepth, target[i].ResponderResources}
		if want := [4]uint8{0, 16, 16, 0}; got != want {
			t.Errorf("the host's and the target's initiator depths and responder resources are %v, want %v", got, want)
		}
	}
}
