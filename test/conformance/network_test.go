package conformance

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/link/allow"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
)

// impatient gives up after a quarter of a second.
var impatient = rdma.Tuning{AckTimeout: time.Millisecond, Retries: 1}

func TestAStoppedPeerOnThisHostNeverTimesOut(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		t.Parallel()
		a := newSide(t, w, sideOptions{size: 1 << 20})
		for _, addr := range []string{"127.0.0.1", "127.0.0.2"} {
			conn, remote, process := dialProcess(t, w, a, addr, impatient)
			stop(process)
			time.AfterFunc(time.Second, func() { _ = process.Signal(syscall.SIGCONT) })
			must.Do(conn.Do(ctx, rdma.Read(a.region.Slice(0, 8), remote), rdma.Write(a.region.All(), remote), rdma.Read(a.region.All(), remote)))
		}
	})
}

func TestAPeerOnThisHostThatIgnoresAQPStillFailsIt(t *testing.T) {
	for name, end := range map[string]func(*side) error{
		"closed QP":     func(b *side) error { return b.qp.Close() },
		"closed device": func(b *side) error { return b.device.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			onRealLinks(t, func(t *testing.T, w *realWorld) {
				t.Parallel()
				a, b := newPair(t, w, sideOptions{}, rdma.Path{Tuning: impatient})
				a.expect(rdma.Success, rdma.Write(a.region.All(), b.remote))
				must.Do(end(b))
				a.expect(rdma.RetryExceeded, rdma.Write(a.region.All(), b.remote))
			})
		})
	}
}

func sideAt(t *testing.T, w *realWorld, addr, allowed string) *side {
	at := *w
	at.config.Addrs = []string{addr}
	if allowed != "" {
		at.config.Allow = must.Get(allow.Parse(allowed))
	}
	return newSide(t, &at, sideOptions{size: 1 << 20})
}

func TestOnlyAllowedAddressesReachADevice(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		t.Parallel()
		// A device without a list shares the address, and may be the one that first sees a packet.
		sideAt(t, w, "127.0.0.1", "")
		guarded, friend, stranger := sideAt(t, w, "127.0.0.1", "127.0.0.2/31"), sideAt(t, w, "127.0.0.3", ""), sideAt(t, w, "127.0.0.4", "")
		conn, _ := dial(friend, guarded, rdma.ConnOptions{})
		must.Do(conn.Do(ctx, rdma.Write(friend.region.All(), guarded.remote)))

		connect(stranger.qp, guarded.qp, rdma.Path{Tuning: impatient})
		stranger.expect(rdma.RetryExceeded, rdma.Write(stranger.region.All(), guarded.remote))
		expectBytes(t, "the memory", guarded.memory, friend.memory)

		listener := must.Get(guarded.device.Listen(0))
		refused := guarded.counter("dropped_not_allowed")
		dialing, cancel := context.WithCancel(ctx)
		wait := w.Go(func() { _, _ = stranger.device.Dial(dialing, listener.Addr().String(), rdma.ConnOptions{}) })
		for guarded.counter("dropped_not_allowed") < refused+3 {
			time.Sleep(time.Millisecond)
		}
		cancel()
		wait()
		expectError(t, second(listener.Next(dialing)), context.Canceled)
	})
}

// proxy passes TCP connections on from another address, as a published port does.
type proxy struct {
	// mu guards open.
	mu   sync.Mutex
	open []*net.TCPConn
}

func startProxy(t *testing.T, at, to netip.AddrPort) *proxy {
	p, listener := new(proxy), must.Get(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at)))
	t.Cleanup(func() {
		_ = listener.Close()
		p.cut()
	})
	go func() {
		for {
			near, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			far, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(to))
			if err != nil {
				_ = near.Close()
				continue
			}
			p.mu.Lock()
			p.open = append(p.open, near, far)
			p.mu.Unlock()
			for _, way := range [][2]*net.TCPConn{{near, far}, {far, near}} {
				go func() {
					_, _ = io.Copy(way[0], way[1])
					_ = way[0].CloseWrite()
				}()
			}
		}
	}()
	return p
}

// cut resets every connection, and loses what is on its way.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.open {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
	p.open = nil
}

func TestAConnectionThroughAProxyOutlivesItsStreams(t *testing.T) {
	w := newRealWorld(t, realLinks["tcp"])
	server, client := sideAt(t, w, "127.0.0.2", ""), sideAt(t, w, "127.0.0.4", "")
	published := netip.MustParseAddr("127.0.0.3")
	between := startProxy(t, netip.AddrPortFrom(published, w.config.UDPPort), netip.AddrPortFrom(server.Addr(), w.config.UDPPort))
	listener := must.Get(server.device.Listen(0))
	var accepted *rdma.Conn
	patient := rdma.Tuning{Retries: rdma.NoRetries, AckTimeout: time.Hour}
	wait := w.Go(func() { accepted = must.Get(listener.Accept(ctx, rdma.ConnOptions{PD: server.pd, Tuning: patient})) })
	dialed := must.Get(client.device.Dial(ctx, netip.AddrPortFrom(published, listener.Addr().Port()).String(), rdma.ConnOptions{PD: client.pd, Tuning: patient}))
	wait()

	// Only a new stream can rescue what is lost, since the QPs would wait for an hour and never retry.
	const half, rounds = 1 << 19, 20
	for round := range rounds {
		from, to, conn := client, server, dialed
		if round%2 == 1 {
			from = server
			to = client
			conn = accepted
		}
		copy(from.memory[:half], randomBytes(w.rand, half))
		cutting := w.Go(func() {
			time.Sleep(time.Duration(round) * 50 * time.Microsecond)
			between.cut()
		})
		must.Do(conn.Do(ctx, rdma.Write(from.region.Slice(0, half), to.remote), rdma.Read(from.region.Slice(half, 2*half), to.remote)))
		expectBytes(t, "what was written and read back", from.memory[half:], from.memory[:half])
		cutting()
	}
}
