package programs

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func TestISERTargetListensOnBothWildcardsAndServes(t *testing.T) {
	const (
		socket = "TGT_IPC_SOCKET=$PWD/tgt "
		target = "iqn.2026-01.test:disk"
	)
	h := newHost(t)
	h.administer("truncate -s 16M disk && chmod 666 disk")
	h.shell(socket + "exec softverbs run tgtd --foreground").prints("bs_init").listening()
	// Over iSER, tgtd wants the initiator allowed both by address and by name.
	for _, arguments := range []string{
		"--mode target --op new --targetname " + target, "--mode logicalunit --op new --lun 1 --backing-store $PWD/disk",
		"--mode target --op bind --initiator-address ALL", "--mode target --op bind --initiator-name iqn.2010-11.libiscsi:iscsi-perf",
	} {
		h.shell(socket + "tgtadm --lld iser --tid 1 " + arguments).exits(0)
	}
	for _, portal := range []string{ownAddr, "[::1]"} {
		h.start(fmt.Sprintf("iscsi-perf -t 1 'iser://%s/%s/1'", portal, target)).exits(0, "iops average").usedDevice()
	}
}

func TestUCXUsesTwoDevicesAtOnce(t *testing.T) {
	const (
		perftest    = "--addr all env UCX_TLS=rc_verbs,ud_verbs ucx_perftest"
		size, count = 1 << 20, 40
	)
	near := newScratch(t).newNamespace()
	far := near.newNamespace()
	for n := 1; n <= 2; n++ {
		near.administer(fmt.Sprintf("ip link add rail%d type veth peer name rail%[1]d netns %s", n, far.pid))
		for i, h := range []*host{near, far} {
			h.administer(fmt.Sprintf("ip addr add 10.%d.0.%d/24 dev rail%[1]d && ip link set rail%[1]d up", n, i+1))
		}
	}
	server := far.start(perftest).listening()
	near.start(fmt.Sprintf("%s 10.1.0.2 -t tag_bw -s %d -n %d -w 1", perftest, size, count)).exits(0).usedDevice()
	server.exits(0).usedDevice()
	for _, rail := range []string{"rail1", "rail2"} {
		const sentBytesColumn = 9
		sent, _ := strconv.Atoi(strings.Fields(near.administer("grep " + rail + " /proc/net/dev"))[sentBytesColumn])
		if sent < size*count/4 {
			t.Errorf("%s carried %d bytes of %d", rail, sent, size*count)
		}
	}
}
