package rdmatest_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

// These are examples of finding bugs: each program is run with a bug planted, and without.

var ctx = context.Background()

// connect gives a new client the server's memory.
func connect(f *rdmatest.Fabric, server *rdmatest.Host, memory []byte, access rdma.Access) (client, served *rdma.Conn, remote rdma.Remote) {
	listener := must.Get(server.Device().Listen(0))
	accepted := server.Go(func() { served = must.Get(listener.Accept(ctx, rdma.ConnOptions{})) })
	client = must.Get(f.NewHost(rdmatest.HostOptions{}).Device().Dial(ctx, listener.Addr().String(), rdma.ConnOptions{}))
	accepted()
	return client, served, must.Get(served.Register(memory, rdma.LocalWrite|rdma.RemoteWrite|access)).Remote()
}

// tinyLog's first word counts its 32-byte records. It returns the power cut that it doesn't survive.
func tinyLog(f *rdmatest.Fabric, edit func(requests []rdma.Request, record rdma.Remote) []rdma.Request) error {
	const size = 32
	recordNumber := func(n uint64) []byte { return bytes.Repeat([]byte{byte('a' + n)}, size) }
	server := f.NewHost(rdmatest.HostOptions{})
	file := server.NewFile(make([]byte, 4096))
	conn, _, log := connect(f, server, file.Bytes(), rdma.FlushGlobal|rdma.FlushPersistent)

	var acknowledged uint64
	return file.CutEverywhere(func() {
		for ; acknowledged < 3; acknowledged++ {
			record := log.Slice(8+acknowledged*size, 8+(acknowledged+1)*size)
			must.Do(conn.Do(ctx, edit([]rdma.Request{
				rdma.WriteInline(recordNumber(acknowledged), record),
				rdma.Flush(record, rdma.Persistent),
				rdma.AtomicWrite(log, acknowledged+1),
				rdma.Flush(log.Slice(0, 8), rdma.Persistent),
			}, record)...))
		}
	}, func(image []byte) error {
		count := binary.NativeEndian.Uint64(image)
		if count < acknowledged {
			return fmt.Errorf("%d records were acknowledged, but %d are there", acknowledged, count)
		}
		for n := range count {
			if !bytes.Equal(image[8+n*size:][:size], recordNumber(n)) {
				return fmt.Errorf("record %d is torn", n)
			}
		}
		return nil
	})
}

func TestPowerCutsFindMissingFlushes(t *testing.T) {
	for name, c := range map[string]struct {
		edit     func(r []rdma.Request, record rdma.Remote) []rdma.Request
		says     string
		lostWord func(offset int) bool
	}{
		"correct": {edit: func(r []rdma.Request, _ rdma.Remote) []rdma.Request { return r }},
		"no first FLUSH": {
			func(r []rdma.Request, _ rdma.Remote) []rdma.Request { return append(r[:1], r[2:]...) },
			"record 0 is torn", func(offset int) bool { return offset >= 8 && offset < 40 },
		},
		"no second FLUSH": {
			func(r []rdma.Request, _ rdma.Remote) []rdma.Request { return r[:3] },
			"1 records were acknowledged, but 0 are there", func(offset int) bool { return offset == 0 },
		},
		"visibility in place of persistence": {
			func(r []rdma.Request, record rdma.Remote) []rdma.Request {
				r[1] = rdma.Flush(record, rdma.Global)
				return r
			},
			"record 0 is torn", func(offset int) bool { return offset >= 8 && offset < 40 },
		},
	} {
		t.Run(name, func(t *testing.T) {
			rdmatest.Run(t, rdmatest.Options{Faults: rdmatest.Faults{Loss: 0.02}}, func(f *rdmatest.Fabric) {
				err := tinyLog(f, c.edit)
				if c.says == "" {
					must.Do(err)
					return
				}
				cut, found := errors.AsType[*rdmatest.CutError](err)
				if !found || !strings.Contains(err.Error(), c.says) || len(cut.Lost) != 1 || cut.Lost[0].Length != 8 || !c.lostWord(cut.Lost[0].Offset) {
					t.Fatalf("got %v, want the loss of one word and %q", err, c.says)
				}
			})
		})
	}
}

