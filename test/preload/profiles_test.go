package preload

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/softverbs/softverbs/test/must"
)

// The expectations come from rdma-core's providers and Linux's drivers, not from the profiles.
func TestProfilesBehaveAsTheirProviders(t *testing.T) {
	memlock := filepath.Join(t.TempDir(), "memlock.toml")
	must.Do(os.WriteFile(memlock, []byte("base = \"cx7\"\ncount_memlock = true\n"), 0o600))
	under := func(profile, name string, says ...string) cCase {
		return cCase{name: name, flags: "--profile " + profile, says: says}
	}
	compile(t, "profiles.c").run(
		under("default", "sizes", "cq 100, send 100, receive 20."),
		under("cx7", "sizes", "cq 127, send 128, receive 32."),
		under("rxe", "sizes", "cq 127, send 127, receive 31."),

		under("default", "slots", "send ok, receive ok, events 0.", "room for 2."),
		under("cx7", "slots", "send ENOMEM, receive ENOMEM, events 1.", "room for 1."),

		under("default", "error_completion", "opcode 1."),
		under("cx7", "error_completion", "opcode 77."),
		under("rxe", "error_completion flushed", "opcode 0."),

		under("default", "post_errors", "early EINVAL, sges EINVAL, inline EINVAL, misaligned ok.", "built EINVAL."),
		under("cx7", "post_errors", "early ENOMEM, sges ENOMEM, inline ENOMEM, misaligned ok.", "built ENOMEM."),
		under("rxe", "post_errors", "early EINVAL, sges EINVAL, inline EINVAL, misaligned EINVAL."),
		under("mana", "post_errors", "misaligned EINVAL."),

		under("cx7", "calls", "cq_ex ok, qp_ex ok, query ok, td ok, parent ok, solicited ok."),
		under("rxe", "calls", "cq_ex ok, qp_ex ok, query ok, td EOPNOTSUPP, parent EOPNOTSUPP, solicited ok."),
		under("mana", "calls", "cq_ex EOPNOTSUPP, qp_ex EOPNOTSUPP, query EOPNOTSUPP, td EOPNOTSUPP, parent ok, solicited EOPNOTSUPP."),

		under("cx7", "memlock", "two more pages ok"),
		under(memlock, "memlock", "two more pages ENOMEM, on demand ok, after deregistering ok."),
	)
}
