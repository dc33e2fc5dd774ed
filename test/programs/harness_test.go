// Package programs runs real libibverbs and librdmacm programs under `softverbs run`. Its tests
// skip unless SOFTVERBS_TEST_PROGRAMS is set, as `make test-programs` does.
//
// Each test has a network namespace of its own, and runs its programs as an ordinary user.
package programs

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// ownAddr is on an interface other than loopback, for the programs that ignore that one.
const ownAddr = "192.0.2.1"

var (
	repository, _ = filepath.Abs("../..")
	newRDMACore   = cmp.Or(os.Getenv("SOFTVERBS_RDMA_CORE"), "/opt/rdma65")
	asNobody      = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	launcher      = flag.String("launcher", "run", "start the programs with this command: run or check")
	// installed holds the command and its libraries, where any user can read them.
	installed   string
	testTimeout time.Duration
)

func TestMain(m *testing.M) {
	flag.DurationVar(&testTimeout, "command-timeout", 150*time.Second, "how long one command may run")
	if os.Getenv("SOFTVERBS_TEST_PROGRAMS") != "" {
		if err := install(); err != nil {
			fmt.Fprintln(os.Stderr, "run these tests with 'make test-programs':", err)
			os.Exit(1)
		}
		defer func() { _ = os.RemoveAll(installed) }()
	}
	m.Run()
}

func install() (err error) {
	if installed, err = os.MkdirTemp("", "softverbs-programs"); err != nil {
		return err
	}
	script := `chmod 755 "$1" && mkdir "$1/bin" && cp bin/softverbs "$1/bin" && cp -r lib "$1" && chmod -R a+rX "$1"`
	if output, err := exec.Command("env", "-C", repository, "sh", "-c", script, "sh", installed).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// host is a network namespace and a scratch directory.
type host struct {
	*testing.T
	dir string
	// enter is the command that runs another there, as the namespace's administrator.
	enter []string
	pid   string
	// rootless says that the administrator is only a user namespace's.
	rootless bool
}

func newScratch(t *testing.T) *host {
	t.Helper()
	if installed == "" {
		t.Skip("needs real RDMA programs and a C compiler: run 'make test-programs'")
	}
	dir, err := os.MkdirTemp(installed, "test")
	if err == nil {
		err = os.Chmod(dir, 0o777)
	}
	if err != nil {
		t.Fatal(err)
	}
	return &host{T: t, dir: dir, rootless: os.Geteuid() != 0}
}

func newHost(t *testing.T) *host {
	t.Helper()
	h := newScratch(t).newNamespace()
	h.administer("ip link add wire type veth peer name end && ip addr add " + ownAddr + "/24 dev wire && ip link set wire up && ip link set end up")
	return h
}

// newNamespace returns another host with the same directory.
func (h *host) newNamespace() *host {
	h.Helper()
	unshare, enter := []string{"unshare", "--net"}, []string{"nsenter", "--net"}
	if h.rootless {
		enter = append(enter, "--user", "--preserve-credentials")
		if h.pid == "" {
			unshare = append(unshare, "--map-root-user")
		}
	}
	holder := h.command(context.Background(), append(unshare, "sh", "-c", "ip link set lo up && echo && exec cat")...)
	stdin, _ := holder.StdinPipe()
	stdout, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		h.Fatal(err)
	}
	h.Cleanup(func() {
		_ = stdin.Close()
		_ = holder.Wait()
	})
	if _, err := bufio.NewReader(stdout).ReadByte(); err != nil {
		h.Fatal("can't make a network namespace:", err)
	}
	pid := strconv.Itoa(holder.Process.Pid)
	if h.rootless && os.Geteuid() == 0 {
		enter = slices.Concat(asNobody, enter)
	}
	return &host{h.T, h.dir, append(enter, "--target", pid), pid, h.rootless}
}

func (h *host) command(ctx context.Context, words ...string) *exec.Cmd {
	words = append(h.enter[:len(h.enter):len(h.enter)], words...)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir = h.dir
	cmd.Env = append(os.Environ(), "HOME="+h.dir, "TMPDIR="+h.dir, "PATH="+installed+"/bin:/usr/sbin:"+os.Getenv("PATH"))
	return cmd
}

