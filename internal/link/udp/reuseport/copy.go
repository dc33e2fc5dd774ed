package reuseport

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// borrow copies the door and the vault from a member that doesn't answer, such as one at a
// debugger's breakpoint. That takes the right to trace it, which Yama or seccomp may withhold;
// then, as on any failure, the result is errAgain.
func borrow(endpoint Endpoint) (door, vault int, err error) {
	doorInode, vaultInode := findInodes(endpoint)
	if doorInode == 0 || vaultInode == 0 {
		return -1, -1, errAgain
	}
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err != nil || !ownedByUser("/proc/"+process.Name()) {
			continue
		}
		if vault = copySocket(pid, vaultInode); vault < 0 {
			continue
		}
		if door = copySocket(pid, doorInode); door >= 0 {
			return door, vault, nil
		}
		fds.Close(vault)
	}
	return -1, -1, errAgain
}

func ownedByUser(path string) bool {
	var status unix.Stat_t
	return unix.Stat(path, &status) == nil && int(status.Uid) == os.Geteuid()
}

// findInodes returns 0 for a socket that it doesn't find.
func findInodes(endpoint Endpoint) (door, vault uint64) {
	const flagsColumn, inodeColumn, nameColumn, listening = 3, 6, 7, "00010000"
	doorPath, vaultPath := endpoint.name(doorName).Name, endpoint.name(vaultName).Name
	table, _ := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(table)) {
		columns := strings.Fields(line)
		if len(columns) <= nameColumn {
			continue
		}
		inode, _ := strconv.ParseUint(columns[inodeColumn], 10, 64)
		if name := columns[nameColumn]; name == vaultPath {
			vault = inode
		} else if name == doorPath && columns[flagsColumn] == listening {
			door = inode
		}
	}
	return door, vault
}

// copySocket returns a tracked copy of a process's socket, or -1.
func copySocket(pid int, inode uint64) int {
	directory, want := fmt.Sprintf("/proc/%d/fd/", pid), fmt.Sprintf("socket:[%d]", inode)
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		if target, _ := os.Readlink(directory + entry.Name()); target != want {
			continue
		}
		number, _ := strconv.Atoi(entry.Name())
		process, err := fds.Track(unix.PidfdOpen(pid, 0))
		if err != nil {
			return -1
		}
		fd, err := fds.Track(unix.PidfdGetfd(process, number, 0))
		fds.Close(process)
		var status unix.Stat_t
		if err == nil && unix.Fstat(fd, &status) == nil && status.Ino == inode { // the number may have been reused
			return fd
		}
		fds.Close(fd)
	}
	return -1
}
