package settings

import (
	"slices"
	"testing"
)

func TestOnlyNearMissesOfVariablesArePointedOut(t *testing.T) {
	for typed, meant := range map[string]string{
		"SOFTVERBS_PROFLE": "PROFILE", "SOFTVERBS_ADDRESS": "ADDR", "SOFTVERBS_PORT": "UDP_PORT", "SOFTVERBS_UDPPORT": "UDP_PORT",
		"SOFTVERBS_FAULT": "FAULTS", "softverbs_link": "LINK", "SOFTVERBS_COUNTER": "COUNTERS",
		"SOFTVERBS_LINK": "", "SOFTVERBS_SEED": "", "SOFTVERBS_KEEPER": "", "SOFTVERBS_LAB": "", "SOFTVERBS_LINTERS": "",
		"SOFTVERBS_TEST_SEED": "", "SOFTVERBS_VERSION": "", "PROFLE": "",
	} {
		var want []string
		if meant != "" {
			want = []string{typed + " does nothing: did you mean SOFTVERBS_" + meant + "?"}
		}
		if got := mistyped([]string{typed + "=1"}); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
