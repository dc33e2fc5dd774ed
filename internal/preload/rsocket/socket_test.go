package rsocket

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire/mad"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var address = netip.AddrPortFrom(link.Loopback, 7471)

// rig is a device whose lock the test holds, except in until.
type rig struct {
	Device *device.Shard
	t      *testing.T
}

func newRig(t *testing.T) rig {
	t.Helper()
	shard := must.Get(device.OpenShard(device.Config{UDPPort: local.UDPPort(t), Link: "udp"}))
	shard.Lock()
	t.Cleanup(func() {
		shard.Unlock()
		must.Do(shard.Close())
	})
	return rig{shard, t}
}

func (r rig) until(what string, holds func() bool) {
	r.t.Helper()
	for start := time.Now(); !holds(); {
		if time.Since(start) > 10*time.Second {
			r.t.Fatal("timed out waiting for", what)
		}
		r.Device.Unlock()
		time.Sleep(100 * time.Microsecond)
		r.Device.Lock()
	}
}

func (r rig) await(s *Socket, events int16) {
	r.t.Helper()
	r.until("a socket's events", func() bool { return s.Events()&events != 0 })
}

func (r rig) socket() *Socket {
	s := New(cma.Only(r.Device))
	s.SendBuffer, s.ReceiveBuffer, s.SendDepth, s.ReceiveDepth, s.Mappings = minBuffer, minBuffer, minDepth, minDepth, 1
	r.t.Cleanup(s.Close)
	return s
}

func (r rig) pair() (client, server *Socket) {
	r.t.Helper()
	client, listener := r.socket(), r.socket()
	must.Do(errors.Join(listener.id.Bind(address), listener.Listen(0), client.Connect(address)))
	r.await(client, unix.POLLOUT)
	must.Do(client.TakeError())
	server = must.Get(listener.Accept())
	r.t.Cleanup(server.Close)
	return client, server
}

func TestAStreamWrapsItsBuffersAndEndsCleanly(t *testing.T) {
	r := newRig(t)
	client, server := r.pair()
	want, part := make([]byte, 20*minBuffer+1), make([]byte, 1500)
	must.Get(rand.NewChaCha8([32]byte{}).Read(want))
	var got []byte
	rest := want
	r.until("the stream", func() bool {
		n, _ := client.Send(rest[:min(len(rest), 999)])
		rest = rest[n:]
		n, _ = server.Receive(part, false)
		got = append(got, part[:n]...)
		return len(got) >= len(want)
	})
	if !bytes.Equal(got, want) {
		t.Error("the data changed")
	}
	must.Do(client.Shutdown(false, true))
	r.await(server, unix.POLLIN)
	if n, err := server.Receive(part, false); n != 0 || err != nil {
		t.Errorf("at the end: %d bytes, %v", n, err)
	}
}

func TestWriteAtReachesOnlyMappedMemory(t *testing.T) {
	r := newRig(t)
	client, server := r.pair()
	memory := make([]byte, 8)
	must.Do(server.Map(memory, 100))
	must.FailWith(t, "a second mapping", server.Map(memory, 200), syscall.ENOMEM)
	r.await(server, Drained)
	n, err := client.WriteAt([]byte("abcdef"), 104)
	must.FailWith(t, "writing past the mapping", err, syscall.EINVAL)
	r.await(client, Drained)
	if n != 4 || string(memory) != "\x00\x00\x00\x00abcd" {
		t.Errorf("wrote %d bytes, leaving %q", n, memory)
	}
}

func TestAFailureIsNeverTakenForTheEndOfTheStream(t *testing.T) {
	for cause, fail := range map[syscall.Errno]func(client, server *Socket){
		syscall.EPROTO: func(client, _ *Socket) {
			client.stream.controls = append(client.stream.controls, control{kind: kindData, value: minBuffer})
			client.stream.sendControls()
		},
		syscall.ETIMEDOUT: func(_, server *Socket) {
			server.handle(cma.Event{Event: cm.Event{Kind: cm.Disconnected, Err: cm.ErrPeerSilent}})
		},
	} {
		t.Run(cause.Error(), func(t *testing.T) {
			r := newRig(t)
			client, server := r.pair()
			must.Get(client.Send([]byte("part")))
			r.await(server, unix.POLLIN)
			fail(client, server)
			r.await(server, unix.POLLERR)
			p := make([]byte, 10)
			if n := must.Get(server.Receive(p, false)); string(p[:n]) != "part" {
				t.Errorf("received %q", p[:n])
			}
			// rrecv tries to fill its buffer, and drops the error that stops it.
			for range 2 {
				_, err := server.Receive(p, false)
				must.FailWith(t, "receiving after the failure", err, cause)
			}
		})
	}
}

