package config

import (
	_ "embed"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/internal/verbs"
)

// Users keep such files, so this one must never change.
//
//go:embed testdata/version1.toml
var sampleProfile string

func TestProfileFileOverridesItsBase(t *testing.T) {
	want, _ := verbs.Lookup("cx7")
	want.Profile = "small.toml"
	want.FlushGlobal = true
	want.MaxQPs = 100
	want.MaxMessage = 1 << 20
	want.Multicast = false
	want.MaxMulticastGroups = 0
	want.MaxMulticastQPs = 0
	want.DMAAccess = verbs.LocalWrite | verbs.RemoteRead
	for _, text := range []string{sampleProfile, "\uFEFF" + strings.ReplaceAll(sampleProfile, "\n", "\r\n")} {
		path := filepath.Join(t.TempDir(), "small.toml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := LoadProfile(path); got != want || err != nil {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestProfileByName(t *testing.T) {
	for name, want := range map[string]string{"": "default", "mana": "mana"} {
		if got, err := LoadProfile(name); got.Profile != want || err != nil {
			t.Errorf("%q: got %s, %v", name, got.Profile, err)
		}
	}
	for name, want := range map[string]string{"cx8": "cx6, cx7", "absent.toml": "absent.toml: no such file", "/dev/zero": "too large", ".": "is a directory"} {
		if _, err := LoadProfile(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", name, err, want)
		}
	}
}

func TestBadProfileIsRefusedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"uc = true\r\n\r\nflsh = true\r\nzz = 1": `p.toml:3: unknown key "flsh"`,
		"max-qps = 1":                            `p.toml:1: unknown key "max-qps": did you mean max_qps?`,
		"\n[limits]\nmax_qps = 1":                `p.toml:2: unknown key "limits"`,
		"\nbase = \"cx8\"":                       `p.toml:2: base: unknown profile "cx8"`,
		"\nuc = \"yes\"":                         `p.toml:2: uc: expected true or false`,
		"# nothing":                              `p.toml:1: the profile sets nothing`,
		"\nuc =\u00A0true":                       `p.toml:2: a no-break space`,
		"max_qps = 1.5":                          `p.toml:1: max_qps: expected a whole number`,
		"max_message = \"big\"":                  `p.toml:1: max_message: "big" isn't a size`,
		"user_access = [\"Fast\"]":               `p.toml:1: user_access: unknown access flag "Fast"`,
		"uc = true\nud = false":                  `p.toml:2: multicast needs ud`,
		"base = \"mana\"\n\nsrq = true":          `p.toml:3: srq needs max_srqs above 0`,
		"base = \"mana\"\nflush_global = true":   `p.toml:2: flush_global needs FlushGlobal in user_access`,
		"\nmax_sges = 33":                        `p.toml:2: max_sges is 33; it must be from 1 to 32`,
		"uc = true\nuc = false":                  `p.toml:2: `,
		"uc = true\nbase = cx7":                  `p.toml:2: `,
		"\xFF\xFEu\x00c\x00":                     `p.toml:1: not UTF-8`,
	} {
		if _, err := parseProfile("p.toml", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestDocsNameEveryProfileAndKey(t *testing.T) {
	page, err := os.ReadFile("../../../docs/profiles.md")
	if err != nil {
		t.Fatal(err)
	}
	names := verbs.Names()
	for _, field := range verbs.Fields() {
		names = append(names, field.Key)
	}
	for _, name := range names {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("docs/profiles.md lacks %s", name)
		}
	}
	_, example, _ := strings.Cut(string(page), "```toml\n")
	example, _, _ = strings.Cut(example, "```")
	if got, err := parseProfile("example", []byte(example)); err != nil || !got.FlushGlobal || got.FlushPersistent {
		t.Errorf("the example gives %+v, %v", got, err)
	}
}

func FuzzProfile(f *testing.F) {
	for _, seed := range []string{sampleProfile, "[[a.b]]\n\"\".c = {d = 1}\n[[a.b]]", "srq = false"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		profile, err := parseProfile("p", text)
		if err == nil && profile.Validate() != nil {
			t.Fatalf("accepted, though %v", profile.Validate())
		}
		if err != nil && (!strings.HasPrefix(err.Error(), "p:") || strings.HasPrefix(err.Error(), "p: ")) {
			t.Fatalf("no line in %q", err)
		}
	})
}
