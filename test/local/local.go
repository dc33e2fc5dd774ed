// Package local gives tests what they need of this host: a free port, and files on a real disk.
package local

import (
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/pmem"
)

// UDPPort returns a port that was free a moment ago, so that a test meets no other's devices. It lies below
// Linux's ephemeral ports, since any new socket could take one of those before the test does.
func UDPPort(t testing.TB) uint16 {
	t.Helper()
	const first, ephemeral, tries = 10000, 32768, 100
	for range tries {
		port := first + rand.IntN(ephemeral-first)
		if socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}); err == nil {
			_ = socket.Close()
			return uint16(port)
		}
	}
	t.Fatalf("none of %d UDP ports could be bound at 127.0.0.1", tries)
	return 0
}

// DurableDir is t.TempDir on a file system that can be persistent, which /tmp often isn't.
func DurableDir(t testing.TB) string {
	t.Helper()
	for _, parent := range []string{os.TempDir(), "/var/tmp", "."} {
		if pmem.CheckDurable(parent) != nil {
			continue
		}
		if dir, err := os.MkdirTemp(parent, "softverbs-test"); err == nil {
			t.Cleanup(func() { _ = os.RemoveAll(dir) })
			return dir
		}
	}
	t.Skip("no writable directory is on a disk")
	return ""
}

// MapFile returns a new file of zeros, mapped with MAP_SHARED until the test ends.
func MapFile(t testing.TB, size int) []byte {
	t.Helper()
	return MapPath(t, filepath.Join(DurableDir(t), "region"), size)
}

// MapPath is MapFile at a path.
func MapPath(t testing.TB, path string, size int) []byte {
	t.Helper()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := file.Truncate(int64(size)); err != nil {
		t.Fatal(err)
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory
}
