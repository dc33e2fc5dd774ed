package local

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const insideVariable = "SOFTVERBS_TEST_NAMESPACE"

// InNamespace reruns the test in a network namespace of its own, set up by ip commands, and
// reports whether the caller is that run.
func InNamespace(t *testing.T, setup ...string) bool {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		for _, command := range setup {
			IP(t, command)
		}
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), insideVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	switch output, err := cmd.CombinedOutput(); {
	case cmd.Process == nil:
		t.Skip("no user namespaces:", err)
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	case strings.Contains(string(output), "--- SKIP"):
		t.Skipf("%s", output)
	}
	return false
}

// IP runs the ip command, and skips the test if that fails.
func IP(t *testing.T, command string) {
	t.Helper()
	if output, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
		t.Skipf("ip %s: %v: %s", command, err, output)
	}
}
