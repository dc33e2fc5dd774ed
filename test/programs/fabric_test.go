package programs

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/must"
	"github.com/softverbs/softverbs/test/timeline/tracefile"
)

var fabricLinks = []string{"udp", "shm", "tcp"}

var (
	schedules = flag.Int("schedules", 3, "how many random schedules the corrected quorum log must survive")
	patient   = flag.Bool("patient", false, "wait out the default timeouts of rping and UCX, which take 10 to 20 s")
)

// fabric gives a command to the fabric in the directory "cluster", and returns its output.
func (h *host) fabric(command string) string {
	h.Helper()
	return h.shell("softverbs fabric --fabric cluster " + command).exits(0).text()
}

// member is what `softverbs stat` says of one.
type member struct {
	Addr     string
	Counters map[string]uint64
	QPs      []struct{ State string }
}

func (h *host) members() map[string]member {
	h.Helper()
	var report struct{ Devices []member }
	must.Do(json.Unmarshal([]byte(h.shell("softverbs stat --fabric cluster --json").exits(0).text()), &report))
	all := map[string]member{}
	for _, m := range report.Devices {
		all[m.Addr] = m
	}
	return all
}

// exchanges waits until packets stream to a host.
func (p *process) exchanges(addr string) {
	p.Helper()
	before := p.members()[addr].Counters["packets_received"]
	p.until("exchanged data", func() bool { return p.members()[addr].Counters["packets_received"] > before+100 })
}

// stalls partitions the two hosts until the process has printed nothing for a while, which must be soon.
func (p *process) stalls() {
	p.Helper()
	p.fabric("partition 127.0.0.2 127.0.0.3")
	p.until("stalled", func() bool {
		before := len(p.text())
		time.Sleep(300 * time.Millisecond)
		return len(p.text()) == before
	})
	if members := p.members(); members["127.0.0.2"].Counters["dropped_injected"]+members["127.0.0.3"].Counters["dropped_injected"] == 0 {
		p.Fatalf("the partition has lost no packet: %+v", members)
	}
}

// eitherPrints waits longer than prints does, since it is for a timeout.
func (h *host) eitherPrints(text string, processes ...*process) {
	h.Helper()
	hasPrinted := func(p *process) bool { return strings.Contains(p.text(), text) }
	for giveUp := time.Now().Add(testTimeout / 2); !slices.ContainsFunc(processes, hasPrinted); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(giveUp) {
			h.Fatalf("none printed %q:\n%s", text, processes[0].text())
		}
	}
}

// eachLink gives a test the flags of two cards at 127.0.0.2 and 127.0.0.3.
func eachLink(t *testing.T, test func(h *host, first, second string)) {
	for _, link := range fabricLinks {
		t.Run(link, func(t *testing.T) {
			flags := "--fabric cluster --profile cx7 --link " + link
			test(newHost(t), flags+" --addr 127.0.0.2 ", flags+" --addr 127.0.0.3 ")
		})
	}
}

func TestRpingOutlastsAShortPartitionAndFailsInALongOne(t *testing.T) {
	eachLink(t, func(h *host, first, second string) {
		h.start(first + "rping -s -V -a 127.0.0.2").listening()
		client := h.start(second + "rping -c -V -v -C 2000 -a 127.0.0.2").prints("rdma-ping-10:")
		client.stalls()
		h.fabric("heal")
		client.exits(0, "rdma-ping-1999:")
		if !*patient {
			return
		}

		server := h.start(first + "rping -s -a 127.0.0.2 -p 7175").listening()
		client = h.start(second + "rping -c -v -a 127.0.0.2 -p 7175").prints("rdma-ping-10:")
		client.stalls()
		// As on a card, a side that only waits for a message learns nothing.
		h.eitherPrints("cq completion failed status 12", server, client)
	})
}

func TestPerftestOutlastsAShortPartitionAndFailsInALongOne(t *testing.T) {
	eachLink(t, func(h *host, first, second string) {
		server := h.start(first + "ib_write_bw -F -D 3").listening()
		client := h.start(second + "ib_write_bw -F -D 3 127.0.0.1")
		client.exchanges("127.0.0.2")
		h.fabric("replay - <<END\n0s partition 127.0.0.2 127.0.0.3\n200ms heal\nEND")
		if timeouts, _ := client.exits(0, "BW average").counted("timeouts"); timeouts == 0 {
			h.Error("the client never stalled")
		}
		server.exits(0)

		h.start(first + "ib_read_bw -F -D 100").listening()
		client = h.start(second + "ib_read_bw -F -D 100 127.0.0.1")
		client.exchanges("127.0.0.2")
		h.fabric("partition --one-way 127.0.0.2 127.0.0.3")
		client.exits(1, "Failed status 12")
	})
}

