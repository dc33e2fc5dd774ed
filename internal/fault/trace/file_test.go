package trace

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/must"
	"github.com/softverbs/softverbs/test/timeline/tracefile"
)

// A killed process's write may stop at any page boundary, and other processes then append.
func FuzzAFileCutAtAnyBlockStaysValid(f *testing.F) {
	f.Add("heal", uint8(9))
	f.Add(strings.Repeat("\"}\n\xff<é", 400), uint8(3))
	f.Fuzz(func(t *testing.T, text string, count uint8) {
		path := filepath.Join(t.TempDir(), "trace")
		var out file
		must.Do(out.open(path))
		defer func() { must.Do(out.close()) }()
		for range count % 16 {
			out.add(&event{name: text, phase: phaseSlice, args: map[string]any{"cause": text}})
		}
		must.Do(out.write())
		if events := must.Get(tracefile.Read(path)); len(text) < 1<<16 && len(events) != 1+int(count%16) {
			t.Fatalf("the file has %d events", len(events))
		}
		for size := must.Get(os.Stat(path)).Size(); size > 0; size -= blockSize {
			must.Do(os.Truncate(path, size))
			out.add(&event{name: "later", phase: phaseSlice})
			must.Do(out.write())
			if events, err := tracefile.Read(path); err != nil || events[len(events)-1].Name != "later" {
				t.Fatalf("cut at %d: %v", size, err)
			}
		}
	})
}

func TestAnotherFileIsNotAppendedTo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	must.Do(os.WriteFile(path, []byte("[1]"), 0o600))
	if err := new(file).open(path); err == nil || !strings.Contains(err.Error(), "name another file") {
		t.Error(err)
	}
}
