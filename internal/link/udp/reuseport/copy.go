package reuseport

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// copyFromMember copies the group's descriptors from a member that doesn't answer, such as one at a
// debugger's breakpoint. That takes the right to trace the member, which Yama or seccomp may
// withhold. Any failure gives errAgain.
func (k kind) copyFromMember(endpoint Endpoint) (group, error) {
	joinInode, storeInode := k.findInodes(endpoint)
	if joinInode == 0 || storeInode == 0 {
		return group{}, errAgain
	}
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err != nil || !ownedByUser("/proc/"+process.Name()) {
			continue
		}
		fdStore := copySocket(pid, storeInode)
		if fdStore < 0 {
			continue
		}
		if joinSocket := copySocket(pid, joinInode); joinSocket >= 0 {
			return group{joinSocket, fdStore}, nil
		}
		fds.Close(fdStore)
	}
	return group{}, errAgain
}

func ownedByUser(path string) bool {
	var status unix.Stat_t
	return unix.Stat(path, &status) == nil && int(status.Uid) == os.Geteuid()
}

// findInodes returns 0 for a socket that it doesn't find.
func (k kind) findInodes(endpoint Endpoint) (joinSocket, fdStore uint64) {
	const flagsColumn, inodeColumn, nameColumn, listening = 3, 6, 7, "00010000"
	joinPath, storePath := endpoint.name(k.joinName).Name, endpoint.name(k.storeName).Name
	table, _ := os.ReadFile("/proc/thread-self/net/unix")
	for line := range strings.Lines(string(table)) {
		columns := strings.Fields(line)
		if len(columns) <= nameColumn {
			continue
		}
		inode, _ := strconv.ParseUint(columns[inodeColumn], 10, 64)
		if name := columns[nameColumn]; name == storePath {
			fdStore = inode
		} else if name == joinPath && columns[flagsColumn] == listening {
			joinSocket = inode
		}
	}
	return joinSocket, fdStore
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
		process, err := fds.Open(func() (int, error) { return unix.PidfdOpen(pid, 0) })
		if err != nil {
			return -1
		}
		fd, err := fds.Open(func() (int, error) { return unix.PidfdGetfd(process, number, 0) })
		fds.Close(process)
		var status unix.Stat_t
		if err == nil && unix.Fstat(fd, &status) == nil && status.Ino == inode { // The number may have been reused.
			return fd
		}
		fds.Close(fd)
	}
	return -1
}
