package trace

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/fault"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
	"github.com/softverbs/softverbs/test/timeline/tracefile"
)

func TestATraceFollowsRequestsAcrossHosts(t *testing.T) {
	for _, link := range []string{"udp", "shm"} {
		ctx, path, udpPort := context.Background(), filepath.Join(t.TempDir(), "trace"), local.UDPPort(t)
		open := func(pid int, addr, faults string) *rdma.Device {
			tracer := New(path)
			tracer.pid = pid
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
		case e.Ph == phaseBegin:
			begun[e.ID2.Local] = e
		case e.Ph == phaseEnd && (start.Name != e.Name || start.TS > e.TS):
			t.Errorf("%+v ends %+v", e, start)
		case e.Ph == phaseEnd:
			delete(begun, e.ID2.Local)
		case e.Arrives && !e.Departs && (from.PID == 0 || from.PID == e.PID || from.TS > e.TS):
			t.Errorf("%+v comes from %+v", e, from)
		}
	}
	if len(begun) > 0 {
		t.Errorf("these never end: %+v", begun)
	}
}

// A killed process's write may stop at any page boundary, and other processes then append.
func FuzzAFileCutAtAnyBlockStaysValid(f *testing.F) {
	f.Add("heal", uint8(9))
	f.Add(strings.Repeat("\"}\n\xff<é", 400), uint8(3))
	f.Fuzz(func(t *testing.T, text string, count uint8) {
		path := filepath.Join(t.TempDir(), "trace")
		var out file
		must.Do(out.open(path))
		defer func() { must.Do(out.close()) }()
		for range count % 16 {
			out.add(&event{name: text, phase: phaseSlice, args: map[string]any{"cause": text}})
		}
		must.Do(out.write())
		if events := must.Get(tracefile.Read(path)); len(text) < 1<<16 && len(events) != 1+int(count%16) {
			t.Fatalf("the file has %d events", len(events))
		}
		for size := must.Get(os.Stat(path)).Size(); size > 0; size -= blockSize {
			must.Do(os.Truncate(path, size))
			out.add(&event{name: "later", phase: phaseSlice})
			must.Do(out.write())
			if events, err := tracefile.Read(path); err != nil || events[len(events)-1].Name != "later" {
				t.Fatalf("cut at %d: %v", size, err)
			}
		}
	})
}

func TestAnotherFileIsNotAppendedTo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	must.Do(os.WriteFile(path, []byte("[1]"), 0o600))
	if err := new(file).open(path); err == nil || !strings.Contains(err.Error(), "name another file") {
		t.Error(err)
	}
}
