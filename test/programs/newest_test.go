package programs

import (
	"fmt"
	"regexp"
	"testing"
)

// These tests run conda-forge's builds, with no --addr.

var (
	complaint = regexp.MustCompile(`(?i)softverbs:|error|warn|fail`)
	// noDEVX is what UCX says on a profile that has mlx5dv, before it carries on with plain verbs.
	noDEVX = regexp.MustCompile(`.*mlx5dv_devx_general_cmd\(QUERY_HCA_CAP\).*`)
)

// needsDeepCQs skips a test of libfabric 2's RxM, whose CQ is too deep for the real Soft-RoCE too.
func needsDeepCQs(t *testing.T) {
	if testedProfile == "rxe" {
		t.Skip("Soft-RoCE has no CQ of 262,144 entries")
	}
}

// quiet checks that a process that has ended complained of nothing.
func (p *process) quiet() *process {
	p.Helper()
	text := p.text()
	if testedProfile == "cx7" {
		text = noDEVX.ReplaceAllString(text, "")
	}
	if *launcher == "run" && complaint.MatchString(text) {
		p.Errorf("%s complained\n%s", p.line, p.text())
	}
	return p
}

func TestTheNewestLibrariesRunQuietly(t *testing.T) {
	ucx := newRDMACore + "/bin/ucx_perftest"
	// conda-forge's libfabric has no programs, so Debian's run on it.
	onLibfabric := "env LD_LIBRARY_PATH=" + newRDMACore + "/lib "
	fabric := onLibfabric + "fi_pingpong -p verbs -I 20 -S 1024 -c -e "
	newHost(t).start(newRDMACore+"/bin/ucx_info -d").exits(0, "rc_verbs", "softverbs0:1")
	newHost(t).start(onLibfabric+"fi_info --version").exits(0, "libfabric: 2.")
	for name, c := range map[string]struct{ server, arguments string }{
		"ucx":             {ucx, "127.0.0.1 -t tag_bw -s 100000 -n 200 -w 10"},
		"ucx alone":       {"env UCX_TLS=ib " + ucx, "127.0.0.1 -t ucp_am_lat -n 200 -w 10"},
		"libfabric dgram": {fabric + "dgram", ownAddr},
		"libfabric msg":   {fabric + "msg", ownAddr},
		"libfabric rdm":   {fabric + "rdm", ownAddr},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "libfabric rdm" {
				needsDeepCQs(t)
			}
			h := newHost(t)
			server := h.start(c.server).listening()
			h.start(c.server + " " + c.arguments).exits(0).quiet().usedDevice()
			server.exits(0).quiet()
		})
	}
}

func TestOpenMPI5RunsQuietly(t *testing.T) {
	for name, options := range map[string]string{
		"default":   "",
		"ucx":       "-x UCX_TLS=ib,self --mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
		"libfabric": "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm'",
	} {
		t.Run(name, func(t *testing.T) {
			if name == "libfabric" {
				needsDeepCQs(t)
			}
			h := newHost(t)
			h.compile(testdata+"mpi.c", newHeaders+" -lmpi")
			p := h.start(fmt.Sprintf("%s/bin/mpirun --oversubscribe -n 3 %s ./mpi", newRDMACore, options))
			p.exits(0, "rank 0 of 3 is right", "rank 1 of 3 is right", "rank 2 of 3 is right").quiet().usedDevice()
		})
	}
}

func TestBuffersRegisterOnlyInTheirDomainAndRange(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"buffers.c", newHeaders+" -libverbs")
	h.start("./buffers").exits(0)
}
