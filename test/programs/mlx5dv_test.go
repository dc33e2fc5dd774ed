package programs

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestRDMACoresMkeyTestsPass(t *testing.T) {
	for _, profile := range []string{"cx6", "cx7"} {
		h := newHost(t)
		h.administer(fmt.Sprintf("cp '%s'/pyverbs-* .", filepath.Join(repository, "test/lab")))
		h.start("--addr "+ownAddr+" --profile "+profile+" env ONLY=test_mlx5_mkey ./pyverbs-suite").exits(0, "11 pass, 0 fail, 0 skip").usedDevice()
	}
}

// A call that was left to the real library would take our objects for its own.
func TestEveryCallOfLibmlx5IsReplaced(t *testing.T) {
	h := newScratch(t)
	symbols := func(library string) []string {
		return strings.Fields(h.administer("nm -D --defined-only " + library + " | grep -Eo '\\b_?mlx5dv_[a-z0-9_]+'"))
	}
	ours := strings.Join(symbols(installed+"/lib/libsoftverbs.so"), " ") + " "
	for _, library := range []string{"$(cc -print-file-name=libmlx5.so)", newRDMACore + "/lib/libmlx5.so"} {
		for _, name := range symbols(library) {
			if !strings.Contains(ours, name+" ") {
				t.Errorf("%s has %s", library, name)
			}
		}
	}
}

// These look for an mlx5 device, and must go on with plain verbs.
func TestProgramsCarryOnWithoutDEVX(t *testing.T) {
	const (
		card = "--addr " + ownAddr + " --profile cx7 "
		ucx  = card + "env UCX_TLS=ib ucx_perftest"
	)
	eachPair(t, map[string][2]string{
		"ucx":      {ucx, ucx + " 127.0.0.1 -t tag_bw -s 100000 -n 200 -w 10"},
		"perftest": {card + "ib_write_bw -F -n 200", card + "ib_write_bw -F -n 200 127.0.0.1"},
	})
}
