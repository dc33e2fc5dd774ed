package fabric

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/test/must"
)

func TestADirectoryOfOtherFilesIsLeftAlone(t *testing.T) {
	for _, name := range []string{logName, generationName} {
		path := filepath.Join(t.TempDir(), name)
		must.Do(os.WriteFile(path, []byte("my own notes\n"), 0o600))
		if _, err := Open(filepath.Dir(path)); err == nil || string(must.Get(os.ReadFile(path))) != "my own notes\n" {
			t.Errorf("with a file named %s, opening gave %v", name, err)
		}
	}
}

// Whatever a full disk or a user has left in the log, the next command must hold.
func FuzzLog(f *testing.F) {
	f.Add("partition 127.0.0.2 127.0.0.3\npower-cut 127.0.0.2")
	f.Add("heal\n\x00\xff\nport-down 127.0.0.")
	f.Fuzz(func(t *testing.T, text string) {
		directory := t.TempDir()
		must.Do(os.WriteFile(filepath.Join(directory, logName), []byte(text), 0o600))
		fabric, err := Open(directory)
		if err != nil {
			return
		}
		defer fabric.Close()
		before, _ := fabric.Rules()
		down := netip.MustParseAddr("192.0.2.77")
		must.Get(fabric.Do(netem.Command{Action: netem.PortDown, Groups: []netem.Group{{down}}}))
		if after, _ := fabric.Rules(); !after.IsDown(down) || len(after.CutSince(before)) > 0 {
			t.Fatalf("after %q the rules are %v", text, after.InForce())
		}
	})
}
