package rdmatest

import (
	"net/netip"
	"os/exec"
	"testing"

	"github.com/softverbs/softverbs/internal/fault/fabric"
	"github.com/softverbs/softverbs/internal/fault/netem"
)

// Cluster is a fabric of real processes, in real time, as `softverbs fabric` controls one. Its hosts
// are addresses, and those from 127.0.0.2 on need no set-up.
type Cluster struct {
	t         testing.TB
	directory string
	fabric    *fabric.Fabric
}

// NewCluster returns a fabric without rules, which lasts until the test ends.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{t: t, directory: t.TempDir()}
	var err error
	c.fabric, err = fabric.Open(c.directory)
	failIf(t, err)
	t.Cleanup(func() { failIf(t, c.fabric.Close()) })
	return c
}

// Dir returns the fabric's directory. A process joins by having it in SOFTVERBS_FABRIC when it opens
// a device. That goes for the test's own process too, which a power cut of its address would end.
func (c *Cluster) Dir() string { return c.directory }

// Command is exec.Command for a process on a host, which is killed when the test ends. It has
// SOFTVERBS_FABRIC and SOFTVERBS_ADDR set. Start a libibverbs program with "softverbs", "run", "--"
// before its name. One that uses package rdma must give the address to rdma.Open itself.
func (c *Cluster) Command(host netip.Addr, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), name, args...)
	cmd.Env = append(cmd.Environ(), fabric.Variable+"="+c.directory, "SOFTVERBS_ADDR="+host.String())
	return cmd
}

// Do is [Fabric.Do] for real processes. It returns when every running one obeys, and after a power
// cut, when the hosts' processes have ended.
func (c *Cluster) Do(format string, args ...any) {
	c.t.Helper()
	_, err := c.fabric.Do(parseCommand(c.t, format, args...))
	failIf(c.t, err)
}

// Play is [Fabric.Play] for real processes.
func (c *Cluster) Play(schedule string, restart func(host netip.Addr)) {
	c.t.Helper()
	steps, err := netem.ParseSchedule(schedule)
	failIf(c.t, err)
	failIf(c.t, c.fabric.Play(c.t.Context(), steps, func(step netem.Step, _ fabric.Outcome) error {
		restartAfter(c.t, step, restart)
		return nil
	}))
}
