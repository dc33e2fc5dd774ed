package tcp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// end is a link with a receiver that keeps everything.
type end struct {
	*Link
	sources  []netip.Addr
	payloads [][]byte
	causes   []error
}

func open(t *testing.T, port uint16) *end {
	addresses, counters := link.Addresses{Host: must.Get(netdev.Read()), Bound: []netip.Addr{link.Loopback}}, new(stats.Counters)
	l := must.Get(Over(must.Get(udp.Open(udp.Config{Addresses: addresses, Port: port})), Config{Addresses: addresses, Counters: counters}))
	t.Cleanup(func() { must.Do(l.Close()) })
	return &end{Link: l}
}

func (e *end) Dropped(_ netip.Addr, cause error) { e.causes = append(e.causes, cause) }

func (e *end) Deliver(p *link.Packet) {
	e.sources = append(e.sources, p.Source)
	e.payloads = append(e.payloads, slices.Clone(p.Payload()))
}

func (e *end) has(cause error) bool {
	return slices.ContainsFunc(e.causes, func(got error) bool { return errors.Is(got, cause) })
}

func (e *end) sendTo(slot uint8, payload []byte) error {
	defer e.Flush()
	return e.Send(&link.Route{Addr: link.Loopback, QPN: wire.NewQPN(slot, 7)}, sendHeader(len(payload)), [][]byte{payload})
}

// run serves links as their progress threads would, until a condition holds.
func run(t *testing.T, until func() bool, ends ...*end) {
	t.Helper()
	for start := time.Now(); !until(); {
		if time.Since(start) > time.Minute {
			t.Fatalf("still waiting, with drops %v", ends[0].causes)
		}
		var watched []unix.PollFd
		for _, e := range ends {
			e.Receive(e)
			e.Flush()
			watched = append(watched, unix.PollFd{Fd: int32(e.Info().FD), Events: unix.POLLIN})
		}
		_, _ = unix.Poll(watched, 5)
	}
}

func (e *end) client(t *testing.T) net.Conn {
	conn := must.Get(net.Dial("tcp", netip.AddrPortFrom(link.Loopback, e.own.Port).String()))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// helloFromNAT is that of a device whose addresses the receiver doesn't see.
func (e *end) helloFromNAT(token byte) []byte {
	private := netip.MustParseAddrPort("192.0.2.1:1")
	return (&hello{fromSlot: 9, toSlot: e.own.Slot, token: [tokenSize]byte{token}, source: private.Addr(), dest: private.Addr(), local: private, remote: private}).marshal()
}

func TestEachDeviceAtAnAddressGetsItsOwnStreams(t *testing.T) {
	port := local.UDPPort(t)
	ends := []*end{open(t, port), open(t, port), open(t, port)}
	for _, from := range ends {
		for _, to := range ends {
			payload := bytes.Repeat([]byte{from.own.Slot, to.own.Slot}, shortPayload)
			run(t, func() bool { return from.sendTo(to.own.Slot, payload) == nil }, ends...)
			run(t, func() bool { return len(to.payloads) > 0 }, ends...)
			if len(to.payloads) != 1 || !bytes.Equal(to.payloads[0], payload) || to.sources[0] != link.Loopback {
				t.Fatalf("got %d packets, from %v", len(to.payloads), to.sources)
			}
			to.payloads = nil
		}
	}
}

func TestAStoppedReaderHoldsItsSenderBackInBoundedMemory(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port), open(t, port)
	run(t, func() bool { return a.sendTo(b.own.Slot, nil) == nil }, a, b)
	sent := 1
	for a.sendTo(b.own.Slot, bytes.Repeat([]byte{byte(sent)}, maxSegment)) == nil {
		sent++
	}
	time.Sleep(stallTimeout)
	if err := a.sendTo(b.own.Slot, make([]byte, 16)); !errors.Is(err, link.ErrBusy) || len(a.last.streams[0].backlog) > maxBacklog {
		t.Fatalf("got %v, with a backlog of %d", err, len(a.last.streams[0].backlog))
	}
	run(t, func() bool { return len(b.payloads) == sent }, a, b)
	for i, payload := range b.payloads {
		if bytes.Count(payload, []byte{byte(i)}) != len(payload) {
			t.Fatalf("packet %d has changed", i)
		}
	}
}

