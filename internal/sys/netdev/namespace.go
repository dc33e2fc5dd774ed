package netdev

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// Namespace returns a number that no other network namespace has while this one lasts.
func Namespace() string {
	var status unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &status) // Without /proc, all are taken for one.
	return strconv.FormatUint(status.Ino, 10)
}
