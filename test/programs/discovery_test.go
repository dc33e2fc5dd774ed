package programs

import (
	"regexp"
	"testing"
)

func TestLinuxsToolsShowTheDevices(t *testing.T) {
	const both = "--addr wire --addr end "
	h := newHost(t)
	h.administer("ip link add spare type veth")
	h.start("rdma link").exits(0, "link softverbs0/1 state ACTIVE physical_state LINK_UP netdev lo")
	h.start("--addr wire --addr spare rdma link").exits(0, "LINK_UP netdev wire", "softverbs1/1 state DOWN physical_state DISABLED netdev spare")
	h.start(both+"rdma -d dev").exits(0, "1: softverbs1: node_type ca fw 1.0.0 node_guid 0273:76", "XRC")
	h.start("rdma system").exits(0, "copy-on-fork on")
	h.start("rdma link delete softverbs0").exits(1, "Operation not supported")
	h.start(both+"ibstat").exits(0, "CA 'softverbs0'", "CA 'softverbs1'", "State: Active", "Port GUID: 0x0000ffffc0000201")
	h.start(both+"ibstatus").exits(0, "device 'softverbs1' port 1", "0000:ffff:c000:0201", "4: ACTIVE")
	for _, shell := range []string{"dash", "bash"} {
		h.start(shell+` -c 'cd /sys/class/infiniband && readlink -f * && cd soft*/ports/1 && [ -r state ] && read state <state && echo $state'`).
			exits(0, "/sys/devices/virtual/infiniband/softverbs0\n4: ACTIVE\n")
	}
}

func TestRDMAShowsTheResourcesAndCountersOfOtherProcesses(t *testing.T) {
	const both = "--addr wire --addr end "
	h := newHost(t)
	h.start("--addr wire rping -s").listening()
	h.start("--addr wire stdbuf -oL rping -c -v -a " + ownAddr).prints("ping data")
	for command, pattern := range map[string]string{
		"resource":            `softverbs0: pd 4 cq 2 qp 2 cm_id 3 mr \d+ ctx 2 srq 0 \n1: softverbs1: pd 0 cq 0 qp 0 `,
		"resource show qp":    `rqpn \d+ type RC state RTS .* pdn \d+ pid \d+ comm rping`,
		"resource show cm_id": `(?s)state LISTEN ps TCP .*src-addr 0.0.0.0:7174.*state CONNECT .*dst-addr 192.0.2.1:7174`,
		"resource show cq":    `cqe 32 users 2 `,
		"resource show mr":    `mrlen 64 `,
		"resource show pd":    `users [1-9]`,
		"statistic":           `softverbs0/1 .* sent_pkts [1-9].*\nlink softverbs1/1 .* sent_pkts 0 `,
		"statistic qp mode":   `auto off`,
	} {
		if text := h.start(both + "rdma " + command).exits(0).text(); !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("rdma %s lacks %s\n%s", command, pattern, text)
		}
	}
}
