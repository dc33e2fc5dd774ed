package programs

import (
	"flag"
	"os"
	"testing"
)

var sleepRuns = flag.Int("sleep-runs", 2, "how often to run UCX's sleep mode")

// The programs take their profile from the tests' environment, which `make test-long` sets.
var testedProfile = os.Getenv("SOFTVERBS_PROFILE")

// UCX arms a CQ that may hold completions, and then sleeps. That is right on a ConnectX.
func TestUCXSleepsAndWakesOnAConnectX(t *testing.T) {
	const ucx = "--profile cx7 env UCX_TLS=rc_verbs,ud_verbs ucx_perftest"
	for range *sleepRuns {
		newHost(t).pair(ucx, ucx+" 127.0.0.1 -t tag_bw -E sleep -n 20000")
	}
}

func TestXRCProgramsRun(t *testing.T) {
	if testedProfile == "rxe" {
		t.Skip("Soft-RoCE has no XRC")
	}
	const pingpong, perftest = "ibv_xsrq_pingpong -g 0 -n 200", "ib_send_bw -c XRC -F -n 200"
	eachPair(t, map[string][2]string{
		"debian":      {pingpong, pingpong + " 127.0.0.1"},
		"conda-forge": {newRDMACore + "/bin/" + pingpong, newRDMACore + "/bin/" + pingpong + " 127.0.0.1"},
		"perftest":    {perftest, perftest + " 127.0.0.1"},
	})
}
