package udp

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func eachFamily(t *testing.T, test func(t *testing.T, addr netip.Addr)) {
	t.Run("IPv4", func(t *testing.T) { test(t, loopback) })
	t.Run("IPv6", func(t *testing.T) {
		if !at(loopback).Host.Assigned(netip.IPv6Loopback()) {
			t.Skip("this host has no ::1")
		}
		test(t, netip.IPv6Loopback())
	})
}

func TestPacketsArriveWholeInOrderAtTheirSlot(t *testing.T) {
	eachFamily(t, func(t *testing.T, addr netip.Addr) {
		for _, noOffload := range []bool{false, true} {
			port := freePort(t)
			sender := open(t, Config{Addresses: at(addr), Port: port, NoOffload: noOffload})
			receivers := []*peer{open(t, Config{Addresses: at(addr), Port: port}), open(t, Config{Addresses: at(addr), Port: port, NoOffload: true})}
			random, source, total, totalBytes := rand.New(rand.NewPCG(1, 2)), make([]byte, 8192), 0, 0
			_, _ = rand.NewChaCha8([32]byte{}).Read(source)
			for round := range 100 {
				want := map[*peer][]link.Packet{}
				for budget := min(sender.Info().Window, 150_000); budget > 4608; {
					to, size := receivers[random.IntN(2)], []int{0, 8, 1024, 4096, random.IntN(4097)}[random.IntN(5)]
					route := link.Route{Addr: addr, TrafficClass: []uint8{0, 0x6a}[random.IntN(2)], HopLimit: []uint8{9, 200}[random.IntN(2)]}
					for n := 1 + random.IntN(1<<random.IntN(8)); n > 0 && budget > 4608; n-- {
						head, payload := header(to.qpn(), wire.PSN(total), size), source[random.IntN(4096):][:size]
						must.Do(sender.Send(&route, head, [][]byte{payload[:size/3], payload[size/3:]}))
						data := slices.Concat(head, payload, make([]byte, wire.Padding(size)))
						want[to] = append(want[to], link.Packet{Data: data, TrafficClass: route.TrafficClass, HopLimit: route.HopLimit})
						budget, total, totalBytes = budget-size-link.PacketOverhead, total+1, totalBytes+len(data)+wire.ICRCSize
					}
				}
				sender.Flush()
				for to, packets := range want {
					for i, got := range to.await(t, len(packets), 0) {
						if w := packets[i]; !bytes.Equal(got.Data, w.Data) || got.TrafficClass != w.TrafficClass || got.HopLimit != w.HopLimit || got.Source != addr || got.Dest != addr {
							t.Fatalf("round %d, packet %d: got %+v, want %+v", round, i, got, w)
						}
					}
				}
			}
			both := func(c stats.Counter) uint64 { return receivers[0].counters.Get(c) + receivers[1].counters.Get(c) }
			got := [4]uint64{sender.counters.Get(stats.PacketsSent), both(stats.PacketsReceived), sender.counters.Get(stats.BytesSent), both(stats.BytesReceived)}
			if want := [4]uint64{uint64(total), uint64(total), uint64(totalBytes), uint64(totalBytes)}; got != want {
				t.Errorf("counted %v, want %v", got, want)
			}
		}
	})
}

// burst sends full packets.
func burst(t *testing.T, from *peer, to *link.Route, packets, size int) {
	t.Helper()
	for psn := range packets {
		must.Do(from.Send(to, header(to.QPN, wire.PSN(psn), size), [][]byte{make([]byte, size)}))
	}
	from.Flush()
}