// administer runs a script with the test's own rights.
func (h *host) administer(script string) string {
	h.Helper()
	output, err := h.command(h.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		h.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// compile builds a C file of the repository into the scratch directory.
func (h *host) compile(source, flags string) {
	h.Helper()
	h.administer(fmt.Sprintf("cc -g -Wall -Werror -o %s '%s/%s' %s", strings.TrimSuffix(filepath.Base(source), ".c"), repository, source, flags))
}

// newHeaders compiles and links with the newest rdma-core.
var newHeaders = fmt.Sprintf("-I%s/include -L%[1]s/lib -Wl,-rpath,%[1]s/lib", newRDMACore)

func (h *host) asUser() []string {
	if !h.rootless {
		return asNobody
	}
	return []string{"unshare", "--map-user=65534", "--map-group=65534"}
}

// process is a shell command that an ordinary user runs.
type process struct {
	*host
	cmd                    *exec.Cmd
	line, output, counters string
}

func (h *host) shell(line string) *process {
	h.Helper()
	output, err := os.CreateTemp(h.dir, "output")
	if err != nil {
		h.Fatal(err)
	}
	defer func() { _ = output.Close() }()
	ctx, cancel := context.WithTimeout(h.Context(), testTimeout)
	p := &process{h, h.command(ctx, append(h.asUser(), "sh", "-c", line)...), line, output.Name(), output.Name() + ".counters"}
	p.cmd.Env = append(p.cmd.Env, "SOFTVERBS_COUNTERS="+p.counters)
	p.cmd.Stdout = output
	p.cmd.Stderr = output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.Cancel = func() error { return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }
	if err := p.cmd.Start(); err != nil {
		h.Fatal(err)
	}
	h.Cleanup(func() { cancel(); _ = p.cmd.Wait() })
	return p
}

// start runs `softverbs run`, or the other launcher, with these arguments.
func (h *host) start(arguments string) *process {
	h.Helper()
	return h.shell("exec softverbs " + *launcher + " " + arguments)
}

func (p *process) text() string {
	text, _ := os.ReadFile(p.output)
	return string(text)
}

var checkersWarning = regexp.MustCompile(`(?m)^warning: [a-z-]+: .*`)

// exits checks the status, and that the output has each of these.
func (p *process) exits(status int, wanted ...string) *process {
	p.Helper()
	_ = p.cmd.Wait()
	if p.cmd.ProcessState.ExitCode() != status {
		p.Fatalf("%s: %v, not status %d\n%s", p.line, p.cmd.ProcessState, status, p.text())
	}
	for _, finding := range checkersWarning.FindAllString(p.text(), -1) {
		p.Log(finding)
	}
	for _, want := range wanted {
		if !strings.Contains(p.text(), want) {
			p.Errorf("%s: the output lacks %q\n%s", p.line, want, p.text())
		}
	}
	return p
}

// counted adds up a counter over the process and its children, and says how many have it above 0.
func (p *process) counted(name string) (sum uint64, processes int) {
	p.Helper()
	files, _ := filepath.Glob(filepath.Join(p.counters, "*.json"))
	for _, file := range files {
		var report struct{ Counters map[string]uint64 }
		text, _ := os.ReadFile(file)
		if err := json.Unmarshal(text, &report); err != nil {
			p.Fatal(file, err)
		}
		sum += report.Counters[name]
		if report.Counters[name] > 0 {
			processes++
		}
	}
	return sum, processes
}

// usedDevice checks that packets other than the connection manager's went through the device.
func (p *process) usedDevice() {
	p.Helper()
	sent, _ := p.counted("packets_sent")
	received, _ := p.counted("packets_received")
	managementSent, _ := p.counted("cm_sent")
	managementReceived, _ := p.counted("cm_received")
	if sent+received <= managementSent+managementReceived {
		p.Errorf("%s: the device sent %d packets and received %d, none of them data\n%s", p.line, sent, received, p.text())
	}
}

func (p *process) until(what string, holds func() bool) *process {
	p.Helper()
	for deadline := time.Now().Add(testTimeout / 3); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.Fatalf("%s: never %s\n%s", p.line, what, p.text())
		}
	}
	return p
}

// claimsPort says whether a process of the group holds the file lock by which a device claims an RDMA port.
func (p *process) claimsPort() bool {
	statuses, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, status := range statuses {
		pid, _ := strconv.Atoi(strings.Split(status, "/")[2])
		if group, _ := syscall.Getpgid(pid); group != p.cmd.Process.Pid {
			continue
		}
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
		for _, descriptor := range descriptors {
			if text, _ := os.ReadFile(descriptor); strings.Contains(string(text), "OFDLCK") {
				return true
			}
		}
	}
	return false
}

// listening waits for a listener on RDMA or on TCP.
func (p *process) listening() *process {
	p.Helper()
	p.until("listened", func() bool {
		return p.claimsPort() || strings.Contains(p.administer("cat /proc/net/tcp*"), ":0000 0A ")
	})
	time.Sleep(100 * time.Millisecond) // A port is claimed when it is bound, just before the listen.
	return p
}

// pair runs a server and its client, which must both succeed and use the device.
func (h *host) pair(server, client string, wanted ...string) {
	h.Helper()
	s := h.start(server).listening()
	h.start(client).exits(0, wanted...).usedDevice()
	s.exits(0).usedDevice()
}

func eachPair(t *testing.T, pairs map[string][2]string) {
	t.Helper()
	for name, commands := range pairs {
		t.Run(name, func(t *testing.T) { newHost(t).pair(commands[0], commands[1]) })
	}
}

func (p *process) prints(text string) *process {
	p.Helper()
	return p.until("printed "+text, func() bool { return strings.Contains(p.text(), text) })
}

// buildGo builds a command of the repository into the scratch directory, with the test's own cache.
func (h *host) buildGo(source, variable string) {
	h.Helper()
	if output, err := exec.Command("env", "-C", repository, variable, "go", "build", "-o", h.dir, "./"+source).CombinedOutput(); err != nil {
		h.Fatalf("%v\n%s", err, output)
	}
}