func TestAPowerCutLosesOnlyWhatIsUnflushedAndACrashNothing(t *testing.T) {
	outcomes := map[string]bool{}
	for seed := uint64(1); seed <= 40; seed++ {
		rdmatest.Run(t, rdmatest.Options{Seed: seed}, func(f *rdmatest.Fabric) {
			server := f.NewHost(rdmatest.HostOptions{})
			memory := server.NewFile([]byte("........--------========")).Bytes()
			conn, _, remote := connect(f, server, memory, rdma.FlushPersistent)
			must.Do(conn.Do(ctx, rdma.WriteInline([]byte("AAAAAAAABBBBBBBBCCCCCCCC"), remote), rdma.Flush(remote.Slice(8, 16), rdma.Persistent)))
			server.Crash()
			if string(memory) != "AAAAAAAABBBBBBBBCCCCCCCC" {
				t.Fatalf("a crash left %s", memory)
			}
			server.PowerCut()
			outcomes[string(memory)] = true
		})
	}
	want := map[string]bool{
		"AAAAAAAABBBBBBBBCCCCCCCC": true, "........BBBBBBBBCCCCCCCC": true, "AAAAAAAABBBBBBBB========": true, "........BBBBBBBB========": true,
	}
	if fmt.Sprint(outcomes) != fmt.Sprint(want) {
		t.Fatalf("power cuts left %v", outcomes)
	}
}

func TestRelaxedOrderingExposesALastBytePoller(t *testing.T) {
	message := bytes.Repeat([]byte{7}, 256)
	pollLastByte := func(f *rdmatest.Fabric, memory []byte, _ *rdma.Conn) {
		for memory[len(message)-1] == 0 {
			f.Sleep(time.Microsecond)
		}
	}
	pollCommitWord := func(f *rdmatest.Fabric, memory []byte, _ *rdma.Conn) {
		for memory[len(message)] == 0 {
			f.Sleep(time.Microsecond)
		}
	}
	awaitCompletion := func(_ *rdmatest.Fabric, _ []byte, conn *rdma.Conn) { must.Get(conn.Receive(ctx)) }
	for name, c := range map[string]struct {
		access rdma.Access
		wait   func(*rdmatest.Fabric, []byte, *rdma.Conn)
		whole  bool
	}{
		"last byte, relaxed":    {rdma.RelaxedOrdering, pollLastByte, false},
		"last byte, strict":     {0, pollLastByte, true},
		"ATOMIC WRITE, relaxed": {rdma.RelaxedOrdering, pollCommitWord, true},
		"completion, relaxed":   {rdma.RelaxedOrdering, awaitCompletion, true},
	} {
		t.Run(name, func(t *testing.T) {
			rdmatest.Run(t, rdmatest.Options{}, func(f *rdmatest.Fabric) {
				server, memory := f.NewHost(rdmatest.HostOptions{RelaxOrdering: true}), make([]byte, 512)
				conn, served, remote := connect(f, server, memory, c.access)
				must.Do(conn.QP().Post(rdma.Write(must.Get(conn.Register(message, 0)).All(), remote)))
				f.Go(func() {
					f.Sleep(50 * time.Microsecond)
					must.Do(conn.QP().Post(rdma.AtomicWrite(remote.At(256), ^uint64(0)), rdma.SendInline(nil)))
				})
				c.wait(f, memory, served)
				if whole := bytes.HasPrefix(memory, message); whole != c.whole {
					t.Fatalf("the message is whole: %v, want %v", whole, c.whole)
				}
			})
		})
	}
}

// reuse changes a WRITE's buffer before or after it waits for the completion.
func reuse(f *rdmatest.Fabric, early bool) {
	conn, _, remote := connect(f, f.NewHost(rdmatest.HostOptions{}), make([]byte, 64), 0)
	buffer := make([]byte, 64)
	local := must.Get(conn.Register(buffer, rdma.LocalWrite))
	wait := f.Go(func() { must.Do(conn.Do(ctx, rdma.Write(local.All(), remote))) })
	if early {
		f.Sleep(time.Microsecond)
		buffer[5] = 1
	}
	wait()
	buffer[5] = 2
}

func TestCheckFailsATestWithItsReport(t *testing.T) {
	rdmatest.Run(t, rdmatest.Options{Check: true}, func(f *rdmatest.Fabric) { reuse(f, false) })
	for says, body := range map[string]func(*rdmatest.Fabric){
		"error: send-buffer-changed: byte 5 ": func(f *rdmatest.Fabric) { reuse(f, true) },
		"error: missing-flush: ": func(f *rdmatest.Fabric) {
			_ = tinyLog(f, func(r []rdma.Request, _ rdma.Remote) []rdma.Request { return append(r[:1], r[2:]...) })
		},
	} {
		report := failure(t, rdmatest.Options{Check: true}, func(_ testing.TB, f *rdmatest.Fabric) { body(f) })
		if !strings.Contains(report, says) || !strings.Contains(report, "Fix: ") {
			t.Errorf("the report lacks %q:\n%s", says, report)
		}
	}
}
