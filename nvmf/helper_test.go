package nvmf

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

const (
	testNQN     = "nqn.2026-01.com.example:disk"
	testHost    = "nqn.2026-01.com.example:host"
	testTimeout = 30 * time.Second
)

var profile = flag.String("profile", "default", "the profile of the target's and the host's devices")

func noise(seed byte, length int) []byte {
	data := make([]byte, length)
	must.Get(rand.NewChaCha8([32]byte{seed}).Read(data))
	return data
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(testTimeout); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// The modes are profiles, but for software.
const offloaded, software, offloadOnly = "default", "software", "offload-only"

func needsOffload(t *testing.T) {
	if *profile == "rxe" {
		t.Skip("Soft-RoCE has no NVMe-oF offload")
	}
}

func inEachMode(t *testing.T, test func(*testing.T, *rig)) {
	for _, mode := range []string{offloaded, software, offloadOnly} {
		t.Run(mode, func(t *testing.T) {
			if mode == offloaded {
				needsOffload(t)
			}
			test(t, newRig(t, mode))
		})
	}
}

// rig is a target's device and a host's, on a UDP port of their own.
type rig struct {
	t                  testing.TB
	mode, directory    string
	udpPort            uint16
	device, hostDevice *rdma.Device
	options            TargetOptions
	target             *Target
}

func newRig(t testing.TB, mode string) *rig {
	port := local.UDPPort(t)
	r := &rig{t: t, mode: mode, udpPort: port, directory: t.TempDir(), options: TargetOptions{Port: Port, NoOffload: mode == software}}
	if mode != offloadOnly {
		mode = *profile
	}
	r.device = must.Get(rdma.Open(rdma.Options{UDPPort: port, Capabilities: new(must.Get(rdma.Profile(mode)))}))
	r.hostDevice = must.Get(rdma.Open(rdma.Options{UDPPort: port, Capabilities: new(must.Get(rdma.Profile(*profile)))}))
	t.Cleanup(func() { must.Do(errors.Join(r.hostDevice.Close(), r.device.Close())) })
	return r
}

func (r *rig) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) image(name string) Image {
	return Image{Path: filepath.Join(r.directory, name), Size: 4 << 20}
}

// serve starts a target with one subsystem, which by default has one plain namespace.
func (r *rig) serve(images ...Image) *rig {
	if images == nil {
		images = []Image{r.image("disk")}
	}
	return r.serveAll(Subsystem{NQN: testNQN, Namespaces: images})
}

func (r *rig) serveAll(subsystems ...Subsystem) *rig {
	r.options.Subsystems = subsystems
	target := must.Get(NewTarget(r.device, r.options))
	r.t.Cleanup(func() {
		// Only a failed sync may show here: every verbs object must have been freed.
		if err := target.Close(); err != nil && !errors.Is(err, nvme.WriteFault) {
			r.t.Errorf("closing the target: %v", err)
		}
	})
	r.target = target
	return r
}

func (r *rig) connect(options HostOptions) (*Host, *Namespace) {
	host := must.Get(Connect(r.context(), r.hostDevice, "127.0.0.1", options))
	r.t.Cleanup(func() { must.Do(host.Close()) })
	return host, must.Get(host.Namespace(0))
}

// raw is a queue on which a test sends what it likes.
type raw struct {
	*rig
	conn              *rdma.Conn
	capsule, data, in []byte
	region            *rdma.Region
}

func (r *rig) dialRaw(asked nvme.CMRequest) (*raw, error) {
	conn, err := r.hostDevice.Dial(r.context(), "127.0.0.1:4420", rdma.ConnOptions{PrivateData: nvme.Bytes(&asked)})
	if err != nil {
		return nil, err
	}
	r.t.Cleanup(func() { must.Do(conn.Close()) })
	memory := make([]byte, 2*capsuleSize+16+maxTransfer+4096)
	return &raw{r, conn, memory[:2*capsuleSize], memory[2*capsuleSize+16:], memory[2*capsuleSize:][:16],
		must.Get(conn.Register(memory, rdma.LocalWrite|rdma.RemoteRead|rdma.RemoteWrite))}, nil
}

func (r *rig) dial(queueID, controller uint16) *raw {
	return must.Get(r.dialRaw(nvme.CMRequest{QueueID: queueID, ReceiveEntries: 32, SendEntries0: 31, ControllerID: controller}))
}

// keyed points a command at the first bytes of q.data.
func (q *raw) keyed(command nvme.Command, length int) nvme.Command {
	b := q.region.Buffer(q.data[:length])
	command.Data = nvme.KeyedSGL(b.Address, uint32(length), b.Key, false)
	return command
}

func (q *raw) send(capsule []byte) error {
	return q.conn.Do(q.context(), rdma.Send(q.region.Buffer(q.capsule[:copy(q.capsule, capsule)])))
}

func (q *raw) receive() (nvme.Completion, error) {
	_, err := q.conn.Receive(q.context(), q.region.Buffer(q.in))
	response, _ := nvme.Decode[nvme.Completion](q.in)
	return response, err
}

func (q *raw) wantAsIs(what string, command nvme.Command, status nvme.Status) uint64 {
	q.t.Helper()
	must.Do(q.send(nvme.Bytes(&command)))
	got := must.Get(q.receive())
	if got.Status() != status || got.ID != command.ID {
		q.t.Errorf("%s: got %v in %+v, want %v", what, got.Status(), got, status)
	}
	return got.Result
}

// want runs a command with length bytes of q.data, and returns its result.
func (q *raw) want(what string, command nvme.Command, length int, status nvme.Status) uint64 {
	q.t.Helper()
	return q.wantAsIs(what, q.keyed(command, length), status)
}

func connectData(controller uint16) nvme.ConnectData {
	return nvme.ConnectData{ControllerID: controller, Subsystem: nvme.MakeNQN(testNQN), Host: nvme.MakeNQN(testHost)}
}

func (q *raw) wantConnect(what string, asked nvme.Connect, data nvme.ConnectData, status nvme.Status) uint64 {
	q.t.Helper()
	return q.want(what, asked.Command(), copy(q.data, nvme.Bytes(&data)), status)
}

var enable = nvme.SetProperty(nvme.PropertyCC, nvme.CCEnable|nvme.CCStandardSizes)

// admin returns the admin queue of an enabled controller, and its ID.
func (r *rig) admin(keepAliveMillis uint32) (*raw, uint16) {
	q := r.dial(0, 0)
	id := q.wantConnect("CONNECT", nvme.Connect{Entries: 32, KeepAliveMillis: keepAliveMillis}, connectData(nvme.AnyController), nvme.Success)
	q.want("enabling", enable, 0, nvme.Success)
	return q, uint16(id)
}

// ioQueue leaves the controller out of its request to connect, as Linux did before 6.12.
func (r *rig) ioQueue(controller uint16) *raw {
	q := r.dial(1, 0)
	q.wantConnect("CONNECT", nvme.Connect{QueueID: 1, Entries: 32}, connectData(controller), nvme.Success)
	return q
}

func (q *raw) wantEnded(why string) {
	q.t.Helper()
	if err := q.conn.Wait(q.context()); errors.Is(err, context.DeadlineExceeded) {
		q.t.Errorf("the connection outlived %s", why)
	}
}
