package probelab

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/internal/cli/probe"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/lab"
	"github.com/softverbs/softverbs/test/local"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	source     = "../../examples/probe/probe.c"
	operations = 12
)

func open(t *testing.T, profile string) *rdma.Device {
	t.Helper()
	capabilities, err := rdma.Profile(profile)
	if err != nil {
		t.Fatal(err)
	}
	device, err := rdma.Open(rdma.Options{Addr: lab.HostAddr, Capabilities: &capabilities})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = device.Close() })
	return device
}

// expect wants "executed", except of operations whose names start with a key of others.
func expect(t *testing.T, results []probe.Result, others map[string]probe.Verdict) {
	t.Helper()
	if len(results) != operations {
		t.Fatalf("got %d results: %v", len(results), results)
	}
	for _, r := range results {
		want := probe.Executed
		for prefix, verdict := range others {
			if strings.HasPrefix(r.Operation, prefix) {
				want = verdict
			}
		}
		t.Log(r)
		if r.Verdict != want {
			t.Errorf("%s: %s (%s), want %s", r.Operation, r.Verdict, r.Detail, want)
		}
	}
}

// serveInGuest runs the C program until the test ends, and returns its address.
func serveInGuest(t *testing.T, l *lab.Lab, file string) string {
	t.Helper()
	address := netip.AddrPortFrom(lab.GuestAddr, uint16(20000+rand.N(10000))).String()
	program := strings.Join(l.BuildForGuest(source), " ")
	cmd := l.GuestCommand("sh", "-c", fmt.Sprintf("echo $$; exec timeout 120 %s --listen %s %s 2>&1", program, address, file))
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(output)
	lines.Scan()
	pid := lines.Text()
	t.Cleanup(func() { l.Guest("kill " + pid + " || true"); _ = cmd.Wait() })
	for lines.Scan() {
		if strings.HasPrefix(lines.Text(), "serving") {
			return address
		}
		t.Log(lines.Text())
	}
	t.Fatal("the C server did not start")
	return ""
}

func TestProbeReportsRxe(t *testing.T) {
	for name, c := range map[string]struct {
		file   string
		others map[string]probe.Verdict
	}{
		"with an NVDIMM": {"/dev/dax0.0", nil},
		"without":        {"", map[string]probe.Verdict{"flush-persistent": probe.NotRegistrable}},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.Use(t)
			l.EnablePersistentMemory()
			results, err := probe.Run(t.Context(), open(t, "default"), serveInGuest(t, l, c.file))
			if err != nil {
				t.Fatal(err)
			}
			expect(t, results, c.others)
		})
	}
}

func TestCClientOnRxeReportsUs(t *testing.T) {
	for profile, others := range map[string]map[string]probe.Verdict{
		"default": nil,
		"cx7":     {"atomic-write": probe.Refused, "flush": probe.NotRegistrable},
	} {
		t.Run(profile, func(t *testing.T) {
			l := lab.Use(t)
			listener, err := open(t, profile).Listen(0)
			if err != nil {
				t.Fatal(err)
			}
			ctx, stop := context.WithCancel(t.Context())
			dir, served := local.DurableDir(t), make(chan error)
			go func() { served <- probe.Serve(ctx, listener, dir) }()
			defer func() { stop(); <-served }()

			var results []probe.Result
			output := l.Guest(strings.Join(append(l.BuildForGuest(source), listener.Addr().String()), " "))
			_, rows, _ := strings.Cut(output, "DETAIL\n")
			for row := range strings.Lines(rows) {
				cells := strings.Fields(row)
				results = append(results, probe.Result{Operation: cells[0], Verdict: probe.Verdict(cells[1]), Detail: strings.Join(cells[2:], " ")})
			}
			expect(t, results, others)
		})
	}
}
