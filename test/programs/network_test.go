package programs

import (
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var ranks = flag.Int("ranks", 24, "how many processes take part in the all-to-all")

func TestAllToAllAmongMoreProcessesThanCores(t *testing.T) {
	for _, link := range []string{"shm", "udp", "tcp"} {
		t.Run(link, func(t *testing.T) {
			h := newHost(t)
			h.compile(testdata+"all_to_all.c", "-O1 -libverbs -pthread")
			output := h.start(fmt.Sprintf("--link %s ./all_to_all %d", link, *ranks)).exits(0, " MiB").text()
			took, _ := strconv.Atoi(regexp.MustCompile(`(\d+) MiB`).FindStringSubmatch(output)[1])
			t.Logf("%d processes took %d MiB", *ranks, took)
			// The figure is the whole host's, so only a large node stands out from what else runs.
			if *ranks == 200 && took >= 4<<10 {
				t.Error("want under 4 GiB, with the 2.4 GiB of the program's own buffers")
			}
		})
	}
}

const (
	publicAddr  = "198.51.100.1"
	privateAddr = "172.17.0.2"
	clientAddr  = "192.168.1.2"
)

// cable joins two hosts, and routes the second's packets by way of the first.
func cable(router, h *host, name, routerAddr, addr string) {
	router.administer(fmt.Sprintf("ip link add %s type veth peer name eth0 netns %s && ip addr add %s/24 dev %[1]s && ip link set %[1]s up && echo 1 >/proc/sys/net/ipv4/ip_forward",
		name, h.pid, routerAddr))
	h.administer(fmt.Sprintf("ip addr add %s/24 dev eth0 && ip link set eth0 up && ip route add default via %s", addr, routerAddr))
}

// behindNATs returns a server of which only one TCP port is published, as a container's is, and a client
// that is masqueraded. Neither has a route to the other's own address.
func behindNATs(t *testing.T, published int) (server, client, clientsRouter *host) {
	gateway := newScratch(t).newNamespace()
	server = gateway.newNamespace()
	clientsRouter = gateway.newNamespace()
	client = gateway.newNamespace()
	cable(gateway, server, "inside", "172.17.0.1", privateAddr)
	cable(gateway, clientsRouter, "outside", publicAddr, "198.51.100.2")
	cable(clientsRouter, client, "inside", "192.168.1.1", clientAddr)
	gateway.administer(fmt.Sprintf(`nft 'table ip nat {
		chain in { type nat hook prerouting priority dstnat; ip daddr %s tcp dport %d dnat to %s:4791; }
		chain through { type filter hook forward priority filter; policy drop; ct status dnat accept; }
	}'`, publicAddr, published, privateAddr))
	clientsRouter.administer(`nft 'table ip nat { chain out { type nat hook postrouting priority srcnat; oifname eth0 masquerade random; }; }'`)
	return server, client, clientsRouter
}

func TestRpingWorksThroughNATsAndOnePublishedPort(t *testing.T) {
	for _, published := range []int{4791, 14791} {
		server, client, _ := behindNATs(t, published)
		// Other processes share the port with the one that listens.
		server.start("--link tcp --addr eth0 rping -s -p 9").listening()
		s := server.start("--link tcp --addr eth0 --allow 198.51.100.0/24 rping -s -C 100 -S 60000 -V").listening()
		client.start(fmt.Sprintf("--link tcp --addr eth0 --udp-port %d rping -c -a %s -C 100 -S 60000 -V", published, publicAddr)).exits(0).usedDevice()
		s.exits(0).usedDevice()
	}
}

func TestTheNVMeHostWorksThroughNATsThatForgetIt(t *testing.T) {
	server, client, clientsRouter := behindNATs(t, 4791)
	server.shell("exec softverbs nvmf serve disk.img --size 16M --link tcp --listen " + privateAddr + ":4420").listening()
	client.shell(fmt.Sprintf(`head -c 8M /dev/urandom >data && softverbs nvmf write %s data --link tcp &&
		softverbs nvmf read %[1]s --link tcp | head -c 8M | cmp - data`, publicAddr)).exits(0)

	server.start("--link tcp --addr eth0 rping -s -V").listening()
	c := client.start("--link tcp --addr eth0 --explain rping -c -V -v -a " + publicAddr).prints("rdma-ping-10:")
	// The next packet of each stream that exists now gets a reset, as from a NAT that has restarted.
	clientsRouter.administer(`nft 'table ip forget { chain through { type filter hook forward priority filter; ct state new ct mark set 1; ct mark 0 meta l4proto tcp reject with tcp reset; }; }'`)
	pings := func() int { return strings.Count(c.text(), "ping data") }
	c.prints("connected again")
	before := pings()
	c.until("went on", func() bool { return pings() > before+100 })
}

func TestASlowLinkCarriesLittleMoreThanThePayload(t *testing.T) {
	const payload = 2 << 20
	for _, link := range []string{"udp", "tcp"} {
		near := newScratch(t).newNamespace()
		far := near.newNamespace()
		cable(near, far, "slow", "10.9.0.1", "10.9.0.2")
		near.administer("tc qdisc add dev slow root tbf rate 10mbit burst 4k latency 50ms")
		arguments := "--link " + link + " --addr %s ib_write_bw -F -s 65536 -n 32 %s"
		s := far.start(fmt.Sprintf(arguments, "eth0", "")).listening()
		c := near.start(fmt.Sprintf(arguments, "slow", "10.9.0.2")).exits(0)
		s.exits(0)
		if sent, _ := c.counted("bytes_sent"); sent < payload || sent > payload*115/100 {
			t.Errorf("%s: %d bytes were sent for %d", link, sent, payload)
		}
	}
}
