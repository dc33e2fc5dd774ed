package preload

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// denyCommand, as its first argument, makes the test's binary a sandbox: deny NAME,NAME PROGRAM...
const denyCommand = "deny"

// denial is a system call that fails when some of its arguments have certain values.
type denial struct {
	call      uint32
	arguments map[uint32]uint32
	errno     unix.Errno
}

func option(level, name uint32) denial {
	return denial{unix.SYS_SETSOCKOPT, map[uint32]uint32{1: level, 2: name}, unix.ENOPROTOOPT}
}

func withArgument(call, index, value uint32, errno unix.Errno) denial {
	return denial{call, map[uint32]uint32{index: value}, errno}
}

func absent(call uint32) denial { return denial{call: call, errno: unix.ENOSYS} }

// denials holds what a sandbox or an old kernel may lack. The part of a name before a slash is the
// check of `softverbs doctor` that must notice.
var denials = map[string][]denial{
	"steering/bpf":   {option(unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF)},
	"steering/peek":  {option(unix.SOL_SOCKET, unix.SO_PEEK_OFF)},
	"steering/locks": {withArgument(unix.SYS_FCNTL, 1, unix.F_OFD_SETLK, unix.EINVAL), withArgument(unix.SYS_FCNTL, 1, unix.F_OFD_GETLK, unix.EINVAL)},
	"gso":            {option(unix.SOL_UDP, unix.UDP_SEGMENT)},
	"gro":            {option(unix.SOL_UDP, unix.UDP_GRO)},
	"dont-fragment":  {option(unix.SOL_IP, unix.IP_MTU_DISCOVER)},
	"shared-memory":  {withArgument(unix.SYS_FCNTL, 1, unix.F_ADD_SEALS, unix.EINVAL)},
	"populate":       {withArgument(unix.SYS_MADVISE, 2, unix.MADV_POPULATE_READ, unix.EINVAL), withArgument(unix.SYS_MADVISE, 2, unix.MADV_POPULATE_WRITE, unix.EINVAL)},
	"pidfd":          {absent(unix.SYS_PIDFD_OPEN), absent(unix.SYS_PIDFD_GETFD)},
	"netlink":        {{unix.SYS_SOCKET, map[uint32]uint32{0: unix.AF_NETLINK, 2: unix.NETLINK_USERSOCK}, unix.EPROTONOSUPPORT}},
	"/headers":       {option(unix.SOL_IP, unix.IP_RECVTOS), option(unix.SOL_IP, unix.IP_RECVTTL), option(unix.SOL_IP, unix.IP_MULTICAST_IF)},
	"/newer-calls":   {absent(unix.SYS_CLOSE_RANGE), absent(unix.SYS_EPOLL_PWAIT2), absent(unix.SYS_STATX), absent(unix.SYS_CLONE3)},
}

// filter returns the instructions that fail the call, or else pass on to what follows them.
func (d denial) filter() (program []unix.SockFilter) {
	const callOffset, firstArgumentOffset = 0, 16
	words := map[uint32]uint32{callOffset: d.call}
	for index, value := range d.arguments {
		words[firstArgumentOffset+8*index] = value
	}
	length := 2*len(words) + 1
	for offset, value := range words {
		program = append(program,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: uint8(length - len(program) - 2)})
	}
	return append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(d.errno)})
}

func denyAndExec(names string, command []string) {
	var filter []unix.SockFilter
	for name := range strings.SplitSeq(names, ",") {
		for _, d := range denials[name] {
			filter = append(filter, d.filter()...)
		}
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread() // The filter is the thread's, and so the program's that it becomes.
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		fmt.Println("needs seccomp:", errno)
		os.Exit(skipStatus)
	}
	path, err := exec.LookPath(command[0])
	if err == nil {
		err = unix.Exec(path, command, os.Environ())
	}
	fmt.Println(err)
	os.Exit(1)
}