func TestMPIOutlastsAShortPartitionAndFailsInALongOne(t *testing.T) {
	eachLink(t, func(h *host, first, second string) {
		h.compile("test/programs/testdata/ring.c", newHeaders+" -lmpi")
		mpirun := fmt.Sprintf(`UCX_TLS=rc_verbs,ud_verbs,self exec %s/bin/mpirun --oversubscribe --bind-to none --mca pml ucx --mca btl self \
			--mca pml_ucx_tls any --mca pml_ucx_devices any --mca mpi_yield_when_idle 1 -n 1 softverbs run %s./ring : -n 1 softverbs run %s./ring`, newRDMACore, first, second)
		job := h.shell(mpirun).prints("round 10\n")
		job.stalls()
		h.fabric("heal")
		job.prints(fmt.Sprintf("round %d\n", strings.Count(job.text(), "round")+10))
		h.administer("touch stop")
		job.exits(0, "finished")

		if !*patient {
			mpirun = "UCX_RC_TIMEOUT=50ms " + mpirun
		}
		// Open MPI gives UCX no error handler, so the job hangs, and only UCX's log says why.
		job = h.shell("rm -f stop; UCX_LOG_LEVEL=diag " + mpirun).prints("round 10\n")
		h.fabric("partition 127.0.0.2 127.0.0.3")
		h.eitherPrints("transport retry counter exceeded", job)
	})
}

func TestAFabricSpansNetworkNamespacesAndHoldsBackTheReaper(t *testing.T) {
	first := newScratch(t).newNamespace()
	second := first.newNamespace()
	first.administer("ip link add wire type veth peer name wire netns " + second.pid + " && ip addr add 192.0.2.1/24 dev wire && ip link set wire up")
	second.administer("ip addr add 192.0.2.2/24 dev wire && ip link set wire up")
	// The server is no member, so it would take whatever reached it.
	server := first.start("--profile cx7 --addr 192.0.2.1 stdbuf -oL rping -s -d -a 192.0.2.1").listening()
	client := second.start("--fabric cluster --shards 2 --addr 192.0.2.2 --trace trace rping -c -v -a 192.0.2.1").prints("rdma-ping-10:")
	if !strings.Contains(first.fabric("show"), "192.0.2.2") {
		t.Error("the member in the other namespace is not shown")
	}
	first.fabric("partition 192.0.2.2")
	must.Do(syscall.Kill(client.cmd.Process.Pid, syscall.SIGKILL))
	time.Sleep(time.Second)
	if strings.Contains(server.text(), "DISCONNECT") {
		t.Error("a disconnect crossed the partition")
	}
	first.fabric("heal")
	server.prints("DISCONNECT")

	events := must.Get(tracefile.Read(filepath.Join(first.dir, "trace")))
	if !slices.ContainsFunc(events, func(e tracefile.Event) bool { return e.Name == "partition 192.0.2.2" }) {
		t.Errorf("the killed process's %d events lack the partition", len(events))
	}
}

func TestAnInjectedPowerCutSendsNoDisconnect(t *testing.T) {
	h := newHost(t)
	server := h.start("--profile cx7 stdbuf -oL rping -s -d").listening()
	h.start("--faults power-cut=20 rping -c -a 127.0.0.1").exits(-1, "injected a power cut")
	time.Sleep(2 * time.Second) // The reaper would take milliseconds, and a keepalive one second.
	if text := server.text(); strings.Contains(text, "DISCONNECT") || !strings.Contains(text, "ESTABLISHED") {
		t.Errorf("the server saw:\n%s", text)
	}
}

func TestTheQuorumLogsBugIsFoundAndItsCorrectionSurvives(t *testing.T) {
	h := newHost(t)
	h.buildGo("examples/quorumlog", "CGO_ENABLED=0")
	h.administer(fmt.Sprintf("cp '%s/examples/quorumlog/torture' .", repository))
	// The script keeps a failed run's files.
	found := h.shell("PATH=$PWD:$PATH ./torture 1 50 -bug").exits(1, "was acknowledged, but is lost")
	_, kept, _ := strings.Cut(found.text(), "\nsee ")
	must.Do(os.RemoveAll(strings.TrimSpace(kept)))
	const batch = 20 // to stay within the time that one command may take
	for seed := 1; seed <= *schedules; seed += batch {
		last := min(seed+batch-1, *schedules)
		h.shell(fmt.Sprint("PATH=$PWD:$PATH ./torture ", seed, " ", last)).exits(0, fmt.Sprintf("seed %d: all", last))
	}
}
