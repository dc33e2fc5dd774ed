package trace_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/fault"
	"github.com/softverbs/softverbs/internal/fault/trace"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
	"github.com/softverbs/softverbs/test/timeline/tracefile"
)

func TestATraceFollowsRequestsAcrossHosts(t *testing.T) {
	for _, link := range []string{"udp", "shm", "tcp"} {
		ctx, path, udpPort := context.Background(), filepath.Join(t.TempDir(), "trace"), local.UDPPort(t)
		open := func(pid int, addr, faults string) *rdma.Device {
			tracer := trace.New(path)
			tracer.SetPID(pid)
			inject := fault.Inject(must.Get(fault.ParseFaults(faults)), nil, func(cause error) { tracer.Fault(cause.Error()) })
			config := device.Config{Addrs: []string{addr}, UDPPort: udpPort, Link: link, Instruments: []device.Instrument{inject, tracer.Instrument}}
			return bridge.Wrap(must.Get(device.OpenShard(config))).(*rdma.Device)
		}
		server, client := open(10, "127.0.0.2", ""), open(20, "127.0.0.3", "port-down=2,port-up=30ms,fail=request:3:REM_OP_ERR")
		listener, served := must.Get(server.Listen(0)), make(chan error)
		go func() {
			conn := must.Get(listener.Accept(ctx, rdma.ConnOptions{}))
			for client.Counters()["rnr_received"] == 0 {
				time.Sleep(time.Millisecond)
			}
			_, first := conn.Receive(ctx)
			_, second := conn.Receive(ctx)
			served <- errors.Join(first, second)
		}()
		conn := must.Get(client.Dial(ctx, listener.Addr().String(), rdma.ConnOptions{}))
		must.Do(errors.Join(conn.Do(ctx, rdma.SendInline(nil)), conn.Do(ctx, rdma.SendInline(nil)), <-served))
		if err := conn.Do(ctx, rdma.SendInline(nil)); !errors.Is(err, rdma.RemoteOperationError) {
			t.Fatal(err)
		}
		must.Do(errors.Join(client.Close(), server.Close()))

		events := must.Get(tracefile.Read(path))
		checkEndsMatch(t, events)
		var all strings.Builder
		for _, e := range events {
			cause, _ := e.Args["cause"].(string)
			all.WriteString(e.Name + " " + cause + "\n")
		}
		for _, want := range []string{
			"send REQ", "receive REP", "established", "disconnected", "RTS", "\nSEND", "unpolled SEND", "unpolled receive", "receive RNR NAK", "RNR wait",
			"injected a port failure", "port error", "lost RC SEND", "retry after a timeout", "receive ACK", "--faults made it fail",
		} {
			if !strings.Contains(all.String(), want) {
				t.Errorf("on %s, the trace lacks %q:\n%s", link, want, &all)
			}
		}
	}
}

// checkEndsMatch wants each span ended, and each arrow to have left another process before it arrives.
func checkEndsMatch(t *testing.T, events []tracefile.Event) {
	begun, departed := map[string]tracefile.Event{}, map[string]tracefile.Event{}
	for _, e := range events {
		if e.Departs && !e.Arrives {
			departed[e.Arrow] = e
		}
	}
	for _, e := range events {
		start, from := begun[e.ID2.Local], departed[e.Arrow]
		switch {
		case e.Ph == "b":
			begun[e.ID2.Local] = e
		case e.Ph == "e" && (start.Name != e.Name || start.TS > e.TS):
			t.Errorf("%+v ends %+v", e, start)
		case e.Ph == "e":
			delete(begun, e.ID2.Local)
		case e.Arrives && !e.Departs && (from.PID == 0 || from.PID == e.PID || from.TS > e.TS):
			t.Errorf("%+v comes from %+v", e, from)
		}
	}
	if len(begun) > 0 {
		t.Errorf("these never end: %+v", begun)
	}
}
