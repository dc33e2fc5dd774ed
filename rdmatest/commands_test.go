package rdmatest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// lendWord lets all who connect write to a word, for as long as the device is open.
func lendWord(d *rdma.Device, word []byte) {
	pd, listener := must.Get(d.NewPD()), must.Get(d.Listen(7471))
	remote := must.Get(must.Get(pd.Register(word, rdma.LocalWrite|rdma.RemoteWrite)).Remote().MarshalBinary())
	for err := error(nil); err == nil; {
		_, err = listener.Accept(context.Background(), rdma.ConnOptions{PD: pd, PrivateData: remote})
	}
}

func dialWord(d *rdma.Device, host netip.Addr) (write func(byte) error, err error) {
	conn, err := d.Dial(context.Background(), fmt.Sprint(host, ":7471"), rdma.ConnOptions{Tuning: rdma.Tuning{AckTimeout: time.Millisecond}})
	if err != nil {
		return nil, err
	}
	var remote rdma.Remote
	must.Do(remote.UnmarshalBinary(conn.PrivateData()))
	return func(value byte) error { return conn.Do(context.Background(), rdma.WriteInline([]byte{value}, remote)) }, nil
}

func TestTheSimulatorTakesTheCommandsOfARealFabric(t *testing.T) {
	for _, c := range []struct {
		command string
		arrives bool
		want    error
	}{
		{"partition %v %v", false, rdma.RetryExceeded},
		{"partition --one-way %v %v", true, rdma.RetryExceeded}, // Only the ACK is lost.
		{"port-down %[1]v", false, rdma.RetryExceeded},
		{"power-cut %[1]v", false, rdma.RetryExceeded},
		{"faults %[2]v loss=100%%", false, rdma.RetryExceeded},
		{"faults %v,%v delay=20ms", true, nil},
	} {
		rdmatest.Run(t, rdmatest.Options{}, func(f *rdmatest.Fabric) {
			server, client, word := f.NewHost(rdmatest.HostOptions{}), f.NewHost(rdmatest.HostOptions{}), make([]byte, 8)
			server.Go(func() { lendWord(server.Device(), word) })
			write := must.Get(dialWord(client.Device(), server.Addr()))
			f.Do(c.command, server.Addr(), client.Addr())
			if err := write(1); !errors.Is(err, c.want) || (word[0] == 1) != c.arrives {
				t.Errorf("after %q a WRITE gave %v, and left %d", c.command, err, word[0])
			}
		})
	}
}

func TestASimulatedPortRaisesItsEvents(t *testing.T) {
	rdmatest.Run(t, rdmatest.Options{}, func(f *rdmatest.Fabric) {
		h := f.NewHost(rdmatest.HostOptions{})
		f.Play(fmt.Sprintf("1s port-down %v\n3s reset", h.Addr()), nil)
		for _, want := range []rdma.EventType{rdma.EventPortError, rdma.EventPortActive} {
			if got := must.Get(h.Device().NextEvent(context.Background())).Type; got != want || f.Now() != 3*time.Second {
				t.Errorf("at %v the event is %v, not %v", f.Now(), got, want)
			}
		}
	})
}

func TestNVMeKeepsEveryAcknowledgedWriteThroughRandomSchedules(t *testing.T) {
	const writers, size = 3, 100 // Their writes share a block.
	for seed := uint64(1); seed <= 6; seed++ {
		image := nvmf.Image{Path: filepath.Join(t.TempDir(), "disk.img"), Size: 1 << 20}
		options := nvmf.TargetOptions{Port: nvmf.Port, NoOffload: seed%2 == 0, Subsystems: []nvmf.Subsystem{{Namespaces: []nvmf.Image{image}}}}
		rdmatest.RunConcurrent(t, rdmatest.Options{Seed: seed, Faults: rdmatest.Faults{Loss: 0.02}}, func(t *testing.T, f *rdmatest.Fabric) {
			server, client := f.NewHost(rdmatest.HostOptions{}), f.NewHost(rdmatest.HostOptions{})
			target := must.Get(nvmf.NewTarget(server.Device(), options))
			defer func() { _ = target.Close() }()
			host := must.Get(nvmf.Connect(t.Context(), client.Device(), server.Addr().String(), nvmf.HostOptions{Reconnect: 10 * time.Minute}))
			defer host.Close()
			disk := must.Get(host.Namespace(1))

			ctx, stop := context.WithCancel(t.Context())
			var writing sync.WaitGroup
			for w := range writers {
				writing.Go(func() {
					back := make([]byte, size)
					for n := 1; ctx.Err() == nil; n++ {
						data := bytes.Repeat([]byte{byte(n)}, size)
						_, writeErr := disk.WriteAt(data, int64(w*size))
						time.Sleep(time.Second)
						if _, err := disk.ReadAt(back, int64(w*size)); errors.Join(writeErr, err) != nil || !bytes.Equal(back, data) {
							t.Errorf("write %d came back as %v: %v, %v", n, back[0], writeErr, err)
							return
						}
					}
				})
			}
			plan := rdmatest.Plan{Seed: seed, Hosts: []netip.Addr{server.Addr()}, Spared: []netip.Addr{client.Addr()}, Interval: 5 * time.Second}
			f.Play(plan.Schedule(t), func(addr netip.Addr) {
				_ = target.Close() // Its device has gone.
				target = must.Get(nvmf.NewTarget(f.NewHost(rdmatest.HostOptions{Addr: addr}).Device(), options))
			})
			stop()
			writing.Wait()
			if f.Now() < 25*time.Second || client.Device().Counters()["timeouts"] == 0 {
				t.Errorf("nothing was disturbed in %v", f.Now())
			}
		})
	}
}

func TestAClusterCutsOffAndEndsARealProcess(t *testing.T) {
	const portVariable = "SOFTVERBS_TEST_PORT"
	if port, isServer := os.LookupEnv(portVariable); isServer {
		options := rdma.Options{Addrs: []string{os.Getenv("SOFTVERBS_ADDR")}, UDPPort: uint16(must.Get(strconv.Atoi(port)))}
		lendWord(must.Get(rdma.Open(options)), make([]byte, 8))
	}
	cluster, host, port := rdmatest.NewCluster(t), netip.MustParseAddr("127.0.0.2"), local.UDPPort(t)
	server := cluster.Command(host, os.Args[0], "-test.run=^"+t.Name()+"$")
	server.Env = append(server.Env, fmt.Sprint(portVariable, "=", port))
	must.Do(server.Start())
	t.Setenv("SOFTVERBS_FABRIC", cluster.Dir())
	client := must.Get(rdma.Open(rdma.Options{Addrs: []string{"127.0.0.3"}, UDPPort: port}))
	defer client.Close()
	write, err := dialWord(client, host)
	for giveUp := time.Now().Add(time.Minute); err != nil && time.Now().Before(giveUp); {
		write, err = dialWord(client, host)
	}
	must.Do(err)

	cluster.Do("partition %v", host)
	if err := write(1); !errors.Is(err, rdma.RetryExceeded) {
		t.Errorf("a WRITE across the partition gave %v", err)
	}
	var ending error
	cluster.Play(fmt.Sprint("0s heal\n10ms power-cut ", host), func(netip.Addr) { ending = server.Wait() })
	if ending == nil || ending.Error() != "signal: killed" {
		t.Errorf("the server ended with %v", ending)
	}
}
