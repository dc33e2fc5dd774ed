package nvmf

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/must"
)

// logToFile returns a function that reads what the target has logged.
func (r *rig) logToFile() (logged func() string) {
	file := must.Get(os.Create(filepath.Join(r.directory, "log")))
	r.t.Cleanup(func() { must.Do(file.Close()) })
	r.options.Logger = slog.New(slog.NewTextHandler(file, nil))
	return func() string { return string(must.Get(os.ReadFile(file.Name()))) }
}

func TestNoCommandSucceedsOnATruncatedImage(t *testing.T) {
	const size, offset = 4 << 20, 2 << 20
	for name, change := range map[string]func(path string) error{
		"cut":         func(path string) error { return os.Truncate(path, 1<<20+5) },
		"regrown":     func(path string) error { return errors.Join(os.Truncate(path, 0), os.Truncate(path, size)) },
		"copied over": func(path string) error { return os.WriteFile(path, noise(2, size), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, r *rig) {
				logged := r.logToFile()
				image := r.image("disk")
				_, n := r.serve(image).connect(HostOptions{})
				block := noise(1, 512)
				must.Get(n.WriteAt(block, offset))
				must.Do(n.Sync())
				must.Do(change(image.Path))
				length := must.Get(os.Stat(image.Path)).Size()

				_, err := n.ReadAt(block, offset)
				must.FailWith(t, "a read", err, ReadError)
				_, err = n.WriteAt(block, size-512)
				must.FailWith(t, "a write", err, WriteFault)
				must.FailWith(t, "a flush", n.Sync(), WriteFault)
				if r.mode != offloadOnly {
					must.FailWith(t, "zeroing", n.Run(r.context(), []IO{{Op: WriteZeroes, Blocks: 1}}, nil), WriteFault)
				}
				if now := must.Get(os.Stat(image.Path)).Size(); now != length {
					t.Errorf("the target grew the file from %d to %d bytes", length, now)
				}
				if strings.Count(logged(), `has failed" cause="`+image.Path+" was truncated") != 1 {
					t.Errorf("the log should name the cause once:\n%s", logged())
				}
			})
		})
	}
}

func TestNothingIsCalledDurableOnAReplacedImage(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		logged := r.logToFile()
		image := r.image("disk")
		_, n := r.serve(image).connect(HostOptions{})
		must.Do(os.WriteFile(image.Path+".new", nil, 0o600))
		must.Do(os.Rename(image.Path+".new", image.Path))
		write := IO{Op: Write, Flags: FUA, Blocks: 1, Data: noise(1, 512)}
		must.FailWith(t, "a write with FUA", n.Run(r.context(), []IO{write}, nil), WriteFault)
		must.FailWith(t, "a flush", n.Sync(), WriteFault)
		if !strings.Contains(logged(), "deleted or replaced") {
			t.Errorf("the log names no cause:\n%s", logged())
		}
	})
}
