// Package lab gives tests a real Linux peer. SOFTVERBS_LAB names a command, such as linux-peer in
// this directory, that runs its arguments in the peer ("guest") or on this side of the wire
// ("host"). Without it the tests skip.
package lab

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// The two ends of the wire.
var (
	HostAddr   = netip.MustParseAddr("192.0.2.1")
	GuestAddr  = netip.MustParseAddr("192.0.2.2")
	HostAddr6  = netip.MustParseAddr("2001:db8::1")
	GuestAddr6 = netip.MustParseAddr("2001:db8::2")
)

const (
	commandVariable = "SOFTVERBS_LAB"
	insideVariable  = "SOFTVERBS_LAB_INSIDE"
	defaultMTU      = 9000
)

// Main is a TestMain for tests that open devices themselves: it runs them on our side of the wire.
func Main(m *testing.M) {
	if command := os.Getenv(commandVariable); command != "" && os.Getenv(insideVariable) == "" {
		err := syscall.Exec(command, append([]string{command, "host"}, os.Args...), append(os.Environ(), insideVariable+"=1"))
		fmt.Fprintf(os.Stderr, "run %s: %v\n", command, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// Lab is the peer, for one test at a time.
type Lab struct {
	t       testing.TB
	command string
	// Share is a directory that both sides see at the same path.
	Share string
}

// Use skips the test if there is no lab, and otherwise holds the lab until the test ends.
func Use(t testing.TB) *Lab {
	t.Helper()
	l := &Lab{t: t, command: os.Getenv(commandVariable)}
	if l.command == "" {
		t.Skip("no Linux peer: " + commandVariable + " is not set")
	}
	home := cmp.Or(os.Getenv("LAB"), "/tmp/linux-peer")
	l.Share = filepath.Join(home, "share")
	lock, err := os.OpenFile(filepath.Join(home, "lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err == nil {
		t.Cleanup(func() { _ = lock.Close() })
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		t.Fatalf("take the lab: %v", err)
	}
	return l
}

// GuestCommand prepares a command in the peer.
func (l *Lab) GuestCommand(args ...string) *exec.Cmd {
	return exec.Command(l.command, append([]string{"guest"}, args...)...)
}

// HostCommand prepares a command on our side of the wire.
func (l *Lab) HostCommand(args ...string) *exec.Cmd {
	return exec.Command(l.command, append([]string{"host"}, args...)...)
}

// Guest runs a shell script in the peer, and returns its output. The test fails if it does.
func (l *Lab) Guest(script string) string {
	l.t.Helper()
	return l.run(l.GuestCommand("sh", "-ec", script))
}

// Host is Guest for our side of the wire.
func (l *Lab) Host(script string) string {
	l.t.Helper()
	return l.run(l.HostCommand("sh", "-ec", script))
}

func (l *Lab) run(cmd *exec.Cmd) string {
	l.t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", strings.Join(cmd.Args[1:], " "), err, output)
	}
	return string(output)
}

// Start runs a command in the background. The result waits for it, and returns its output.
func (l *Lab) Start(cmd *exec.Cmd) (wait func() (string, error)) {
	l.t.Helper()
	var output bytes.Buffer
	cmd.Stdout = &output
	cmd.Stderr = &output
	if err := cmd.Start(); err != nil {
		l.t.Fatal(err)
	}
	return func() (string, error) {
		err := cmd.Wait()
		return output.String(), err
	}
}

// SetMTU sets both interfaces' MTU, until the test ends.
func (l *Lab) SetMTU(mtu int) {
	l.t.Helper()
	set := func(mtu int) {
		l.Host("ip link set tap0 mtu " + strconv.Itoa(mtu))
		l.Guest("ip link set eth0 mtu " + strconv.Itoa(mtu))
	}
	if mtu != defaultMTU {
		l.t.Cleanup(func() { set(defaultMTU) })
		set(mtu)
	}
}

// EnableIPv6 gives both sides their IPv6 address.
func (l *Lab) EnableIPv6() {
	l.t.Helper()
	l.Host(fmt.Sprintf("ip addr replace %v/64 dev tap0 nodad", HostAddr6))
	l.Guest(fmt.Sprintf("ip addr replace %v/64 dev eth0 nodad", GuestAddr6))
}

// Drop loses a share of the RoCEv2 packets in each direction, until the test ends. It spares FLUSH,
// ATOMIC WRITE and their empty responses, which rxe resends wrongly. The result counts the losses.
func (l *Lab) Drop(percent int) (dropped func() int) {
	l.t.Helper()
	const rules = `nft -f - <<END
table inet loss {
	counter lost {}
	chain lose {
		@th,64,8 { 0x1c, 0x1d } accept
		@th,64,8 0x10 udp length 28 accept
		numgen random mod 100 < %d counter name lost drop
	}
	chain in { type filter hook input priority 0; iifname tap0 udp dport 4791 jump lose; }
	chain out { type filter hook output priority 0; oifname tap0 udp dport 4791 jump lose; }
}
END`
	l.Host(fmt.Sprintf(rules, percent))
	l.t.Cleanup(func() { l.Host("nft delete table inet loss") })
	return func() int {
		_, after, _ := strings.Cut(l.Host("nft list counter inet loss lost"), "packets ")
		count, _ := strconv.Atoi(strings.Fields(after)[0])
		return count
	}
}

// NewVerbs returns where an rdma-core that has FLUSH is installed.
func NewVerbs() string { return cmp.Or(os.Getenv("SOFTVERBS_RDMA_CORE"), "/opt/rdma65") }

// BuildForGuest compiles a C program against NewVerbs, and returns the command that runs it in the
// peer.
func (l *Lab) BuildForGuest(source string) []string {
	l.t.Helper()
	libraries := filepath.Join(l.Share, "verbs")
	program := filepath.Join(l.Share, strings.TrimSuffix(filepath.Base(source), ".c"))
	const script = `[ -d "$2" ] || { mkdir "$2"; cp -P "$1"/lib/libibverbs.* "$1"/lib/librdmacm.* "$1"/lib/libnl*.so* "$2"; cp "$1"/lib/libibverbs/librxe* "$2"; }
		[ "$4" -nt "$3" ] || cc -Wall -Werror -O1 -I"$1/include" -o "$4" "$3" -L"$2" -Wl,-rpath-link,"$2" -libverbs -lrdmacm`
	l.run(exec.Command("sh", "-ec", script, "sh", NewVerbs(), libraries, source, program))
	return []string{"env", "LD_LIBRARY_PATH=" + libraries, "RDMAV_DRIVERS=rxe", program}
}

// EnablePersistentMemory makes /dev/dax0.0 in the peer, the only memory that rxe calls persistent.
func (l *Lab) EnablePersistentMemory() {
	l.t.Helper()
	l.Guest("[ -e /dev/dax0.0 ] || ndctl create-namespace -f -e namespace0.0 -m devdax")
}
