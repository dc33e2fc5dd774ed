package programs

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func TestPyverbsSuitePasses(t *testing.T) {
	h := newHost(t)
	h.administer(fmt.Sprintf("cp '%s'/pyverbs-* .", filepath.Join(repository, "test/lab")))
	if testedProfile == "cx7" {
		h.administer("sed -i /atomic_write/d pyverbs-rxe-passes.txt") // A ConnectX has no ATOMIC WRITE.
	}
	p := h.start("--addr "+ownAddr+" ./pyverbs-suite").exits(0, " 0 fail", "; 0 of rxe's passes missed")
	p.usedDevice()
	if passed, _ := strconv.Atoi(regexp.MustCompile(`(\d+) pass,`).FindStringSubmatch(p.text())[1]); passed < 141 && testedProfile == "" {
		t.Errorf("only %d tests pass\n%s", passed, p.text())
	}
	if xrc := regexp.MustCompile(`(?m)^pass .*xrc`).FindAllString(p.text(), -1); len(xrc) < 7 && testedProfile != "rxe" {
		t.Errorf("only these XRC tests pass: %v", xrc)
	}
}

func TestRDMACoreProgramsRun(t *testing.T) {
	for name, bin := range map[string]string{"debian": "/usr/bin/", "conda-forge": newRDMACore + "/bin/"} {
		t.Run(name, func(t *testing.T) {
			pairs := map[string][2]string{
				"rping":       {bin + "rping -s -V -C 20", bin + "rping -c -V -C 20 -a 127.0.0.1"},
				"ucmatose":    {bin + "ucmatose -c 8", bin + "ucmatose -c 8 -s 127.0.0.1"},
				"udaddy":      {bin + "udaddy", bin + "udaddy -s 127.0.0.1"},
				"rdma_server": {bin + "rdma_server", bin + "rdma_client"},
				"rstream":     {bin + "rstream -T v -S 100000 -C 50", bin + "rstream -T v -S 100000 -C 50 -s 127.0.0.1"},
				"rstream-nb":  {bin + "rstream -T n -S 64 -C 2000", bin + "rstream -T a -S 64 -C 2000 -s 127.0.0.1"},
				"riostream":   {bin + "riostream -T v -S 4096 -C 50", bin + "riostream -T v -S 4096 -C 50 -s 127.0.0.1"},
			}
			for _, kind := range []string{"rc", "uc", "ud", "srq"} {
				command := bin + "ibv_" + kind + "_pingpong -g 0 -c -n 200"
				pairs[kind+"_pingpong"] = [2]string{command, command + " 127.0.0.1"}
			}
			eachPair(t, pairs)
			t.Run("ibv_devinfo", func(t *testing.T) {
				newHost(t).start(bin+"ibv_devinfo -v").exits(0, "softverbs0", "PORT_ACTIVE", "::ffff:127.0.0.1, RoCE v2")
			})
			t.Run("mckey", func(t *testing.T) {
				h, command := newHost(t), "--addr "+ownAddr+" stdbuf -oL "+bin+"mckey -m 239.1.2.3 -b "+ownAddr
				receiver := h.start(command).prints("joined")
				h.start(command + " -s").exits(0).usedDevice()
				receiver.exits(0, "data transfers complete").usedDevice()
			})
			t.Run("rcopy", func(t *testing.T) {
				h := newHost(t)
				h.administer("head -c 3000000 /dev/urandom >original && chmod 666 original")
				h.start(bin + "rcopy").listening()
				h.start(bin + "rcopy original 127.0.0.1:copy").exits(0).usedDevice()
				h.administer("cmp original copy")
			})
		})
	}
}

func TestPerftestRuns(t *testing.T) {
	pairs := map[string][2]string{}
	for _, operation := range []string{"write", "read", "send", "atomic"} {
		for _, measure := range []string{"bw", "lat"} {
			for _, options := range []string{"", " -R", " -e", " -R -e"} {
				if operation == "write" && options != "" && options != " -R" {
					continue // perftest has no events for WRITE.
				}
				command := "ib_" + operation + "_" + measure + options
				pairs[command] = [2]string{command + " -F -n 200", command + " -F -n 200 127.0.0.1"}
			}
		}
	}
	eachPair(t, pairs)
}

func TestLibrariesRun(t *testing.T) {
	const (
		fabric = "fi_pingpong -p verbs -I 20 -S 1024 -c"
		ucx    = "env UCX_TLS=rc_verbs,ud_verbs ucx_perftest"
		fio    = "fio --name=rdma --ioengine=rdma --port=8998 --bs=64k --size=8m --iodepth=4 --thread"
	)
	eachPair(t, map[string][2]string{
		"qperf":             {"qperf", "qperf -t 1 -cm1 127.0.0.1 rc_bw rc_lat rc_rdma_write_bw rc_rdma_read_lat quit"},
		"fi_pingpong dgram": {fabric, fabric + " " + ownAddr},
		"fi_pingpong msg":   {fabric + " -e msg", fabric + " -e msg " + ownAddr},
		"ucx tag":           {ucx, ucx + " 127.0.0.1 -t tag_bw -s 100000 -n 200 -w 10"},
		"ucx put":           {ucx, ucx + " 127.0.0.1 -t ucp_put_lat -n 200 -w 10"},
		"fio":               {fio + " --rw=read", fio + " --rw=write --hostname=127.0.0.1 --verb=write"},
	})
}

func TestHPCCPassesOnSixRanksInThreeNamespaces(t *testing.T) {
	hub := newScratch(t)
	// The launcher and its ranks must be one user.
	if !hub.rootless {
		hub.enter = asNobody
		hub.rootless = true
	}
	hub = hub.newNamespace()
	hub.administer("ip link add switch type bridge && ip addr add 192.0.2.254/24 dev switch && ip link set switch up")
	var ranks string
	for i := 1; i <= 3; i++ {
		node := hub.newNamespace()
		hub.administer(fmt.Sprintf("ip link add port%d type veth peer name wire netns %s && ip link set port%[1]d master switch up", i, node.pid))
		node.administer(fmt.Sprintf("ip addr add 192.0.2.%d/24 dev wire && ip link set wire up", i))
		ranks += fmt.Sprintf(" : -n 2 nsenter --net --target %s $user softverbs %s --addr 192.0.2.%d hpcc", node.pid, *launcher, i)
	}
	// The launcher must enter namespaces, so the ranks alone give up their rights.
	hub.administer(fmt.Sprintf(`user='%s'
		sed -E -e 's/^1000( +Ns)/256\1/' -e 's/^80( +NBs)/32\1/' -e 's/^2( +Qs)/3\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
		export SOFTVERBS_COUNTERS=counters UCX_TLS=rc_verbs,ud_verbs,self PMIX_MCA_gds=hash PMIX_MCA_psec=none
		export PMIX_MCA_ptl_tcp_remote_connections=1 PMIX_MCA_ptl_tcp_if_include=switch
		timeout 140 mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ucx --mca osc ucx --mca btl self \
			--mca pml_ucx_tls any --mca pml_ucx_devices any --mca mpi_yield_when_idle 1 %s
		grep -q '^Success=1' hpccoutf.txt
		! grep FAILED hpccoutf.txt`, strings.Join(hub.asUser(), " "), ranks[3:]))
	if _, ranks := (&process{host: hub, counters: hub.dir + "/counters"}).counted("packets_sent"); ranks != 6 {
		t.Errorf("%d ranks sent packets through their device, not 6", ranks)
	}
}
