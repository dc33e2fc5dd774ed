package fabric_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/fault/fabric"
	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var (
	ctx   = context.Background()
	links = []string{"udp", "shm", "tcp"}
)

const (
	cmPort     = 7471
	memorySize = 4096
)

// cluster is a fabric whose hosts are 127.0.0.N.
type cluster struct {
	*testing.T
	*fabric.Fabric
	directory string
	udpPort   uint16
	link      string
}

func newCluster(t *testing.T, link string) *cluster {
	// No socket's address could hold this path.
	directory := filepath.Join(t.TempDir(), strings.Repeat("long ", 30))
	f := must.Get(fabric.Open(directory))
	t.Cleanup(func() { must.Do(f.Close()) })
	return &cluster{t, f, directory, local.UDPPort(t), link}
}

func eachLink(t *testing.T, test func(*cluster)) {
	for _, link := range links {
		t.Run(link, func(t *testing.T) { test(newCluster(t, link)) })
	}
}

func host(n int) string { return fmt.Sprint("127.0.0.", n) }

func (c *cluster) do(format string, args ...any) fabric.Outcome {
	return must.Get(c.Do(must.Get(netem.ParseCommand(strings.Fields(fmt.Sprintf(format, args...))))))
}

func configFor(directory, link string, udpPort uint16, addr string) device.Config {
	return device.Config{Addrs: []string{addr}, UDPPort: udpPort, Link: link, Instruments: []device.Instrument{fabric.Join(directory, func(string) {})}}
}

// open starts a member in the test's own process.
func (c *cluster) open(n int, profile string) *rdma.Device {
	config := configFor(c.directory, c.link, c.udpPort, host(n))
	config.Caps = new(must.Get(verbs.Lookup(profile)))
	d := bridge.Wrap(must.Get(device.OpenShard(config))).(*rdma.Device)
	c.Cleanup(func() { must.Do(d.Close()) })
	return d
}

// lend lets all who connect write to some memory.
func lend(d *rdma.Device, memory []byte, access rdma.Access) {
	pd, listener := must.Get(d.NewPD()), must.Get(d.Listen(cmPort))
	remote := must.Get(must.Get(pd.Register(memory, rdma.LocalWrite|rdma.RemoteWrite|access)).Remote().MarshalBinary())
	go func() {
		for err := error(nil); err == nil; {
			_, err = listener.Accept(ctx, rdma.ConnOptions{PD: pd, PrivateData: remote})
		}
	}()
}

func dial(d *rdma.Device, addr string) (conn *rdma.Conn, remote rdma.Remote) {
	conn = must.Get(d.Dial(ctx, fmt.Sprint(addr, ":", cmPort), rdma.ConnOptions{Tuning: rdma.Tuning{AckTimeout: 5 * time.Second}}))
	must.Do(remote.UnmarshalBinary(conn.PrivateData()))
	return conn, remote
}

// count keeps writing a rising number to a word of a peer's.
func count(conn *rdma.Conn, word rdma.Remote) {
	for n := uint64(1); conn.Do(ctx, rdma.AtomicWrite(word, n)) == nil; n++ {
		time.Sleep(time.Millisecond)
	}
}

func word(memory []byte, index int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&memory[8*index]))
}

const roleVariable = "SOFTVERBS_TEST_MEMBER"

// TestMain runs a member in a process of its own if it is asked to.
func TestMain(m *testing.M) {
	role := strings.Split(os.Getenv(roleVariable), "\n")
	if len(role) == 1 {
		os.Exit(m.Run())
	}
	directory, link, udpPort, n, file := role[0], role[1], must.Get(strconv.Atoi(role[2])), must.Get(strconv.Atoi(role[3])), role[4]
	d := bridge.Wrap(must.Get(device.OpenShard(configFor(directory, link, uint16(udpPort), host(n))))).(*rdma.Device)
	if file == "" {
		conn, remote := dial(d, host(1))
		go count(conn, remote.At(uint64(8*n)))
	} else {
		fd := must.Get(syscall.Open(file, syscall.O_RDWR, 0))
		lend(d, must.Get(syscall.Mmap(fd, 0, memorySize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)), rdma.FlushPersistent)
	}
	fmt.Println("ready")
	_, _ = os.Stdin.Read(make([]byte, 1)) // The test's end closes it.
}

