package api

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add what is new to the API listings")

// Hold compares what exists with a listing. Nothing may leave a listing, and what is new must be
// added to it on purpose.
func Hold(t *testing.T, path string, found []string) {
	t.Helper()
	found = slices.Compact(slices.Sorted(slices.Values(found)))
	text, err := os.ReadFile(path)
	if err != nil && !*update {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, entry := range listed {
		if _, there := slices.BinarySearch(found, entry); !there {
			t.Errorf("%s has gone or changed, which breaks the programs that use it", entry)
		}
	}
	if *update && !t.Failed() {
		if err := os.WriteFile(path, []byte(strings.Join(found, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, entry := range found {
		if !slices.Contains(listed, entry) {
			t.Errorf("%s is new: if it is to be kept for good, list it with `make api`", entry)
		}
	}
}
