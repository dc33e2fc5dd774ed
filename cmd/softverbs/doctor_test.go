package main

import (
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/topology"
)

func TestDoctorJudgesTheWayToAPeer(t *testing.T) {
	if !local.InNamespace(t) {
		return
	}
	var network topology.Network
	defer network.Close()
	near, far := network.NewHost(), network.NewHost()
	near.Cable(far, "eth0")
	near.Do("ip addr add 192.0.2.1/24 dev eth0")
	far.Do("ip addr add 192.0.2.2/24 dev eth0")
	if network.Err != nil {
		t.Skip(network.Err)
	}
	// expect repeats itself, since a peer takes time to start.
	expect := func(peer, pattern string) {
		t.Helper()
		command := near.Command("softverbs", "doctor", peer)
		for giveUp := time.Now().Add(time.Minute); ; {
			output, _ := exec.Command(command[0], command[1:]...).CombinedOutput()
			if regexp.MustCompile("(?m)" + pattern).Match(output) {
				return
			}
			if time.Now().After(giveUp) || network.Err != nil {
				t.Fatalf("no match for %q (%v) in\n%s", pattern, network.Err, output)
			}
		}
	}
	expect("198.51.100.1", `^fault +peer +there is no route`)
	expect("192.0.2.2", `^fault +peer +no RDMA device at 192.0.2.2 answers.*\n +Fix: `)
	far.Start("softverbs", "bench", "serve", "--addr", "all")
	expect("192.0.2.2", `^ok +peer +an RDMA device at 192.0.2.2 answers 192.0.2.1\nok +route`)
	near.Do("ip route add 192.0.2.2 dev eth0 mtu 1000")
	expect("192.0.2.2", `^warning +route +the route has an MTU of 1000.*\n.*path MTU of 512`)
	near.Do("ip link set lo down")
	expect("192.0.2.2", `^fault +loopback .*\n +Fix: ip link set lo up`)
}
