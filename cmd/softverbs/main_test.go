package main

import (
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/softverbs/softverbs/test/local"
)

// TestMain puts softverbs on the PATH of every test.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"softverbs": main}) }

func TestCommandsAsTyped(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", WorkdirRoot: local.DurableDir(t), RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("SOFTVERBS_UDP_PORT", strconv.Itoa(int(local.UDPPort(t))))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"until": until, "hold-udp-port": holdUDPPort},
	})
}

// until runs a program until it succeeds, as it will once a server has started.
func until(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); ts.Exec(args[0], args[1:]...) != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("it never succeeded")
		}
	}
}

// holdUDPPort takes the script's port as another program would.
func holdUDPPort(ts *testscript.TestScript, _ bool, _ []string) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:"+ts.Getenv("SOFTVERBS_UDP_PORT"))
	ts.Check(err)
	ts.Defer(func() { _ = socket.Close() })
}
