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

func TestProgramsThatChooseTheirGIDWorkInACardsOrder(t *testing.T) {
	const (
		card     = "--profile ./card.toml --addr wire "
		pingpong = card + "ibv_rc_pingpong -n 20 -g "
		ucx      = card + "env UCX_TLS=rc_verbs,ud_verbs ucx_perftest"
	)
	h := newHost(t)
	h.administer("ip addr add fe80::1/64 dev wire nodad && printf 'base = \"cx7\"\\ncard_gid_order = true\\n' >card.toml")
	h.start(card+"ibv_devinfo -v").exits(0, "GID[  0]:\t\tfe80:0000:", "RoCE v1", "GID[  3]:\t\t::ffff:"+ownAddr+", RoCE v2")
	h.start(card+"cat /sys/class/infiniband/softverbs0/ports/1/gid_attrs/types/2").exits(0, "IB/RoCE v1")
	h.pair(pingpong+"3", pingpong+"3 127.0.0.1")
	h.pair(card+"rping -s -C 2", card+"rping -c -C 2 -a "+ownAddr)
	h.pair(card+"udaddy", card+"udaddy -s "+ownAddr)
	h.pair(card+"ib_write_bw -F -n 20", card+"ib_write_bw -F -n 20 127.0.0.1")
	h.pair(ucx, ucx+" 127.0.0.1 -t tag_bw -n 200 -w 10")
	server := h.start("--explain " + pingpong + "0").listening()
	h.start(pingpong + "0 127.0.0.1").exits(1)
	server.exits(1, "index 0 is RoCE v1")
}
