package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const badNetwork = "--faults loss=2%,reorder=2%,duplicate=2% "

func TestProgramsGiveRightResultsOnABadNetwork(t *testing.T) {
	for _, link := range []string{"udp", "shm", "tcp"} {
		run := "--link " + link + " " + badNetwork
		for name, commands := range map[string][2]string{
			"write":  {"ib_write_bw -F -n 300", " 127.0.0.1"},
			"read":   {"ib_read_bw -F -n 300", " 127.0.0.1"},
			"send":   {"ib_send_bw -F -n 300", " 127.0.0.1"},
			"atomic": {"ib_atomic_bw -F -n 1000", " 127.0.0.1"},
		} {
			t.Run(link+" "+name, func(t *testing.T) {
				h := newHost(t)
				server, client := h.start(run+commands[0]).listening(), h.start(run+commands[0]+commands[1]).exits(0)
				if resent, _ := client.counted("retransmits"); resent == 0 {
					t.Error("no packet was resent")
				}
				server.exits(0)
			})
		}
		t.Run(link+" rping", func(t *testing.T) {
			h := newHost(t)
			h.start(run + "rping -s -V -S 20000").listening()
			h.start(run+"rping -c -V -v -C 100 -S 20000 -a 127.0.0.1").exits(0, "rdma-ping-99:")
		})
		t.Run(link+" rcopy", func(t *testing.T) {
			h := newHost(t)
			server := h.start(run + "rcopy").listening()
			h.shell("head -c 8M /dev/urandom >from").exits(0)
			h.start(run+"rcopy from 127.0.0.1:to").exits(0, "bytes in")
			server.until("wrote the file", func() bool { return h.command(t.Context(), "cmp", "-s", "from", "to").Run() == nil })
		})
		t.Run(link+" nvmf", func(t *testing.T) {
			h := newHost(t)
			h.shell("exec softverbs nvmf serve disk.img --size 8M " + run).prints("nvme connect")
			h.shell(fmt.Sprintf("head -c 8M /dev/urandom >from && softverbs nvmf write 127.0.0.1 from %s && softverbs nvmf read 127.0.0.1 %[1]s | cmp - from", run)).exits(0)
		})
	}
}

func TestInjectedFailuresReachAProgram(t *testing.T) {
	h := newHost(t)
	h.start("ib_write_bw -F").listening()
	h.start("--faults qp-fail=50 ib_write_bw -F 127.0.0.1").exits(1, "injected a QP failure at operation 50", "Completion with error")

	h.start("ibv_rc_pingpong -g 0 -n 100").listening()
	h.start("--faults port-down=20,port-up=100ms ibv_rc_pingpong -g 0 -n 100 127.0.0.1").exits(0, "injected a port failure", "100 iters")
}

func TestARefusedCallIsExplainedAndPacketsAreCaptured(t *testing.T) {
	h := newHost(t)
	h.start("--explain --profile mana ibv_ud_pingpong -g 0").exits(1, `softverbs: device profile "mana" lacks UD queue pairs`)
	h.start("--explain rping -c -C 1 -a 127.0.0.1").exits(255, "the connection with 127.0.0.1:7174 failed")

	h.pair("rping -s -C 1", "--capture wire.pcap env -C / rping -c -C 1 -a 127.0.0.1")
	if info, err := os.Stat(filepath.Join(h.dir, "wire.pcap")); err != nil || info.Size() < 1000 {
		t.Errorf("the capture is missing or short: %v", err)
	}
}

func TestEightBusyPollersAllMakeProgress(t *testing.T) {
	for _, link := range []string{"udp", "shm"} {
		h := newHost(t)
		var all []*process
		for _, peer := range []string{"", " 127.0.0.1"} {
			for pair, test := range []string{"ib_send_lat -n 2000", "ib_read_lat -n 2000", "ib_write_bw -n 2000", "ib_send_bw -n 2000"} {
				port := 19000 + pair
				p := h.start(fmt.Sprint("--link ", link, " taskset -c 0,1 ", test, " -F -p ", port, peer))
				all = append(all, p)
				if peer == "" {
					p.until("listened", func() bool { return strings.Contains(h.administer("cat /proc/net/tcp*"), fmt.Sprintf(":%04X ", port)) })
				}
			}
		}
		for _, p := range all {
			if failed, _ := p.exits(0).counted("error_completions"); failed > 0 {
				t.Errorf("%s had %d error completions", p.line, failed)
			}
		}
	}
}

func TestAnIdleConnectionCostsUnderOnePercentOfACore(t *testing.T) {
	h := newHost(t)
	server := h.shell("exec softverbs log serve log --size 1M").prints("7471")
	writer := h.shell("sleep 60 | softverbs log append 127.0.0.1:7471 -")
	writer.until("connected", func() bool { return strings.Contains(h.administer("softverbs stat"), "RTS") })
	used := func() (total time.Duration) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", server.cmd.Process.Pid))
		for _, thread := range threads {
			text, _ := os.ReadFile(thread)
			first, _, _ := strings.Cut(string(text), " ")
			nanoseconds, _ := strconv.Atoi(first)
			total += time.Duration(nanoseconds)
		}
		return total
	}
	const span = 4 * time.Second
	before := used()
	time.Sleep(span)
	spent := used() - before
	t.Logf("%v in %v", spent, span)
	if spent == 0 || spent > span/100 {
		t.Error("that is none, or more than 1%")
	}
}
