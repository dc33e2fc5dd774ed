package probe

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestProbeTellsProfilesApart(t *testing.T) {
	letters := map[Verdict]string{Executed: "x", Refused: "r", NotRegistrable: "g", NotPostable: "p", Failed: "!"}
	// The trials in order: 5 of SEND, WRITE and READ, 2 atomics, ATOMIC WRITE, 2 global and 2 persistent FLUSHes.
	for _, c := range []struct{ client, server, want string }{
		{"default", "default", "xxxxx xx x xx xx"},
		{"default", "cx7", "xxxxx xx r gg gg"},
		{"cx7", "default", "xxxxx xx p pp pp"},
		{"default", "flush-global", "xxxxx xx x xx gg"},
		{"default", "mana-no-atomic", "xxxxx gg r gg gg"},
		{"mana-no-atomic", "rxe", "xxxxx pp p pp pp"},
	} {
		t.Run(c.client+" to "+c.server, func(t *testing.T) {
			t.Parallel()
			port, dir := local.UDPPort(t), local.DurableDir(t)
			open := func(profile string) *rdma.Device {
				device := must.Get(rdma.Open(rdma.Options{UDPPort: port, Capabilities: new(must.Get(rdma.Profile(profile)))}))
				t.Cleanup(func() { _ = device.Close() })
				return device
			}
			listener, served := must.Get(open(c.server).Listen(0)), make(chan error)
			ctx, stop := context.WithCancel(t.Context())
			go func() { served <- Serve(ctx, listener, dir) }()
			defer func() { stop(); <-served }()

			results, got := must.Get(Run(ctx, open(c.client), listener.Addr().String())), ""
			for _, r := range results {
				got += letters[r.Verdict]
				if r.Verdict == Refused && r.Status != rdma.RemoteInvalidRequest.Error() {
					t.Errorf("%+v", r)
				}
			}
			if got != strings.ReplaceAll(c.want, " ", "") {
				t.Errorf("got %s, want %s: %+v", got, c.want, results)
			}
		})
	}
}

func TestASuccessThatDidNothingFails(t *testing.T) {
	for _, trial := range trials {
		if r := (Result{}).judge(trial, clientData(), encode(&report{Memory: serverData()})); r.Verdict != Failed {
			t.Errorf("%s: %+v", trial.name, r)
		}
	}
}

func TestTheCHalfBuildsAgainstTheInstalledHeaders(t *testing.T) {
	if exec.Command("cc", "-E", "-include", "rdma/rdma_cma.h", "-xc", "/dev/null").Run() != nil {
		t.Skip("needs a C compiler and librdmacm's headers")
	}
	build := exec.Command("cc", "-Wall", "-Werror", "-o", filepath.Join(t.TempDir(), "probe"), "../../../examples/probe/probe.c", "-libverbs", "-lrdmacm")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