// start runs a process that lends a file, or without one, counts in word n of host 1.
func (c *cluster) start(n int, file string) *exec.Cmd {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s\n%s\n%d\n%d\n%s", roleVariable, c.directory, c.link, c.udpPort, n, file))
	cmd.Stderr = os.Stderr
	must.Get(cmd.StdinPipe())
	output := must.Get(cmd.StdoutPipe())
	must.Do(cmd.Start())
	c.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	must.Get(bufio.NewReader(output).ReadString('\n'))
	return cmd
}

func (c *cluster) until(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatal("never", what)
		}
	}
}

func (c *cluster) stop(cmd *exec.Cmd) {
	must.Do(cmd.Process.Signal(syscall.SIGSTOP))
	c.until("stopped", func() bool { return fabric.IsStopped(cmd.Process.Pid) })
}

// advances waits until each of some hosts has counted further.
func (c *cluster) advances(memory []byte, hosts ...int) {
	c.Helper()
	for _, n := range hosts {
		before := word(memory, n).Load()
		c.until(fmt.Sprint("heard from host ", n), func() bool { return word(memory, n).Load() > before+1 })
	}
}

func TestNoPacketCrossesOnceAPartitionOf32ProcessesReturns(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts 31 processes for each link")
	}
	eachLink(t, func(c *cluster) {
		const processes, rounds, witness = 32, 10, 2
		memory := make([]byte, memorySize)
		lend(c.open(1, "default"), memory, 0)
		var all []int
		var cutOff []string
		for n := 2; n <= processes; n++ {
			c.start(n, "")
			all = append(all, n)
			if n != witness {
				cutOff = append(cutOff, host(n))
			}
		}
		var took []time.Duration
		for range rounds {
			c.advances(memory, all...)
			began := time.Now()
			outcome := c.do("partition %s", strings.Join(cutOff, ","))
			took = append(took, time.Since(began))
			var atReturn [processes + 1]uint64
			for _, n := range all {
				atReturn[n] = word(memory, n).Load()
			}
			for range 10 {
				c.advances(memory, witness)
			}
			for _, n := range all[1:] {
				if word(memory, n).Load() != atReturn[n] {
					c.Fatalf("a packet of host %d crossed", n)
				}
			}
			if outcome.Obeying+len(outcome.Stopped) != processes {
				c.Fatalf("the command reached %+v", outcome)
			}
			c.do("heal")
		}
		slices.Sort(took)
		c.Logf("the command took %v in the median, and at most %v", took[rounds/2], took[rounds-1])
	})
}

func TestAStoppedOrKilledMemberHoldsUpNoCommandAndObeysWhenItRuns(t *testing.T) {
	eachLink(t, func(c *cluster) {
		// Host 1 is no member, so only the senders' obedience keeps their packets from it.
		memory := make([]byte, memorySize)
		outsider := must.Get(rdma.Open(rdma.Options{Addrs: []string{host(1)}, UDPPort: c.udpPort, Link: rdma.Link(c.link)}))
		defer outsider.Close()
		lend(outsider, memory, 0)
		stopped, killed := c.start(2, ""), c.start(3, "")
		c.start(4, "")
		c.advances(memory, 2, 3, 4)
		c.stop(stopped)
		must.Do(killed.Process.Kill())
		_ = killed.Wait()

		outcome := c.do("partition %s", host(2))
		if !slices.Contains(outcome.Stopped, stopped.Process.Pid) || outcome.Obeying+len(outcome.Stopped) != 2 || len(must.Get(filepath.Glob(c.directory+"/*.obey"))) != 2 {
			c.Fatalf("the command reached %+v", outcome)
		}
		before := word(memory, 2).Load()
		must.Do(stopped.Process.Signal(syscall.SIGCONT))
		for range 20 {
			c.advances(memory, 4)
		}
		// It may have been stopped with a packet in hand, or on its way.
		if word(memory, 2).Load() > before+1 {
			c.Fatal("the stopped member went on sending")
		}
		c.do("heal")
		c.advances(memory, 2)
	})
}

