package nvmftool

import (
	_ "embed"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/test/must"
)

// Users keep such files, so this one must never change.
//
//go:embed testdata/version1.toml
var sample string

func load(directory, text string) (nvmf.TargetOptions, error) {
	path := filepath.Join(directory, "target.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return nvmf.TargetOptions{}, err
	}
	c, err := LoadConfig(path)
	if err != nil {
		return nvmf.TargetOptions{}, err
	}
	return c.Options()
}

func TestAFileDescribesATarget(t *testing.T) {
	directory := t.TempDir()
	want := nvmf.TargetOptions{DriveTimeout: time.Minute, Subsystems: []nvmf.Subsystem{{
		NQN: "nqn.2026-01.com.example:db", AllowHosts: []string{"nqn.2026-01.com.example:app"},
		Namespaces: []nvmf.Image{
			{Path: filepath.Join(directory, "db.img"), Size: 1 << 30, Format: nvmf.Format{BlockSize: 4096, MetadataSize: 8, Protection: 1}},
			{Path: "/srv/base.img", ID: 7, ReadOnly: true},
		},
	}}}
	for _, text := range []string{sample, "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n")} {
		if got, err := load(directory, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestAMistakeIsReportedWithItsLine(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{`"1m"`, `"soon"`, `:1: the drive timeout "soon"`},
		{`nqn = "nqn.`, `nqn = "`, `:4: "2026-01.com.example:db" isn't an NQN`},
		{`["nqn.2026-01.com.example:app"]`, `[]`, `:5: allow_hosts is empty`},
		{`:app"`, `:app "`, `:5: the NQN`},
		{`block_size = 4096`, `block_size = 4104`, `:10: block size 4104`},
		{`metadata_size = 8`, `metadata_size = 4`, `:11: protection information needs 8`},
		{`protection = 1`, `protection = 257`, `:12: protection type 257`},
		{`protection = 1`, `id = 7`, `:16: two namespaces have ID 7`},
		{`path = "/srv/base.img"`, ``, `:14: the namespace needs a path`},
		{`id = 7`, `id = 4294967297`, `:16: namespace ID`},
		{`:app"`, `:app,nqn.2026-01.com.example:web"`, `:5: "nqn.2026-01.com.example:app,nqn.2026-01.com.example:web" is several NQNs`},
		{`/srv/base.img`, `./db.img`, `:15: two namespaces have the path`},
		{`id = 7`, `record_path = "db.img.nvme-ns"`, `:16: the record`},
		{`read_only`, `readonly`, `:17: unknown key`},
		{sample, ``, `nothing to serve`},
		{sample, `[[subsystem]]`, `:1: the subsystem has no`},
	} {
		if _, err := load(t.TempDir(), strings.Replace(sample, c.from, c.to, 1)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s: got %v, want %s", c.to, err, c.want)
		}
	}
}

func TestReadOnlyNamespacesMayShareAFile(t *testing.T) {
	const namespace = "[[subsystem.namespace]]\npath = '/srv/base.img'\nread_only = true\n"
	want := []nvmf.Image{{Path: "/srv/base.img", ReadOnly: true}, {Path: "/srv/base.img", ReadOnly: true}}
	if got := must.Get(load(t.TempDir(), "[[subsystem]]\n"+namespace+namespace)); !reflect.DeepEqual(got.Subsystems[0].Namespaces, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTheListenAddressHasDefaults(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", "127.0.0.1:4420"}, {"", "127.0.0.2", "127.0.0.2:4420"}, {"::1", "", "[::1]:4420"}, {"[::1]", "", "[::1]:4420"}, {"127.0.0.3:9", "", "127.0.0.3:9"},
	} {
		if got, err := (&Config{Listen: c[0]}).ListenAddr(t.Context(), settings.Device{Addr: c[1]}); err != nil || got.String() != c[2] {
			t.Errorf("%q: got %v, %v", c, got, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(sample)
	f.Add(`subsystem = [{namespace = [{path = "~/a", size = 1}]}]`)
	directory := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		options, err := load(directory, text)
		if err != nil && !strings.Contains(err.Error(), "target.toml") {
			t.Errorf("the error doesn't name the file: %v", err)
		}
		if err == nil && (len(options.Subsystems) == 0 || len(options.Subsystems[0].Namespaces) == 0) {
			t.Errorf("accepted %+v", options)
		}
	})
}