func TestConnectingAgainTellsTheOutcome(t *testing.T) {
	r := newRig(t)
	refused := r.socket()
	must.Do(refused.Connect(address))
	must.FailWith(t, "during the handshake", refused.Connect(address), syscall.EALREADY)
	r.await(refused, unix.POLLOUT)
	must.FailWith(t, "after a refusal", refused.Connect(address), syscall.ECONNREFUSED)
	must.FailWith(t, "once the refusal is told", refused.Connect(address), syscall.ECONNABORTED)

	client, server := r.pair()
	server.Close()
	r.await(client, unix.POLLHUP)
	must.FailWith(t, "after a connection that has ended", client.Connect(address), syscall.EISCONN)
}

func TestAPeerThatIsNoRsocketIsRejected(t *testing.T) {
	r := newRig(t)
	var outcome cm.EventKind
	listener := must.Get(cma.New(cma.Only(r.Device), mad.SpaceTCP))
	listener.Handle(func(event cma.Event) {
		event.Request.Handle(func(event cma.Event) { outcome = event.Kind })
		must.Do(event.Request.Accept(nil, cm.Params{QPN: 2}))
	})
	client := r.socket()
	must.Do(errors.Join(listener.Bind(address), listener.Listen(), client.Connect(address)))
	r.until("the peer's outcome", func() bool { return outcome != 0 })
	must.FailWith(t, "connecting", client.TakeError(), syscall.EPROTO)
	if outcome != cm.Rejected {
		t.Errorf("the peer's outcome is %v", outcome)
	}
}

func TestTheBacklogIsBounded(t *testing.T) {
	listener := newRig(t).socket()
	must.Do(listener.Listen(math.MaxInt32))
	if listener.backlog != 4096 {
		t.Errorf("peers can make the listener keep %d connections", listener.backlog)
	}
}

func TestConnectWaitsForAListenerThatIsLate(t *testing.T) {
	r := newRig(t)
	client, listener, source := r.socket(), r.socket(), netip.AddrPortFrom(link.Loopback, 5000)
	must.Do(errors.Join(client.id.Bind(source), client.Connect(address)))
	r.until("a rejection", func() bool { return r.Device.Counters.Snapshot()["cm_refused"] > 0 })
	must.Do(errors.Join(listener.id.Bind(address), listener.Listen(0)))
	r.await(client, unix.POLLOUT)
	must.Do(client.TakeError())
	server := must.Get(listener.Accept())
	t.Cleanup(server.Close)
	if server.id.Remote() != source {
		t.Errorf("the connection comes from %v, not %v", server.id.Remote(), source)
	}
}

func TestAPeerMayOfferAnyNumberOfCredits(t *testing.T) {
	r := newRig(t)
	client, _ := r.pair()
	st := client.stream
	for _, credits := range []uint16{math.MaxInt16 + 1, math.MaxUint16} {
		peer := st.peer
		peer.credits = credits
		st.sent = 0
		st.start(peer)
		// The peer's count wraps many times.
		for range 10 {
			st.sent = st.sendLimit - 1
			if st.room() == 0 {
				t.Fatalf("with %d credits, no room after %d messages", credits, st.sent)
			}
			st.sent++
			if st.room() != 0 {
				t.Fatalf("with %d credits, room beyond the limit", credits)
			}
			st.take(kindCredits, uint32(uint16(st.sent)+credits))
			if left := st.sendLimit - st.sent; left != int64(credits) || st.room() == 0 {
				t.Fatalf("%d credits gave %d, and room for %d bytes", credits, left, st.room())
			}
		}
	}
}
