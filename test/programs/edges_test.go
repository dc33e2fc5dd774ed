package programs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/lab"
	"github.com/softverbs/softverbs/test/must"
)

// edgesOnLinux is what edges.c prints on Soft-RoCE, so that the profile is tested without the lab too.
const edgesOnLinux = "testdata/edges-linux.txt"

// rxeDifferences gives the profile's result wherever it is not Linux's. docs/profiles.md lists the same.
var rxeDifferences = map[string]string{
	"window 1 overrun":                     "ok [3 success, opcode 5] ok [1 remote access error] [none] ERR ERR untouched",
	"window 2 overrun":                     "ok [3 success, opcode 5] ok [1 remote access error] [none] ERR ERR untouched",
	"window 1 keeps its region":            "ok [3 success, opcode 5] EBUSY",
	"window 2 keeps its region":            "ok [3 success, opcode 5] EBUSY",
	"receive in ERR":                       "ok [2 Work Request Flushed Error]",
	"SQD holds a request until RTS":        "[none] ok [1 success, opcode 1]",
	"RC SEND that invalidates no key":      "ok [1 remote access error] [2 local access error] ERR ERR written",
	"RC atomic of 16 bytes":                "ok [1 success, opcode 4, 8 bytes] [none] RTS RTS written",
	"RC READ with an initiator depth of 0": "ok [1 success, opcode 2, 8 bytes] [none] RTS RTS untouched",
	"UC READ":                              "EINVAL [none] [none] RTS RTS untouched",
	"UD SEND with the QP's own Q_Key":      "ok [1 success, opcode 0] [2 success, opcode 128, 48 bytes, flags 0x1] RTS RTS written",
	"modify with MTU code 0":               "EINVAL INIT",
	"modify with an empty GID index":       "EINVAL INIT",
	"query an empty GID":                   "EINVAL",
	"QP with no sizes":                     "ok 0 0 1 1 16",
}

func parseEdges(output string) map[string]string {
	results := map[string]string{}
	for line := range strings.Lines(output) {
		name, result, _ := strings.Cut(line, ":")
		results[name] = strings.TrimSpace(result)
	}
	return results
}

// compareEdges checks what run prints against the record. Some cases wait only briefly for what may
// never come, so a case that differs runs again before it counts.
func compareEdges(t *testing.T, differences map[string]string, run func(prefix string) string) {
	t.Helper()
	const tries = 3
	recorded, got := parseEdges(string(must.Get(os.ReadFile(edgesOnLinux)))), parseEdges(run(""))
	if len(got) != len(recorded) {
		t.Fatalf("%d cases ran, but %s has %d", len(got), edgesOnLinux, len(recorded))
	}
	for name, result := range differences {
		if linux, exists := recorded[name]; !exists || linux == result {
			t.Errorf("%q is no difference", name)
		}
		recorded[name] = result
	}
	for name, want := range recorded {
		for try := 1; try < tries && got[name] != want; try++ {
			got[name] = parseEdges(run(name))[name]
		}
		if got[name] != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got[name], want)
		}
	}
}

func TestTheRxeProfileMeetsEdgeCasesAsLinuxDoes(t *testing.T) {
	h := newHost(t)
	h.compile("test/programs/testdata/edges.c", "-libverbs")
	compareEdges(t, rxeDifferences, func(prefix string) string {
		return h.start(`--profile rxe --link udp ./edges "` + prefix + `"`).exits(0).text()
	})
}

func TestSoftRoCEMeetsEdgeCasesAsRecorded(t *testing.T) {
	h, peer := newScratch(t), lab.Use(t)
	h.compile("test/programs/testdata/edges.c", "-libverbs")
	program := filepath.Join(peer.Share, "edges")
	h.administer("cp edges '" + program + "'")
	compareEdges(t, nil, func(prefix string) string { return peer.Guest(program + ` "` + prefix + `"`) })
}
