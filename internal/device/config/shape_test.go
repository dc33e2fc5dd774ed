package config

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestCostlyShapesAreRefusedInLittleMemory(t *testing.T) {
	repeat := strings.Repeat
	for name, c := range map[string]struct{ text, asMap, asStruct string }{
		"a dotted key":            {"listen" + repeat(".a", 100_000) + "=1", "f:1: a key lies more", "f:1: a key lies more"},
		"a dotted table":          {"\n[listen" + repeat(".a", 100_000) + "]", "f:2: a key lies more", "f:2: a key lies more"},
		"a dotted inline key":     {"listen={a" + repeat(".a", 100_000) + "=1}", "f:1: a key lies more", "f:1: a key lies more"},
		"a long table name":       {"[" + repeat("a", 500_000) + "]\n" + numbered("k%d=1\n", 500), "over 128 bytes", "over 128 bytes"},
		"many keys":               {numbered("k%d=1\n", 60_000), "f:513: the file has over 512", `f:1: unknown key "k0"`},
		"many tables":             {numbered("[k%d]\n", 60_000), "over 512", `f:1: unknown key "k0"`},
		"many inline keys":        {"listen={" + numbered("k%d=1,", 60_000) + "z=1}", "over 512", "over 512"},
		"a repeated unknown key":  {repeat("[[group]]\nx=1\n", 60_000) + "=", "f:120001:", `f:2: unknown key "group.x"`},
		"unknown keys on a line":  {"group=[" + repeat("{x=1},", 60_000) + "]\n=", "f:2:", `f:1: unknown key "group.x"`},
		"nested lists":            {"listen=" + repeat("[", 5000) + repeat("]", 5000), "more than 16", "more than 16"},
		"nested tables":           {"listen=" + repeat("{a=", 5000) + "1" + repeat("}", 5000), "more than 16", "more than 16"},
		"lists that never close":  {"listen=" + repeat("[", 1_000_000), "nested more than", "nested more than"},
		"a long size":             {"[[group]]\n[[group.file]]\nsize='" + repeat("9", 1_000_000) + "'", "f:3: group.file.size: the value has over", "over 4096"},
		"a long list":             {"listen=[" + repeat("1,", 500_000) + "]\n=", "f:2:", "expected a string"},
		"more than a file's size": {repeat("\n", maxFileSize+1), "too large", "too large"},
	} {
		for want, target := range map[*string]any{&c.asMap: new(map[string]any), &c.asStruct: new(settings)} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Decode("f", []byte(c.text), target)
			runtime.ReadMemStats(&after)
			if err == nil || !strings.Contains(err.Error(), *want) || len(err.Error()) > 200 {
				t.Errorf("%s into %T: got %.300v, want %q", name, target, err, *want)
			}
			// This counts garbage too. A cost that grew with the square of the size would be gigabytes.
			if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 250 {
				t.Errorf("%s into %T: allocated %d MiB", name, target, allocated)
			}
		}
	}
}

func TestALargeRealFileIsRead(t *testing.T) {
	var got settings
	text := strings.Repeat("[[group]]\ncount = 1\n"+strings.Repeat("[[group.file]]\nsize = \"1 GiB\" # a comment\n", 1024), 16)
	if _, err := Decode("f", []byte(text), &got); err != nil || len(got.Groups) != 16 || len(got.Groups[15].Files) != 1024 {
		t.Errorf("got %d groups: %v", len(got.Groups), err)
	}
}
