package udp

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

const (
	patience       = 20 * time.Second
	memberVariable = "SOFTVERBS_TEST_MEMBER"
)

var (
	loopback  = netip.MustParseAddr("127.0.0.1")
	loopback2 = netip.MustParseAddr("127.0.0.2")
)

func TestMain(m *testing.M) {
	if at := os.Getenv(memberVariable); at != "" {
		runMember(netip.MustParseAddrPort(at))
		return
	}
	m.Run()
}

// runMember is a process that claims the service numbered as its slot, prints its slot, and
// answers each packet with one for the QP that the PSN names, until its input ends.
func runMember(where netip.AddrPort) {
	l, err := Open(Config{Addresses: at(where.Addr()), Port: where.Port()})
	if err == nil {
		err = l.Claim(onPort(uint64(l.Info().Slot)))
	}
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(l.Info().Slot)
	go func() {
		for p := (&peer{Link: l}); ; p.packets = nil {
			p.step(patience)
			for _, packet := range p.packets {
				qpn := packet.Data.BTH().PSN()
				_ = l.Send(&link.Route{Addr: packet.Source}, header(wire.QPN(qpn), wire.PSN(p.qpn()), 0), nil)
			}
			l.Flush()
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

type process struct {
	*exec.Cmd
	output *bufio.Reader
	slot   uint8
}

func spawn(t *testing.T, addr netip.Addr, port uint16) *process {
	t.Helper()
	p := &process{Cmd: exec.Command(os.Args[0])}
	p.Env = append(os.Environ(), memberVariable+"="+netip.AddrPortFrom(addr, port).String())
	_, err := p.StdinPipe()
	must.Do(err)
	output, err := p.StdoutPipe()
	must.Do(err)
	p.output = bufio.NewReader(output)
	must.Do(p.Start())
	t.Cleanup(p.kill)
	return p
}

func (p *process) ready(t *testing.T) *process {
	t.Helper()
	line, _ := p.output.ReadString('\n')
	slot, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		t.Fatalf("the member said %q", line)
	}
	p.slot = uint8(slot)
	return p
}

func (p *process) qpn() wire.QPN { return wire.NewQPN(p.slot, 7) }

func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

func (p *process) stop(t *testing.T) {
	t.Helper()
	must.Do(p.Process.Signal(unix.SIGSTOP))
	_, err := unix.Wait4(p.Process.Pid, nil, unix.WUNTRACED, nil)
	must.Do(err)
}

// freePort keeps below the ports that the kernel hands out.
func freePort(t testing.TB) uint16 {
	t.Helper()
	for range 100 {
		port := 20000 + rand.IntN(12000)
		if conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: port}); err == nil {
			must.Do(conn.Close())
			return uint16(port)
		}
	}
	t.Fatal("no free port")
	return 0
}

// at returns the addresses of a link that has sockets at some, and carries no others.
func at(bound ...netip.Addr) link.Addresses {
	host := must.Get(netdev.Read())
	addresses := link.Addresses{Host: host, Bound: bound}
	if owner := host.Owner(bound[0]); owner != nil {
		addresses.Interface = owner.Name
		addresses.MTU = owner.MTU
	}
	return addresses
}

// onPort returns a binding that takes every request for a service.
func onPort(service uint64) link.Binding {
	return link.Binding{Service: service, Addr: netip.IPv6Unspecified()}
}

func (p *peer) local() netip.AddrPort { return p.endpoints[0].AddrPort }

// peer is a link with a receiver that keeps everything.
type peer struct {
	*Link
	packets []link.Packet
	causes  []error
}

func open(t testing.TB, config Config) *peer {
	t.Helper()
	l, err := Open(config)
	must.Do(err)
	l.ReportHopLimits()
	t.Cleanup(func() { must.Do(l.Close()) })
	return &peer{Link: l}
}

func pair(t testing.TB, config Config) (a, b *peer) {
	t.Helper()
	config.Port = freePort(t)
	return open(t, config), open(t, config)
}

func (p *peer) Deliver(packet *link.Packet) {
	p.packets = append(p.packets, *packet)
	p.packets[len(p.packets)-1].Data = slices.Clone(packet.Data)
}

func (p *peer) Dropped(_ netip.Addr, cause error) { p.causes = append(p.causes, cause) }

func (p *peer) qpn() wire.QPN { return wire.NewQPN(p.Info().Slot, 7) }

func (p *peer) route() *link.Route { return &link.Route{Addr: p.Info().Addr, QPN: p.qpn()} }

// step sleeps as the progress thread does, and receives if the descriptor says so.
func (p *peer) step(limit time.Duration) {
	if p.Park() {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.Info().FD), Events: unix.POLLIN}}, int(limit.Milliseconds())); n <= 0 {
			return
		}
	}
	p.Receive(p)
}

func (p *peer) await(t testing.TB, packets, causes int) []link.Packet {
	t.Helper()
	for start := time.Now(); len(p.packets) < packets || len(p.causes) < causes; p.step(100 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("got %d of %d packets, and drops %v", len(p.packets), packets, p.causes)
		}
	}
	got := p.packets
	p.packets = nil
	return got
}

func (p *peer) send(t testing.TB, to netip.Addr, packet []byte) {
	t.Helper()
	must.Do(p.Send(&link.Route{Addr: to}, packet[:wire.BTHSize], [][]byte{packet[wire.BTHSize:]}))
	p.Flush()
}

// ping checks that a packet reaches a process, and no other answers.
func (p *peer) ping(t *testing.T, to *process, packet []byte) {
	t.Helper()
	p.send(t, loopback, packet)
	if got := p.await(t, 1, 0)[0].Data.BTH().PSN(); wire.QPN(got) != to.qpn() {
		t.Fatalf("QP %#x answered, not %#x", got, to.qpn())
	}
}

func header(qpn wire.QPN, psn wire.PSN, payload int) []byte {
	return wire.BTHFields{Opcode: wire.SendOnly, DestQP: qpn, PSN: psn, Pad: uint8(wire.Padding(payload))}.Append(nil)
}

// cmPacket returns a CM packet whose body starts with two words and a service ID.
func cmPacket(psn wire.PSN, attribute uint16, first, second uint32, service uint64) []byte {
	b := wire.BTHFields{Opcode: wire.UD | wire.SendOnly, DestQP: wire.ManagementQP, PSN: psn}.Append(nil)
	b = wire.AppendDETH(b, wire.ManagementQKey, wire.ManagementQP)
	b = append(append(b, 1, 7, 2, 3), make([]byte, 12)...)
	b = append(be.AppendUint16(b, attribute), make([]byte, 6)...)
	b = be.AppendUint64(be.AppendUint32(be.AppendUint32(b, first), second), service)
	return append(b, make([]byte, 216)...)
}

// outsider is a plain UDP socket.
func outsider(t testing.TB, at netip.AddrPort) *net.UDPConn {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	must.Do(err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// sealed returns a packet with the ICRC that it needs from conn.
func sealed(conn *net.UDPConn, to netip.AddrPort, packet []byte, id uint16) []byte {
	var flow wire.Flow
	flow.Set(conn.LocalAddr().(*net.UDPAddr).AddrPort(), to)
	datagram := append(slices.Clone(packet), 0, 0, 0, 0)
	flow.Reseal(datagram, id)
	return datagram
}
