package preload

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/must"
)

// transcript runs the random script, and returns what it saw and how many packets the fast path sent.
func (p program) transcript(t *testing.T, seed uint32, flags string) (lines []string, fastPackets uint64) {
	t.Helper()
	directory := t.TempDir()
	status, output := shell(t, fmt.Sprintf("SOFTVERBS_COUNTERS=%s exec softverbs run %s -- '%s' transcript %d", directory, flags, p.path, seed))
	if status != 0 {
		t.Fatalf("seed %d with flags %q: status %d\n%s", seed, flags, status, output[max(len(output)-500, 0):])
	}
	var report struct{ Counters map[string]uint64 }
	file := must.Get(filepath.Glob(filepath.Join(directory, "*.json")))[0]
	if err := json.Unmarshal(must.Get(os.ReadFile(file)), &report); err != nil {
		t.Fatal(err)
	}
	return strings.Split(output, "\n"), report.Counters["fast_path_packets_sent"]
}

func compareWithTheEngine(t *testing.T, seed uint32) {
	p := compile(t, "fastpath.c")
	fast, fastPackets := p.transcript(t, seed, "")
	slow, slowPackets := p.transcript(t, seed, "--no-fast-path")
	if fastPackets == 0 || slowPackets != 0 {
		t.Errorf("the fast path sent %d packets when it was on, and %d when it was off", fastPackets, slowPackets)
	}
	for i := range min(len(fast), len(slow)) {
		if fast[i] != slow[i] {
			t.Fatalf("seed %d, line %d:\nfast path: %s\nengine:    %s", seed, i+1, fast[i], slow[i])
		}
	}
}

func FuzzTheFastPathGivesWhatTheEngineDoes(f *testing.F) {
	for seed := range uint32(5) {
		f.Add(seed)
	}
	f.Fuzz(compareWithTheEngine)
}

func TestTheFastPathLeavesNoRequestWaiting(t *testing.T) {
	compile(t, "fastpath.c").run(
		cCase{name: "held_ack_outlives_its_holder killed"},
		cCase{name: "held_ack_outlives_its_holder stopped"},
		cCase{name: "a_dead_peer_still_times_out"},
	)
}
