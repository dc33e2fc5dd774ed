package programs

import (
	"fmt"
	"syscall"
	"testing"
)

const testdata = "test/programs/testdata/"

func TestLibrpmaWritesFlushesAndReadsBack(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"rpma.c", "-lrpma")
	h.pair("./rpma", "./rpma client")
}

func TestLibrariesAreReachedByDlopen(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"loader.c", "-ldl")
	h.start("./loader").exits(0).usedDevice()
}

func TestServerForksUnderLoadAndKeepsItsSignals(t *testing.T) {
	for name, flags := range map[string]string{"plain": "", "sanitized": "-fsanitize=address"} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.compile(testdata+"snapshot.c", flags+" -lrdmacm -libverbs")
			// The program exits without clean-up on purpose.
			server := h.shell("ASAN_OPTIONS=detect_leaks=0 exec softverbs run ./snapshot").listening()
			h.shell("ASAN_OPTIONS=detect_leaks=0 exec softverbs run ./snapshot client").exits(0).usedDevice()
			_ = server.prints("snapshot 6 saved").cmd.Process.Signal(syscall.SIGTERM)
			if _, processes := server.exits(0, "terminated").counted("packets_sent"); processes != 7 {
				t.Errorf("%d processes used a device, not the server and its 6 children", processes)
			}
		})
	}
}

func TestThreadsShareADomainAcrossShards(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"threads.c", "-libverbs -pthread")
	for _, link := range []string{"udp", "shm", "tcp"} {
		for shards := 1; shards <= 3; shards++ {
			h.start(fmt.Sprintf("--link %s --shards %d ./threads 3", link, shards)).exits(0, fmt.Sprintf("on %d shards", shards)).usedDevice()
		}
	}
}

func TestConnectionsEndCleanlyAcrossShards(t *testing.T) {
	eachPair(t, map[string][2]string{
		"ucmatose": {"--shards 4 ucmatose -c 8", "--shards 3 ucmatose -c 8 -s 127.0.0.1"},
		"udaddy":   {"--shards 4 udaddy -c 8", "--shards 3 udaddy -c 8 -s 127.0.0.1"},
	})
}

func TestGoProgramCallsVerbsThroughCgo(t *testing.T) {
	h := newHost(t)
	h.buildGo(testdata+"cgo", "CGO_ENABLED=1")
	h.start("./cgo").exits(0, "recovered: runtime error").usedDevice()
}

func TestSignatureKeysWorkThroughTheHeader(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"keys.c", fmt.Sprintf("-I'%s/include' -L%s/lib -lsoftverbs", repository, installed))
	h.start("./keys").exits(0).usedDevice()
	h.start("--profile rxe ./keys").exits(1, "Operation not supported")
}

func TestDurableExampleNeedsFlush(t *testing.T) {
	h := newHost(t)
	h.compile("examples/c/durable.c", newHeaders+" -lrdmacm -libverbs")
	server := h.start("./durable serve log.bin").listening()
	h.start("--profile cx7 ./durable append 127.0.0.1 record").exits(1, "Operation not supported")
	h.start("./durable append 127.0.0.1 record").exits(0, "6 bytes are durable").usedDevice()
	if syncs, _ := server.exits(0).counted("syncs"); syncs != 2 {
		t.Errorf("the server synced %d times, not once for each FLUSH", syncs)
	}
	if file := h.administer("head -c 14 log.bin"); file != "\x06\x00\x00\x00\x00\x00\x00\x00record" {
		t.Errorf("the file starts with %q", file)
	}
}

func TestRunIsTransparent(t *testing.T) {
	h := newHost(t)
	if text := h.start("sh -c 'exit 42'").exits(42).text(); text != "" {
		t.Errorf("run printed %q", text)
	}
	h.start("no-such-program").exits(127, "can't run no-such-program")
	h.start("--addr 203.0.113.1 ibv_devinfo").exits(255, "no network interface has the address")
	h.start("ldconfig --version").exits(0, "is statically linked")
	h.start("mount --version").exits(0, "is setuid")
	h.shell(`eval "$(softverbs env --addr 127.0.0.9)" && ibv_devinfo -v`).exits(0, "::ffff:127.0.0.9")
	h.shell(fmt.Sprintf(`mkdir 'a b' && cp -r %s/bin %[1]s/lib 'a b' && 'a b/bin/softverbs' run ibv_devices`, installed)).exits(0, "softverbs0")
}

func TestWildcardServerIsReachedAtLocalhost(t *testing.T) {
	eachPair(t, map[string][2]string{
		"another address": {"--addr " + ownAddr + " rping -s -C 2", "--addr " + ownAddr + " rping -c -C 2 -a 127.0.0.1"},
		"IPv6":            {"rping -s -C 2 -a ::", "rping -c -C 2 -a ::1"},
		"a neighbour":     {"rping -s -C 2", "--addr 127.0.0.2 rping -c -C 2 -a 127.0.0.1"},
	})
}

func TestSixtyFourProcessesShareAnAddress(t *testing.T) {
	h := newHost(t)
	server := h.start("ucmatose -c 64 -C 2").listening()
	// The server sends nothing until all have connected.
	clients := h.start(`sh -c 'for i in $(seq 64); do ucmatose -s 127.0.0.1 -C 2 & done; wait'`).exits(0)
	server.exits(0).usedDevice()
	if _, processes := clients.counted("packets_sent"); processes != 64 {
		t.Errorf("%d clients used the device\n%s", processes, clients.text())
	}
}

func TestAWaitForAnEventEndsAtASignalOrACancellation(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"interrupt.c", "-libverbs -pthread")
	h.start("./interrupt").exits(0)
}

func TestAWaitOutlastsItsChannel(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"closing.c", "-lrdmacm -pthread")
	h.start("./closing").exits(0)
}

func TestRselectKeepsSelectsLimits(t *testing.T) {
	h := newHost(t)
	h.compile(testdata+"select.c", "-lrdmacm -pthread")
	h.start("./select").exits(0)
}
