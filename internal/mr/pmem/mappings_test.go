package pmem

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const sharedLine = "7f10-7f20 rw-s 00001000 fe:01 42                         /var/my logs/a file"

func TestAMappingsPathMayHaveSpaces(t *testing.T) {
	want := mapping{0x7f10, 0x7f20, 0x1000, true, true, fileID{device: unix.Mkdev(0xfe, 1), inode: 42}, "/var/my logs/a file"}
	if got, err := parseMapping(sharedLine); err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func FuzzParseMapping(f *testing.F) {
	f.Add(sharedLine)
	f.Add("1000-2000 ---p 00000000 00:00 0   [heap]")
	f.Fuzz(func(t *testing.T, line string) {
		if m, err := parseMapping(line); err == nil && !strings.HasSuffix(line, m.path) {
			t.Fatalf("%q gave the path %q", line, m.path)
		}
	})
}