func TestSlowAndSilentClientsHoldLittleAndNotForLong(t *testing.T) {
	const each = maxGreetings + 20
	port := local.UDPPort(t)
	server, honest := open(t, port), open(t, port)
	must.Do(honest.Close()) // so that the server accepts them all
	var before, during runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	longFrame := appendFrame(nil, make([]byte, maxSegment))
	var clients []net.Conn
	for i := range each {
		texts := [][]byte{server.helloFromNAT(0)[:20]}
		if i < 20 {
			texts = append(texts, server.helloFromNAT(byte(2*i)), append(server.helloFromNAT(byte(2*i+1)), longFrame[:1000]...))
		}
		for _, text := range texts {
			clients = append(clients, server.client(t))
			must.Get(clients[len(clients)-1].Write(text))
		}
		server.Receive(server)
	}
	run(t, func() bool { return server.streams == 40 }, server)
	runtime.GC()
	runtime.ReadMemStats(&during)
	if grown := int64(during.HeapAlloc) - int64(before.HeapAlloc); len(server.greetings) > maxGreetings || grown > 21*maxSegment+each*4096 {
		t.Errorf("%d connections wait for a hello, and the heap has grown by %d", len(server.greetings), grown)
	}

	honest = open(t, port)
	run(t, func() bool { return honest.sendTo(server.own.Slot, []byte("served")) == nil }, server, honest)
	run(t, func() bool { return len(server.payloads) == 1 }, server, honest)
	must.Do(honest.Close())

	// A byte now and then keeps no frame alive.
	server.idleTimeout = 100 * time.Millisecond
	run(t, func() bool {
		_, _ = clients[2].Write([]byte{0})
		return server.streams+len(server.greetings)+len(server.peers) == 0
	}, server)
	for i, client := range clients {
		if _, err := io.ReadAll(client); err != nil && !errors.Is(err, unix.ECONNRESET) {
			t.Fatalf("client %d: %v", i, err)
		}
	}
}

func TestAClientThatNeverReadsIsOwedABoundedBacklog(t *testing.T) {
	server := open(t, local.UDPPort(t))
	client := server.client(t)
	must.Get(client.Write(server.helloFromNAT(1)))
	run(t, func() bool { return server.streams == 1 }, server)
	s := server.last.streams[0]
	must.Do(unix.SetsockoptInt(s.socket, unix.SOL_SOCKET, unix.SO_SNDBUF, 0))
	pings := bytes.Repeat(appendControl(nil, kindPing, 1), 1<<19)
	go func() { _, _ = client.Write(pings) }()
	run(t, func() bool { return s.received == int64(len(pings)) }, server)
	if len(s.backlog) > maxBacklog+controlRoom+prefixSize {
		t.Fatalf("the backlog has %d bytes", len(s.backlog))
	}
}

func TestWhatIsNotThisProtocolIsNamedAndClosed(t *testing.T) {
	server := open(t, local.UDPPort(t))
	for cause, text := range map[error][]byte{
		errNotSoftverbs: []byte("GET / HTTP/1.1\r\n"),
		errVersion:      append([]byte(magic), version+1),
		errMalformed:    append(server.helloFromNAT(1), bytes.Repeat([]byte{0xff}, prefixSize)...),
	} {
		must.Get(server.client(t).Write(text))
		run(t, func() bool { return server.has(cause) }, server)
		if server.streams+len(server.greetings) > 0 {
			t.Errorf("%v: the connection is still open", cause)
		}
	}
}

func TestDevicesThatLookAlikeBehindANATStayApartAndAreKnownAgain(t *testing.T) {
	server := open(t, local.UDPPort(t))
	for i, token := range []byte{1, 2, 1} {
		must.Get(server.client(t).Write(appendFrame(server.helloFromNAT(token), nil)))
		run(t, func() bool { return len(server.sources) > i }, server)
	}
	if from := server.sources; from[0] == from[1] || from[0] != from[2] || from[0].IsLoopback() || server.streams != 2 || !server.has(link.Reconnected{Slot: 9}) {
		t.Fatalf("the packets came from %v, by %d streams, with notices %v", from, server.streams, server.causes)
	}
}

func TestADialerTooSlowForItsHandshakeDialsAgainAndLosesNothing(t *testing.T) {
	a := open(t, local.UDPPort(t))
	if err := a.sendTo(a.own.Slot, nil); !errors.Is(err, link.ErrBusy) {
		t.Fatalf("sending without a stream gave %v", err)
	}
	// The listener hangs up before the dialer has run to send its hello.
	var accepted []int
	for ; len(accepted) == 0; time.Sleep(time.Millisecond) {
		accepted = a.accepted.take()
	}
	fds.Close(accepted...)
	run(t, func() bool { return a.sendTo(a.own.Slot, []byte("late")) == nil }, a)
	if len(a.causes) > 0 {
		t.Fatalf("packets were dropped: %v", a.causes)
	}
	run(t, func() bool { return len(a.payloads) == 1 }, a)
}

func TestAnAbsentDeviceIsNamed(t *testing.T) {
	a := open(t, local.UDPPort(t))
	run(t, func() bool { return a.sendTo(a.own.Slot+1, nil) == nil && a.has(errNoDevice) }, a)
}

func TestAPortThatAnotherProgramHasStopsOnlyListening(t *testing.T) {
	port := local.UDPPort(t)
	other := must.Get(net.Listen("tcp", netip.AddrPortFrom(link.Loopback, port).String()))
	defer other.Close()
	if err := open(t, port).Claim(link.Binding{Service: 1, Addr: link.Loopback}); !errors.Is(err, unix.EADDRINUSE) {
		t.Fatalf("got %v", err)
	}
}
