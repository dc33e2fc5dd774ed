package config

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestSizesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "010": 10, "512B": 512, "9 bytes": 9, "4k": 4096, "4K": 4096, " 1 MiB ": 1 << 20, "1\u00A0mib": 1 << 20,
		"2G": 2 << 30, "1Gi": 1 << 30, "1.5GiB": 3 << 29, ".5k": 512, "1T": 1 << 40, "4kB": 4000, "1.1 MB": 1100000, "2GB": 2e9,
		"9223372036854775807": 1<<63 - 1,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestBadSizesSayWhy(t *testing.T) {
	for text, want := range map[string]string{
		"": "isn't a size", "k": "isn't a size", "4x": "isn't a size", "1,5G": "isn't a size", "1e3": "isn't a size", "1 2": "isn't a size",
		"-1k": "negative", "1.5": "whole number", "0.1k": "whole number", "8EiB": "too large", "9223372036854775808": "too large",
	} {
		if _, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestFormatSizeIsExact(t *testing.T) {
	for size, want := range map[int64]string{0: "0 B", 828: "828 B", 4096: "4 KiB", 4104: "4104 B", 3 << 29: "1.5 GiB", 1025 << 20: "1025 MiB"} {
		if got := FormatSize(size); got != want {
			t.Errorf("%d: got %q, want %q", size, got, want)
		}
	}
}

func TestSizeIsAFlag(t *testing.T) {
	var size Size
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Var(&size, "size", "")
	if err := flags.Parse([]string{"--size", "1 MiB"}); err != nil || size != 1<<20 || strings.Contains(flags.FlagUsages(), "default") {
		t.Fatal(size, err, flags.FlagUsages())
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"4k", "1.5 GiB", "-0", "7.75e", "12kB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			if again, err := ParseSize(FormatSize(size)); size < 0 || again != size || err != nil {
				t.Fatalf("%q is %d, which reads back as %d, %v", text, size, again, err)
			}
		}
	})
}
