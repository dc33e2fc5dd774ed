package preload

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow")
	}
}

// denying returns what goes before a command to deny it some facilities.
func denying(names ...string) string {
	return fmt.Sprintf("'%s' %s %s", os.Args[0], denyCommand, strings.Join(names, ","))
}

// expectOutput runs a command line, which must succeed and print a match for each pattern.
func expectOutput(t *testing.T, line string, patterns ...string) {
	t.Helper()
	status, output := shell(t, line)
	if status == skipStatus {
		t.Skip(output)
	}
	if status != 0 {
		t.Fatalf("%s: status %d\n%s", line, status, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Errorf("%s: no match for %q in\n%s", line, pattern, output)
		}
	}
}

// inSandbox runs two processes over each link, once with queues set up by hand and once through the
// connection manager with large messages.
func inSandbox(t *testing.T, traffic program, sandbox string) {
	for _, link := range []string{"--link udp", "--link auto"} {
		cCase{name: "send_to_peer", flags: link, outside: sandbox}.check(t, traffic.path)
		expectOutput(t, sandbox+" softverbs bench write --size 256KiB --depth 4 --duration 50ms "+link, "b/s")
	}
}

func TestDevicesWorkWithoutEachOptionalFacilityAndDoctorSaysWhatIsLost(t *testing.T) {
	skipIfShort(t)
	traffic := compile(t, "traffic.c")
	for name := range denials {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inSandbox(t, traffic, denying(name))
			if check, _, _ := strings.Cut(name, "/"); check != "" {
				expectOutput(t, denying(name)+" softverbs doctor", "^warning +"+check+" .*\n +Fix: ")
			}
		})
	}
	t.Run("all", func(t *testing.T) {
		all := denying(slices.Collect(maps.Keys(denials))...)
		inSandbox(t, traffic, all)
		expectOutput(t, all+" softverbs demo")
	})
}

// pingPair is a script in which one softverbs command serves rping, and another connects once it listens.
// The server has made the group of the address by then.
func pingPair(server, client string) string {
	return fmt.Sprintf(`%s -- stdbuf -oL rping -s -d -V -C 3 -a 127.0.0.1 >server.log 2>&1 &
		until grep -q rdma_listen server.log; do kill -0 $! || { cat server.log; exit 1; }; sleep 0.05; done
		%s -- rping -c -v -V -C 3 -a 127.0.0.1 && wait $!`, server, client)
}

const thirdPing = "ping data: rdma-ping-2"

func TestAProcessOutsideASandboxJoinsOneInside(t *testing.T) {
	compile(t, "traffic.c")
	needs(t, "command -v rping && "+denying("gso")+" true")
	expectOutput(t, pingPair(denying("steering/bpf")+" softverbs run --link udp", "softverbs run --link udp"), thirdPing)
}

func TestDevicesWorkUnderGVisor(t *testing.T) {
	skipIfShort(t)
	traffic := compile(t, "traffic.c")
	gVisor := "env -u TMPDIR runsc --root " + t.TempDir() + " --platform ptrace --network none --ignore-cgroups do"
	needs(t, "command -v rping && unshare --net "+gVisor+" true")
	// gVisor writes to a file at its own offset, so the output goes through a pipe.
	script := t.TempDir() + "/script"
	lines := []string{
		"set -e", "cd $(mktemp -d)", "softverbs doctor", "softverbs demo",
		"softverbs bench write --size 256KiB --depth 4 --duration 50ms --link udp",
		"softverbs check -- " + traffic.path + " send_to_peer",
	}
	for _, link := range []string{"udp", "shm", "tcp"} {
		lines = append(lines, pingPair("softverbs run --link "+link, "softverbs run --link "+link)+" || exit", "rm server.log")
	}
	if err := os.WriteFile(script, []byte(strings.Join(append(lines, "echo all passed\n"), "\n")), 0o644); err != nil {
		t.Fatal(err)
	}
	expectOutput(t, "unshare --net "+gVisor+" sh "+script+" 2>&1 | cat", "^warning +steering", "^all passed")
}

func TestAProgramThatUsesMuslIsToldWhyItCantRun(t *testing.T) {
	compile(t, "traffic.c")
	needs(t, "command -v musl-gcc")
	expectOutput(t, `echo 'int main(void) { return 0; }' | musl-gcc -xc - -o program && softverbs run -- ./program; echo "status $?"`,
		"program uses musl.*glibc 2.28", "^status 126")
}