func TestRunsAreSealedForIDsFromZeroAndRefusedGSOFallsBack(t *testing.T) {
	port := freePort(t)
	a, far := open(t, Config{Addresses: at(loopback), Port: port}), outsider(t, netip.AddrPortFrom(loopback2, port))
	if !a.out.gso {
		t.Skip("the kernel has no GSO")
	}
	expect := func(ids ...uint16) {
		t.Helper()
		burst(t, a, &link.Route{Addr: loopback2, QPN: 17}, len(ids), 256)
		must.Do(far.SetReadDeadline(time.Now().Add(patience)))
		for psn, want := range ids {
			buffer := make([]byte, 2000)
			n, from, err := far.ReadFromUDPAddrPort(buffer)
			must.Do(err)
			var flow wire.Flow
			flow.Set(from, netip.AddrPortFrom(loopback2, port))
			if id, ok := flow.Check(buffer[:n], 99); !ok || id != want || wire.BTH(buffer).PSN() != wire.PSN(psn) {
				t.Fatalf("packet %d: ID %d, %v; want %d", psn, id, ok, want)
			}
		}
	}
	expect(0, 1, 2, 3)
	expect(0, 1)
	// Linux refuses GSO without checksums.
	must.Do(unix.SetsockoptInt(a.endpoints[0].sources.open[0].fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1))
	expect(0, 0, 0, 0)
	expect(0, 0, 0)
	if a.out.gso || a.counters.Get(stats.SendErrors) != 0 || a.counters.Get(stats.PacketsSent) != 13 {
		t.Errorf("GSO %v, counters %v", a.out.gso, a.counters.Snapshot())
	}
}

func TestAFullWindowFitsTheReceiveBuffer(t *testing.T) {
	for _, config := range []Config{{SocketBuffer: 212992}, {SocketBuffer: 212992, NoOffload: true}, {NoOffload: true}, {SocketBuffer: 8192}} {
		config.Addresses = at(loopback)
		a, b := pair(t, config)
		window := b.Info().Window
		if window > 1<<20 || config.SocketBuffer != 0 && window > config.SocketBuffer {
			t.Errorf("%+v: window %d", config, window)
		}
		for _, size := range []int{0, 128, 200, 256, 640, 1024, 1664, 2048, 3712, 4096} {
			t.Run(fmt.Sprint(config.SocketBuffer, config.NoOffload, size), func(t *testing.T) {
				// The window is kept full while it is read, since the kernel frees space late.
				inFlight := window / (size + link.PacketOverhead)
				for sent, got := 0, 0; got < 2*inFlight; got += len(b.await(t, 1, 0)) {
					n := min(got+inFlight, 2*inFlight) - sent
					burst(t, a, b.route(), n, size)
					sent += n
				}
			})
		}
	}
}

