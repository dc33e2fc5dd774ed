package programs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const guestAddr = "192.0.2.2"

// newLab returns our side of the wire to Linux's Soft-RoCE, and a way to start commands on the other.
func newLab(t *testing.T) (h *host, guest func(line string) *process) {
	t.Helper()
	h, script := newScratch(t), os.Getenv("SOFTVERBS_LAB")
	if script == "" {
		t.Skip("needs a Linux peer: set SOFTVERBS_LAB to the lab's script")
	}
	lock, err := os.OpenFile(filepath.Join(cmp.Or(os.Getenv("LAB"), "/tmp/linux-peer"), "lock"), os.O_CREATE|os.O_RDONLY, 0o666)
	if err == nil {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = lock.Close() })
	h.enter = []string{script, "host"}
	return h, func(line string) *process {
		output, err := os.CreateTemp(h.dir, "guest")
		if err != nil {
			t.Fatal(err)
		}
		p := &process{host: h, cmd: exec.Command(script, "guest", "timeout", "60", "sh", "-c", line), line: line, output: output.Name()}
		p.cmd.Stdout = output
		p.cmd.Stderr = output
		if err := p.cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = p.cmd.Wait()
			_ = output.Close()
		})
		return p
	}
}

func TestProgramsWorkWithSoftRoCE(t *testing.T) {
	h, guest := newLab(t)
	for _, c := range []struct{ server, client string }{
		{"rping -s -V -C 5 -p 7301", "rping -c -V -C 5 -p 7301 -a "},
		{"rstream -T v -S 70000 -C 10 -p 7302", "rstream -T v -S 70000 -C 10 -p 7302 -s "},
		{"ib_write_bw -F -x 1 -n 50 -p 7303", "ib_write_bw -F -x 1 -n 50 -p 7303 "},
		// By default Soft-RoCE's server would offer 128 READs, which a ConnectX refuses.
		{"ib_read_lat -F -R -o 16 -n 50 -p 7304", "ib_read_lat -F -R -o 16 -n 50 -p 7304 "},
		{"ib_send_bw -F -x 1 -n 50 -p 7305", "ib_send_bw -F -x 1 -n 50 -p 7305 "},
	} {
		ours := h.start("--addr " + ownAddr + " " + c.server).listening()
		guest(c.client + ownAddr).exits(0)
		ours.exits(0).usedDevice()

		theirs := guest(c.server + " & until rdma resource show cm_id | grep -q LISTEN || ss -ltn | grep -q :730; do :; done; echo ready; wait $!").prints("ready")
		h.start("--addr " + ownAddr + " " + c.client + guestAddr).exits(0).usedDevice()
		theirs.exits(0)
	}
}

func TestSoftRoCESeesAKilledProgramDisconnect(t *testing.T) {
	h, guest := newLab(t)
	theirs := guest("stdbuf -oL rping -s -p 7306 & until rdma resource show cm_id | grep -q LISTEN; do :; done; echo ready; wait").prints("ready")
	ours := h.shell("echo $$; exec softverbs run --addr " + ownAddr + " stdbuf -oL rping -c -v -p 7306 -a " + guestAddr).prints("ping data")
	var pid int
	if _, err := fmt.Sscan(ours.text(), &pid); err != nil {
		t.Fatal(err)
	}
	killed := time.Now()
	_ = syscall.Kill(pid, syscall.SIGKILL)
	theirs.prints("DISCONNECT EVENT")
	if took := time.Since(killed); took > 2*time.Second {
		t.Errorf("the disconnect took %v", took)
	}
}
