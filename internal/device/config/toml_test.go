package config

import (
	"strings"
	"testing"
)

type settings struct {
	Listen string `toml:"listen"`
	Groups []struct {
		Count int `toml:"count"`
		Files []struct {
			Size Size `toml:"size"`
		} `toml:"file"`
	} `toml:"group"`
}

func TestSourceFindsKeysInArraysOfTables(t *testing.T) {
	var got settings
	source, err := Decode("f", []byte(`listen = "x"
[[group]]
[[group.file]]
size = 1_024
[[group]]
count = 2
[[group.file]]
[[group.file]]
size = "4k"
`), &got)
	if err != nil || got.Groups[0].Files[0].Size != 1024 || got.Groups[1].Files[1].Size != 4096 {
		t.Fatal(got, err)
	}
	for key, want := range map[string]string{
		"listen": "f:1: bad", "group.0.file.0.size": "f:4: bad", "group.1.count": "f:6: bad",
		"group.1.file.0.size": "f:7: bad", "group.1.file.1.size": "f:9: bad", "absent": "f: bad",
	} {
		if got := source.Errorf(key, "bad").Error(); got != want {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}

func TestDecodeErrorsGiveTheLineInPlainWords(t *testing.T) {
	for text, want := range map[string]string{
		"[[group]]\ncuont = 1":                       `f:2: unknown key "group.cuont": did you mean count?`,
		"[[group]]\ncount = 1\nCount = 2":            `f:3: unknown key "Count": did you mean count?`,
		"\nlisten = 4420":                            `f:2: listen: expected a string in quotes`,
		"[[group]]\ncount = \"1\"":                   `f:2: group.count: expected a whole number`,
		"[[group]]\n[[group.file]]\nsize = \"lots\"": `f:3: group.file.size: "lots" isn't a size`,
		"[[group]]\n[[group.file]]\nsize = -1":       `f:3: group.file.size: negative`,
	} {
		if _, err := Decode("f", []byte(text), new(settings)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
