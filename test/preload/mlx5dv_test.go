package preload

import (
	"testing"

	"github.com/softverbs/softverbs/internal/verbs"
)

func TestMlx5dvKeys(t *testing.T) {
	keys := compile(t, "mlx5dv.c", "-lmlx5")
	const profile = "--profile cx7"
	for _, name := range []string{
		"list", "interleaved", "crc_is_stored_apart_and_checked", "tags_are_inserted_checked_and_reset", "pipelining_stops_before_the_response",
	} {
		keys.run(cCase{name: name, flags: profile + " --link udp"}, cCase{name: name, flags: profile + " --link shm"})
	}
	for _, name := range []string{
		"copy_mask_passes_a_tag_on", "tags_and_invalidation", "keys_nest_but_not_in_a_cycle", "bad_requests_are_refused",
		"lost_memory_is_never_touched read-only", "lost_memory_is_never_touched deregistered", "lost_memory_is_never_touched unmapped",
		"capabilities", "opened_at_run_time",
	} {
		keys.run(cCase{name: name, flags: profile})
	}
	for _, name := range verbs.Names() {
		keys.run(cCase{name: "other_calls_fail", flags: "--profile " + name})
		if caps, _ := verbs.Lookup(name); !caps.Behavior.Mlx5dv {
			keys.run(cCase{name: "not_an_mlx5_device", flags: "--profile " + name})
		}
	}
}