func TestALateStarterFindsTheRulesAndAPortRaisesItsEvents(t *testing.T) {
	eachLink(t, func(c *cluster) {
		c.do("port-down %s", host(2))
		c.do("faults %s loss=30%%", host(2))
		server, client := c.open(1, "default"), c.open(2, "default")
		lend(server, make([]byte, memorySize), 0)
		brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		if _, err := client.Dial(brief, fmt.Sprint(host(1), ":", cmPort), rdma.ConnOptions{}); !errors.Is(err, context.DeadlineExceeded) || server.Counters()["packets_received"] > 0 {
			c.Fatalf("dialling with the port down gave %v", err)
		}
		for _, step := range []struct {
			command string
			event   rdma.EventType
		}{{"port-up", rdma.EventPortActive}, {"port-down", rdma.EventPortError}, {"port-up", rdma.EventPortActive}} {
			c.do("%s %s", step.command, host(2))
			if got := must.Get(client.NextEvent(ctx)).Type; got != step.event {
				c.Fatalf("%s raised %v", step.command, got)
			}
		}
		conn, remote := dial(client, host(1))
		for client.Counters()["retransmits"] < 3 {
			must.Do(conn.Do(ctx, rdma.WriteInline([]byte("x"), remote)))
		}
		if members := must.Get(c.Ask(nil)); len(members) != 2 || members[0].Counters["dropped_injected"]+members[1].Counters["dropped_injected"] == 0 {
			c.Errorf("stat shows %+v", members)
		}
	})
}

func TestEveryShardObeys(t *testing.T) {
	c := newCluster(t, "shm")
	config := configFor(c.directory, c.link, c.udpPort, host(2))
	config.Shards = 3
	d := must.Get(device.Open(config))
	var events atomic.Int32
	d.Lock()
	d.OnEvent(func(transport.Event) { events.Add(1) })
	d.Unlock()
	if outcome := c.do("port-down %s", host(2)); outcome.Obeying != 1 || events.Load() != 1 {
		t.Errorf("the command reached %+v, and raised %d events", outcome, events.Load())
	}
	must.Do(d.Close())
	if left := must.Get(os.ReadDir(c.directory)); len(left) != 2 {
		t.Errorf("the directory still holds %v", left)
	}
}

func TestAPowerCutIsSilentAndLosesOnlyWhatIsUnflushed(t *testing.T) {
	eachLink(t, func(c *cluster) {
		c.Parallel()
		file := filepath.Join(local.DurableDir(c), "file")
		memory := local.MapPath(c, file, memorySize)
		victim := c.start(2, file)
		client, card := c.open(1, "default"), c.open(3, "cx7")
		conn, remote := dial(client, host(2))
		idle, _ := dial(card, host(2))
		ones := must.Get(conn.Register(bytes.Repeat([]byte{1}, memorySize), 0))
		must.Do(conn.Do(ctx, rdma.Write(ones.All(), remote), rdma.Flush(remote.Slice(0, memorySize/2), rdma.Persistent)))

		if outcome := c.do("power-cut --seed 1 %s", host(2)); outcome.Ended != 1 {
			c.Fatalf("the cut reached %+v", outcome)
		}
		if err := victim.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
			c.Errorf("the process ended with %v", err)
		}
		if kept := bytes.Count(memory[memorySize/2:], []byte{1}); bytes.Count(memory[:memorySize/2], []byte{1}) != memorySize/2 || kept == memorySize/2 || kept%8 != 0 {
			c.Errorf("flushed bytes were lost, or %d unflushed ones were kept", kept)
		}
		if err := conn.Wait(ctx); !errors.Is(err, cm.ErrPeerSilent) {
			c.Errorf("the connection ended with %v", err)
		}

		c.start(2, file)
		conn, remote = dial(client, host(2))
		must.Do(conn.Do(ctx, rdma.WriteInline([]byte("back"), remote)))
		brief, cancel := context.WithTimeout(ctx, 1500*time.Millisecond)
		defer cancel()
		if err := idle.Wait(brief); !errors.Is(err, context.DeadlineExceeded) {
			c.Errorf("a card's idle connection ended with %v", err)
		}
	})
}

func TestAStoppedHostLosesPowerWhenItRunsThoughAnotherHasStartedThere(t *testing.T) {
	c := newCluster(t, "udp")
	lend(c.open(1, "default"), make([]byte, memorySize), 0)
	victim := c.start(2, "")
	c.stop(victim)
	c.do("power-cut %s", host(2))
	c.do("power-on %s", host(2))
	must.Do(victim.Process.Signal(syscall.SIGCONT))
	if err := victim.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("the process ended with %v", err)
	}
}