func TestAFaultSendsNothingAndSparesTheBatch(t *testing.T) {
	a, b := pair(t, Config{Addresses: at(loopback)})
	unreadable, err := unix.Mmap(-1, 0, 512, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must.Do(err)
	t.Cleanup(func() { _ = unix.Munmap(unreadable) })
	for psn, size := range []int{512, 256, 256, 256, 512, 256} {
		payload, want := make([]byte, size), error(nil)
		if psn%2 == 0 {
			payload, want = unreadable[:size], dma.ErrFault
		}
		if err := a.Send(b.route(), header(b.qpn(), wire.PSN(psn), size), [][]byte{payload}); !errors.Is(err, want) {
			t.Fatalf("packet %d: %v", psn, err)
		}
	}
	a.Flush()
	for i, got := range b.await(t, 3, 0) {
		if psn := got.Data.BTH().PSN(); psn != wire.PSN(2*i+1) {
			t.Errorf("packet %d has PSN %d", i, psn)
		}
	}
}

func TestBadDatagramsAreCountedAndExplained(t *testing.T) {
	for _, management := range []bool{false, true} {
		a, conn := open(t, Config{Addresses: at(loopback), Port: freePort(t)}), outsider(t, netip.AddrPortFrom(loopback2, 0))
		packet := header(a.qpn(), 5, 0)
		if management {
			packet = cmPacket(5, attributeREQ, 0, 0, 1)
		}
		good := sealed(conn, a.local(), packet, 0xbeef)
		forged := append(header(a.qpn(), 0, 0), make([]byte, 100)...)
		forged[0] = envelopeOpcode
		// On IPv4 one wrong ICRC in 65,536 fits some ID.
		var flow wire.Flow
		flow.Set(netip.MustParseAddrPort(conn.LocalAddr().String()), a.local())
		spoil := func(datagram []byte) []byte {
			for datagram = slices.Clone(datagram); ; datagram[11]++ {
				if _, ok := flow.Check(datagram, 0); !ok {
					return datagram
				}
			}
		}
		for _, datagram := range [][]byte{nil, good[:3], good[:15], spoil(good), spoil(forged), good} {
			_, err := conn.WriteToUDPAddrPort(datagram, a.local())
			must.Do(err)
		}
		if got := a.await(t, 1, 5); len(got) != 1 || !bytes.Equal(got[0].Data, packet) || got[0].Source != loopback2 {
			t.Errorf("delivered %+v", got)
		}
		if a.counters.Get(stats.DroppedMalformed) != 3 || a.counters.Get(stats.DroppedICRC) != 2 || !strings.Contains(errors.Join(a.causes...).Error(), "NAT") {
			t.Errorf("causes %v, counters %v", a.causes, a.counters.Snapshot())
		}
	}
}

func TestAnotherFamilyIsASendError(t *testing.T) {
	a := open(t, Config{Addresses: at(loopback), Port: freePort(t)})
	a.send(t, netip.IPv6Loopback(), header(17, 0, 0))
	a.send(t, netip.Addr{}, header(17, 0, 0))
	a.await(t, 0, 2)
	if !errors.Is(a.causes[0], unix.EAFNOSUPPORT) || a.counters.Get(stats.SendErrors) != 2 {
		t.Errorf("causes %v", a.causes)
	}
}

func TestOpenRefusesAddressesThatAreNotThisHosts(t *testing.T) {
	for _, text := range []string{"", "0.0.0.0", "::", "239.1.1.1", "203.0.113.99"} {
		addr, _ := netip.ParseAddr(text)
		if _, err := Open(Config{Addresses: at(addr), Port: freePort(t)}); !errors.Is(err, unix.EADDRNOTAVAIL) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

type counter int

func (c *counter) Deliver(*link.Packet)      { *c++ }
func (c *counter) Dropped(netip.Addr, error) {}

func TestTheDataPathDoesNotAllocate(t *testing.T) {
	eachFamily(t, func(t *testing.T, addr netip.Addr) {
		for _, noOffload := range []bool{false, true} {
			a, b := pair(t, Config{Addresses: at(addr), NoOffload: noOffload})
			route, head, payload, got := b.route(), header(b.qpn(), 0, 0), [][]byte{make([]byte, 4096)}, new(counter)
			route.TrafficClass = 2
			deadline := time.Now().Add(patience)
			allocations := testing.AllocsPerRun(50, func() {
				for range 20 {
					_ = a.Send(route, head, payload)
				}
				_ = a.Send(route, head, nil)
				a.Flush()
				for *got = 0; *got < 21 && time.Now().Before(deadline); b.Receive(got) {
					_, _ = b.Info(), b.Park()
				}
			})
			if allocations != 0 || *got != 21 {
				t.Errorf("%v allocations, %d packets", allocations, *got)
			}
		}
	})
}

func checkMulticast(t *testing.T, group netip.Addr, a, b *peer) {
	t.Helper()
	must.Do(errors.Join(a.Join(group), b.Join(group), b.Join(group)))
	burst(t, a, &link.Route{Addr: group, QPN: wire.MulticastQP}, 3, 256)
	for _, member := range []*peer{a, b} {
		if got := member.await(t, 3, 0); len(got) != 3 || got[2].Dest != group || got[2].Source != a.Info().Addr {
			t.Errorf("got %+v", got)
		}
	}
	b.Leave(group)
	a.send(t, group, header(wire.MulticastQP, 0, 0))
	a.await(t, 1, 0)
	if n := b.Receive(b); n != 0 {
		t.Errorf("%d packets after leaving", n)
	}
	if err := a.Join(a.Info().Addr); !errors.Is(err, unix.EINVAL) {
		t.Errorf("joining a unicast address: %v", err)
	}
}

func TestMulticastReachesMembersOnLoopback(t *testing.T) {
	port := freePort(t)
	checkMulticast(t, netip.MustParseAddr("239.7.7.7"), open(t, Config{Addresses: at(loopback), Port: port}), open(t, Config{Addresses: at(loopback2), Port: port}))
}

// ethernet is an interface whose wire leads nowhere.
var ethernet = []string{
	"link set lo up", "link add near type veth peer name far", "link set near up", "link set far up",
	"addr add 10.9.0.1/24 dev near", "addr add fd09::1/64 dev near nodad", "addr add fe80::9/64 dev near nodad",
}

func TestMulticastReachesMembersOnEthernet(t *testing.T) {
	if !local.InNamespace(t, ethernet...) {
		return
	}
	for addr, group := range map[string]string{"10.9.0.1": "239.7.7.7", "fd09::1": "ff0e::77", "fe80::9%near": "ff12::77"} {
		a, b := pair(t, Config{Addresses: at(netip.MustParseAddr(addr))})
		// IPv6 gets its multicast route a moment after the carrier.
		for start := time.Now(); a.counters.Get(stats.PacketsSent) == 0 && time.Since(start) < patience; time.Sleep(10 * time.Millisecond) {
			a.send(t, netip.MustParseAddr(group).Next(), header(wire.MulticastQP, 0, 0))
		}
		checkMulticast(t, netip.MustParseAddr(group), a, b)
		a.send(t, b.Info().Addr, header(b.qpn(), 0, 0))
		b.await(t, 1, 0)
	}
}

func TestMTUFollowsTheInterfaceAndLargerPacketsAreExplained(t *testing.T) {
	if !local.InNamespace(t, "link set lo up") {
		return
	}
	eachFamily(t, func(t *testing.T, addr netip.Addr) {
		a, b := pair(t, Config{Addresses: at(addr)})
		for _, step := range [][2]int{{9000, 4096}, {4192, 4096}, {4191, 2048}, {1500, 1024}} {
			local.IP(t, fmt.Sprint("link set lo mtu ", step[0]))
			must.Do(a.SetAddresses(at(addr)))
			if info := a.Info(); info.MTU != step[1] || info.Interface != "lo" {
				t.Errorf("at %d: %+v", step[0], info)
			}
		}
		gso := a.out.gso
		for _, size := range []int{2048, 2048, 2048, 1024} { // the last ends the same run
			must.Do(a.Send(b.route(), header(b.qpn(), 0, 0), [][]byte{make([]byte, size)}))
		}
		a.Flush()
		a.await(t, 0, 3)
		b.await(t, 1, 0)
		if !errors.Is(a.causes[0], unix.EMSGSIZE) || a.counters.Get(stats.SendErrors) != 3 || a.out.gso != gso {
			t.Errorf("causes %v, GSO %v", a.causes, a.out.gso)
		}
	})
}

// The kernel's own headers are the judge of the IDs that the ICRCs assume.
func TestICRCsFitTheHeadersOnTheWireAndRemoteSlotsGetTheirOwnPorts(t *testing.T) {
	if !local.InNamespace(t, append(ethernet, "link set near gso_max_segs 1", "neigh add 10.9.0.2 lladdr 02:00:00:00:00:02 dev near")...) {
		return
	}
	const ipv4 = 0x0008 // the EtherType, in network order
	tap, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, ipv4)
	if err != nil {
		t.Skip("no packet sockets:", err)
	}
	file := os.NewFile(uintptr(tap), "tap")
	t.Cleanup(func() { _ = file.Close() })
	must.Do(unix.SetsockoptTimeval(tap, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 20}))
	a, to := open(t, Config{Addresses: at(netip.MustParseAddr("10.9.0.1"))}), netip.MustParseAddr("10.9.0.2")
	ports := map[uint16]bool{}
	for slot := range uint32(2 * maxSources) {
		burst(t, a, &link.Route{Addr: to, QPN: wire.QPN(slot<<16 | 9), TrafficClass: 0x6a, HopLimit: 5}, 5, 1024)
		for range 5 {
			frame := make([]byte, 2000)
			n, err := file.Read(frame)
			must.Do(err)
			id, port := be.Uint16(frame[4:]), be.Uint16(frame[20:])
			if want := wire.AppendIP(nil, a.local().Addr(), to, 0x6a, 5, id, n-20); !bytes.Equal(frame[:20], want) {
				t.Fatalf("the kernel sent %x, not %x", frame[:20], want)
			}
			var flow wire.Flow
			flow.Set(netip.AddrPortFrom(a.local().Addr(), port), netip.AddrPortFrom(to, wire.UDPPort))
			if sealedFor, ok := flow.Check(frame[28:n], id); !ok || sealedFor != id {
				t.Fatalf("ID %d on the wire, %d in the ICRC (%v)", id, sealedFor, ok)
			}
			ports[port] = true
		}
		if want := min(int(slot)+1, maxSources); len(ports) != want {
			t.Fatalf("%d source ports for %d slots", len(ports), slot+1)
		}
	}
}

func FuzzReceive(f *testing.F) {
	a := open(f, Config{Addresses: at(loopback), Port: freePort(f)})
	f.Add(cmPacket(0, attributeREQ, 1, 2, 3), uint16(0))
	f.Add(append(header(a.qpn(), 0, 0), make([]byte, 50)...), uint16(20))
	f.Fuzz(func(t *testing.T, data []byte, segment uint16) {
		in := arrival{data: data, segment: int(segment), from: a.local()}
		if segment == 0 {
			in.segment = len(data)
		}
		if len(data) >= wire.BTHSize+wire.ICRCSize {
			a.endpoints[0].addressee(&link.Packet{Data: data})
		}
		a.packets, a.causes = nil, nil
		_, forwarded := a.endpoints[0].unwrap(&in)
		if p, carried := a.uncarry(&in); carried && (!a.isLocal(p.Source) || !a.isLocal(p.Dest)) {
			t.Errorf("believed a packet from %v to %v", p.Source, p.Dest)
		}
		if n := a.deliver(&in, a.endpoints[0], a.local(), a); n != len(a.packets)+len(a.causes) || forwarded {
			t.Errorf("%d packets, %d delivered, %d dropped", n, len(a.packets), len(a.causes))
		}
	})
}

type placer struct {
	region   []byte
	received int
}

func (p *placer) Dropped(netip.Addr, error) {}
func (p *placer) Deliver(packet *link.Packet) {
	copy(p.region[p.received*wire.MaxMTU%len(p.region):], packet.Data[wire.BTHSize:])
	p.received++
}

func BenchmarkBandwidth(b *testing.B) {
	from, to := pair(b, Config{Addresses: at(loopback)})
	var received atomic.Int64
	var stop atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for p := (&placer{region: make([]byte, 1<<20)}); !stop.Load(); {
			if to.Receive(p) > 0 {
				received.Store(int64(p.received))
			}
		}
	}()
	region, route, head, payload := bytes.Repeat([]byte{1}, 1<<20), to.route(), header(to.qpn(), 0, 0), make([][]byte, 1)
	window := int64(to.window / (wire.MaxMTU + link.PacketOverhead))
	b.SetBytes(wire.MaxMTU)
	for sent := int64(0); b.Loop(); sent++ {
		for sent-received.Load() >= window {
			continue
		}
		payload[0] = region[sent*wire.MaxMTU%(1<<20):][:wire.MaxMTU]
		_ = from.Send(route, head, payload)
	}
	stop.Store(true)
	<-done
}

func BenchmarkSmallPacket(b *testing.B) {
	from, to := pair(b, Config{Addresses: at(loopback)})
	route, head, payload, got := to.route(), header(to.qpn(), 0, 0), [][]byte{make([]byte, 8)}, new(counter)
	for b.Loop() {
		_ = from.Send(route, head, payload)
		from.Flush()
		to.Receive(got)
	}
}

func BenchmarkOpen(b *testing.B) {
	config := Config{Addresses: at(loopback), Port: freePort(b)}
	reopen := func(b *testing.B) {
		for b.Loop() {
			l, err := Open(config)
			must.Do(err)
			must.Do(l.Close())
		}
	}
	b.Run("first", reopen)
	open(b, config)
	b.Run("later", reopen)
}
