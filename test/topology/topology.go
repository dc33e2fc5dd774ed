// Package topology builds small networks out of network namespaces, for tests and benchmarks. It needs the
// right to make them, which root has, and anyone in a user namespace of their own.
package topology

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// Network is a set of hosts. After its first error it does nothing more, so one check at the end will do.
type Network struct {
	Err       error
	processes []*exec.Cmd
}

// Host is a network namespace.
type Host struct {
	network *Network
	pid     string
}

func (n *Network) start(cloneFlags uintptr, args ...string) (pid string) {
	if n.Err != nil {
		return ""
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: cloneFlags, Setpgid: true, Pdeathsig: syscall.SIGKILL}
	n.Err = cmd.Start()
	if n.Err != nil {
		return ""
	}
	n.processes = append(n.processes, cmd)
	return strconv.Itoa(cmd.Process.Pid)
}

// Close ends the hosts, and what Start has started.
func (n *Network) Close() {
	for _, cmd := range n.processes {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	}
}

// NewHost returns a host with only its loopback interface.
func (n *Network) NewHost() *Host {
	h := &Host{n, n.start(syscall.CLONE_NEWNET, "sleep", "infinity")}
	h.Do("ip link set lo up")
	return h
}

// Command returns what runs a program on the host.
func (h *Host) Command(args ...string) []string {
	return append([]string{"nsenter", "--target", h.pid, "--net"}, args...)
}

// Do runs a shell script on the host.
func (h *Host) Do(format string, args ...any) {
	if h.network.Err != nil {
		return
	}
	script := fmt.Sprintf(format, args...)
	command := h.Command("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script)
	if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		h.network.Err = fmt.Errorf("%s: %w: %s", script, err, output)
	}
}

// Start runs a program on the host until the network is closed.
func (h *Host) Start(args ...string) { h.network.start(0, h.Command(args...)...) }

// Cable joins the host to another by a veth pair, which has the same name at both ends.
func (h *Host) Cable(other *Host, name string) {
	h.Do("ip link add %s type veth peer name %[1]s netns %s; ip link set %[1]s up", name, other.pid)
	other.Do("ip link set %s up", name)
}

// SlowCable is Cable with a delay each way, by VDE's wirefilter, for kernels without netem.
func (h *Host) SlowCable(other *Host, name string, milliseconds int) {
	h.Start("dpipe", "vde_plug", "tap://"+name, "=", "wirefilter", "-d", strconv.Itoa(milliseconds), "=", "vde_plug", "tap://far")
	h.Do(`for try in $(seq 200); do ip link show %s && ip link show far && break; sleep 0.05; done
		ip link set %[1]s up; ip link set far netns %s`, name, other.pid)
	other.Do("ip link set far name %s up", name)
}

// Proc returns the contents of a file of the host's /proc/net.
func (h *Host) Proc(name string) string {
	text, _ := os.ReadFile("/proc/" + h.pid + "/net/" + name)
	return string(text)
}

// Listens reports whether a TCP port is in use on the host.
func (h *Host) Listens(port int) bool {
	return strings.Contains(h.Proc("tcp")+h.Proc("tcp6"), fmt.Sprintf(":%04X ", port))
}

// BytesSent returns how much an interface has sent, with its Ethernet headers.
func (h *Host) BytesSent(name string) float64 {
	const column = 8
	_, line, _ := strings.Cut(h.Proc("dev"), " "+name+":")
	sent := 0.0
	if fields := strings.Fields(line); len(fields) > column {
		sent, _ = strconv.ParseFloat(fields[column], 64)
	}
	return sent
}
