package interop

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/softverbs/softverbs/test/lab"
	"github.com/softverbs/softverbs/test/must"
)

func TestTsharkDecodesOurPackets(t *testing.T) {
	l := lab.Use(t)
	file := filepath.Join(t.TempDir(), "wire.pcap")
	capture := l.HostCommand("tcpdump", "-Z", "root", "--immediate-mode", "-B", "65536", "-i", "tap0", "-w", file, "udp port 4791")
	messages := must.Get(capture.StderrPipe())
	// The lab's script stands between us and the capture, so both get a process group.
	capture.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must.Do(capture.Start())
	stop := sync.OnceFunc(func() {
		must.Do(syscall.Kill(-capture.Process.Pid, syscall.SIGINT))
		_ = capture.Wait()
	})
	t.Cleanup(stop)
	must.Get(bufio.NewReader(messages).ReadString('\n')) // "listening on"

	// A capture would show a GSO batch as one datagram.
	p := newPair(t, l, setup{noOffload: true})
	p.connect(true)
	p.everyOperation()
	p.disconnect(true)
	stop()

	// The payloads are random, so tshark must not guess at protocols inside them.
	tshark := func(filter, field string) []string {
		args := []string{"-r", file, "-Y", "ip.src == " + lab.HostAddr.String() + " && " + filter, "-T", "fields", "-e", field}
		// This heuristic's protocol, ethertype, can't be turned off.
		args = append(args, "--disable-heuristic", "eth_over_ib")
		for line := range strings.Lines(string(must.Get(exec.Command("tshark", "-G", "heuristic-decodes").Output()))) {
			if fields := strings.Fields(line); fields[0] == "infiniband.payload" && fields[1] != "infiniband" {
				args = append(args, "--disable-protocol", fields[1])
			}
		}
		return slices.Compact(slices.Sorted(strings.FieldsSeq(string(must.Get(exec.Command("tshark", args...).Output())))))
	}
	if bad := tshark("(_ws.malformed || _ws.expert.severity >= warning || !infiniband)", "frame.number"); len(bad) > 0 {
		t.Errorf("tshark finds fault with frames %v, of which the first holds %v: %v", bad,
			tshark("frame.number == "+bad[0], "frame.protocols"), tshark("frame.number == "+bad[0], "_ws.expert.message"))
	}
	opcodes := tshark("infiniband", "infiniband.bth.opcode")
	for want := range strings.FieldsSeq("0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 28 29 100") {
		if !slices.Contains(opcodes, want) {
			t.Errorf("tshark saw no opcode %s among %v", want, opcodes)
		}
	}
}
