package nvmflab

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/internal/nvme/drive"
	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/lab"
)

const (
	nqn = "nqn.2026-01.com.example:lab"
	// volatileVariable makes this program a target, for the image that it names.
	volatileVariable = "NVMFLAB_VOLATILE_IMAGE"
)

func TestMain(m *testing.M) {
	if image := os.Getenv(volatileVariable); image != "" {
		fmt.Fprintln(os.Stderr, serveVolatile(image))
		os.Exit(1)
	}
	lab.Main(m)
}

// serveVolatile keeps unflushed blocks in this process, so that killing it is a power cut.
func serveVolatile(path string) error {
	device, err := rdma.Open(rdma.Options{Addr: lab.HostAddr})
	if err != nil {
		return err
	}
	image := nvmf.Image{Path: path, Size: 32 << 20, Wrap: func(file nvmf.Storage, info nvmf.NamespaceInfo) nvmf.Storage {
		return drive.NewVolatileCache(file, info.ExtendedBlockSize())
	}}
	_, err = nvmf.NewTarget(device, nvmf.TargetOptions{Port: nvmf.Port, Subsystems: []nvmf.Subsystem{{NQN: nqn, Namespaces: []nvmf.Image{image}}}})
	if err != nil {
		return err
	}
	fmt.Println("nvme connect")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// build makes the command. Tests call it before they take the lab.
func build(t *testing.T) string {
	t.Helper()
	if os.Getenv("SOFTVERBS_LAB") == "" {
		lab.Use(t) // This skips the test, and gives the reason.
	}
	program := filepath.Join(t.TempDir(), "softverbs")
	if output, err := exec.Command("go", "build", "-o", program, "../../cmd/softverbs").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// target is a process that serves on our side of the wire.
type target struct {
	t                    *testing.T
	cmd                  *exec.Cmd
	connectLine, metrics string
}

func serve(t *testing.T, program string, args ...string) *target {
	t.Helper()
	host := lab.HostAddr.String()
	return start(t, exec.Command(program, append([]string{"nvmf", "serve", "--listen", host, "--metrics", "127.0.0.1:0", "--nqn", nqn}, args...)...))
}

func start(t *testing.T, cmd *exec.Cmd) *target {
	t.Helper()
	s := &target{t: t, cmd: cmd}
	cmd.Stderr = t.Output()
	_, _ = cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.kill)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if _, url, found := strings.Cut(lines.Text(), "Metrics are at "); found {
			s.metrics = url
		}
		s.connectLine = strings.TrimSpace(lines.Text())
		if strings.HasPrefix(s.connectLine, "nvme connect") {
			return s
		}
	}
	t.Fatal("the target did not start")
	return nil
}

func (s *target) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

// metric returns the value of the first series with a name.
func (s *target) metric(name string) int {
	s.t.Helper()
	response, err := http.Get(s.metrics)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	found := regexp.MustCompile(`(?m)^softverbs_` + name + `(?:\{.*\})? (\S+)$`).FindSubmatch(text)
	if found == nil {
		s.t.Fatalf("no metric %s in:\n%s", name, text)
	}
	value, _ := strconv.ParseFloat(string(found[1]), 64)
	return int(value)
}

const mountPoint = "/tmp/nvmflab"

// connect has Linux run a connect line, and returns the namespace's block device.
func connect(t *testing.T, l *lab.Lab, line string) string {
	t.Helper()
	t.Cleanup(func() {
		l.Guest("nvme disconnect -n " + nqn + "; if grep -q " + mountPoint + " /proc/mounts; then umount -l " + mountPoint + "; fi")
	})
	return strings.TrimSpace(l.Guest(line + ` --reconnect-delay 1 --ctrl-loss-tmo 30 >/dev/null
		for try in $(seq 100); do
			for disk in /sys/block/nvme*n1; do
				if [ -b /dev/${disk##*/} ] && grep -qs ` + nqn + ` $disk/device/subsysnqn; then echo /dev/${disk##*/}; exit; fi
			done
			sleep 0.1
		done
		dmesg | tail; exit 1`))
}
