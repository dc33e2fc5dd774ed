package interop

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/lab"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestMain(m *testing.M) { lab.Main(m) }

// Numbers of libibverbs and librdmacm.
const (
	wrWrite, wrWriteImm, wrSend, wrSendImm, wrRead, wrCompareSwap, wrFetchAdd = 0, 1, 2, 3, 4, 5, 6
	wrSendInv, wrFlush, wrAtomicWrite                                         = 9, 14, 15
	cmRequest, cmRejected, cmEstablished, cmDisconnected                      = 4, 8, 9, 10
	typeUC, typeUD                                                            = 3, 4
)

const (
	memorySize = 4 << 20
	qkey       = 0x01234567
	firstPSN   = 0xfffff0
	cmPort     = 7471
	ourData    = 0x1122334455667788
	theirData  = 0x0807060504030201
	allRights  = rdma.LocalWrite | rdma.RemoteWrite | rdma.RemoteRead | rdma.RemoteAtomic | rdma.FlushGlobal | rdma.FlushPersistent | rdma.WindowBind
)

// pair is a softverbs device and a verbs-shell on rxe, each with one region and later one QP.
type pair struct {
	t      *testing.T
	ctx    context.Context
	shell  *bufio.ReadWriter
	guest  netip.Addr
	device *rdma.Device
	pd     *rdma.PD
	cq     *rdma.CQ
	srq    *rdma.SRQ
	qp     *rdma.QP
	conn   *rdma.Conn
	memory []byte
	region *rdma.Region
	// ours and theirs are the two regions.
	ours, theirs rdma.Remote
	// For UD:
	to     rdma.Destination
	header int
}

type setup struct {
	ipv6, srq, noOffload bool
	transport            rdma.Transport
}

func openDevice(t *testing.T, addr netip.Addr, noOffload bool) *rdma.Device {
	device := bridge.Wrap(must.Get(device.OpenShard(device.Config{Addrs: []string{addr.String()}, NoOffload: noOffload}))).(*rdma.Device)
	t.Cleanup(func() { must.Do(device.Close()) })
	return device
}

func newPair(t *testing.T, l *lab.Lab, s setup) *pair {
	own, guest := lab.HostAddr, lab.GuestAddr
	if s.ipv6 {
		l.EnableIPv6()
		own = lab.HostAddr6
		guest = lab.GuestAddr6
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	p := &pair{t: t, ctx: ctx, guest: guest, memory: local.MapFile(t, memorySize)}
	p.device = openDevice(t, own, s.noOffload)
	p.pd = must.Get(p.device.NewPD())
	p.cq = must.Get(p.device.NewCQ(256))
	useSRQ := uint64(0)
	if s.srq {
		p.srq = must.Get(p.pd.NewSRQ(128, 2))
		useSRQ = 1
	}
	p.qp = must.Get(p.pd.NewQP(rdma.QPOptions{
		Transport: s.transport, SendCQ: p.cq, ReceiveCQ: p.cq, SRQ: p.srq, SignalAll: true, QueueSizes: rdma.QueueSizes{SGEs: 2},
	}))
	p.region = must.Get(p.pd.Register(p.memory, allRights))
	p.ours = p.region.Remote()
	p.startShell(l)
	opened := p.askAt("open", guest, useSRQ)
	p.theirs = rdma.Remote{Address: opened[0], Key: uint32(opened[1]), Length: memorySize, Access: allRights}
	return p
}

func (p *pair) startShell(l *lab.Lab) {
	const port = "7001"
	l.EnablePersistentMemory()
	wait := l.Start(l.GuestCommand(append(l.BuildForGuest("testdata/verbs-shell.c"), lab.GuestAddr.String(), port)...))
	var conn net.Conn
	p.t.Cleanup(func() {
		if conn != nil {
			_ = conn.Close()
		}
		if output, err := wait(); err != nil {
			p.t.Errorf("verbs-shell: %v\n%s", err, output)
		}
	})
	for tries := 0; conn == nil; tries++ {
		var err error
		if conn, err = net.Dial("tcp", net.JoinHostPort(lab.GuestAddr.String(), port)); err != nil && tries == 600 {
			p.t.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
	}
	p.shell = bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
}

func (p *pair) tell(command string, addr any, numbers []uint64) {
	must.Get(fmt.Fprintln(p.shell, command, addr, strings.Trim(fmt.Sprint(numbers), "[]")))
}

func (p *pair) answer() (numbers []uint64) {
	p.t.Helper()
	must.Do(p.shell.Flush())
	line, err := p.shell.ReadString('\n')
	if err != nil {
		p.t.Fatalf("the peer ended: %v", err)
	}
	for field := range strings.FieldsSeq(line) {
		numbers = append(numbers, must.Get(strconv.ParseUint(field, 10, 64)))
	}
	return numbers
}

func (p *pair) askAt(command string, addr any, numbers ...uint64) []uint64 {
	p.t.Helper()
	p.tell(command, addr, numbers)
	return p.answer()
}

func (p *pair) ask(command string, numbers ...uint64) []uint64 {
	p.t.Helper()
	return p.askAt(command, "-", numbers...)
}

// fillTheirs and fillOurs put new random bytes in a region, and return them.
func (p *pair) fillTheirs(offset, length int) []byte {
	data := make([]byte, length)
	must.Get(rand.Read(data))
	p.tell("put", "-", []uint64{uint64(offset), uint64(length)})
	must.Get(p.shell.Write(data))
	p.answer()
	return data
}

func (p *pair) fillOurs(offset, length int) []byte {
	must.Get(rand.Read(p.memory[offset : offset+length]))
	return bytes.Clone(p.memory[offset : offset+length])
}

func (p *pair) expectTheirs(what string, offset int, want []byte) {
	p.t.Helper()
	p.tell("get", "-", []uint64{uint64(offset), uint64(len(want))})
	must.Do(p.shell.Flush())
	got := make([]byte, len(want))
	must.Get(io.ReadFull(p.shell, got))
	p.answer()
	if !bytes.Equal(got, want) {
		p.t.Fatalf("%s of %d bytes left the wrong bytes at rxe", what, len(want))
	}
}

func (p *pair) expectOurs(what string, offset int, want []byte) {
	p.t.Helper()
	if !bytes.Equal(p.memory[offset:][:len(want)], want) {
		p.t.Fatalf("%s of %d bytes left the wrong bytes here", what, len(want))
	}
}

// expect compares the first of an answer's numbers.
func (p *pair) expect(what string, got []uint64, want ...uint64) {
	p.t.Helper()
	if fmt.Sprint(got[:len(want)]) != fmt.Sprint(want) {
		p.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// do runs our requests, which must succeed.
func (p *pair) do(requests ...rdma.Request) {
	p.t.Helper()
	must.Do(p.qp.Post(requests...))
	for range requests {
		p.next()
	}
}

func (p *pair) next() rdma.Completion {
	p.t.Helper()
	c, err := p.cq.Wait(p.ctx)
	if err != nil || c.Status != rdma.Success {
		p.t.Fatalf("%v: %v, %v: %v", c.Op, err, c.Status, p.qp.Err())
	}
	return c
}

// theyDo runs a request on rxe, and returns its status.
func (p *pair) theyDo(opcode uint64, offset, length int, remote rdma.Remote, operands ...uint64) rdma.Status {
	p.t.Helper()
	p.theyPost(opcode, offset, length, remote, operands...)
	return rdma.Status(p.ask("poll")[0])
}

func (p *pair) theyPost(opcode uint64, offset, length int, remote rdma.Remote, operands ...uint64) {
	p.t.Helper()
	p.ask("post", append([]uint64{opcode, uint64(offset), uint64(length), remote.Address, uint64(remote.Key)}, operands...)...)
}

func (p *pair) theySucceed(opcode uint64, offset, length int, remote rdma.Remote, operands ...uint64) {
	p.t.Helper()
	if status := p.theyDo(opcode, offset, length, remote, operands...); status != rdma.Success {
		p.t.Fatalf("rxe's opcode %d of %d bytes: %v (here: %v)", opcode, length, status, p.qp.Err())
	}
}

func (p *pair) postReceive(b rdma.Buffer) {
	if p.srq != nil {
		must.Do(p.srq.PostReceive(0, b))
	} else {
		must.Do(p.qp.PostReceive(0, b))
	}
}

func word(value uint64) []byte { return binary.NativeEndian.AppendUint64(nil, value) }

func (p *pair) options() rdma.ConnOptions {
	return rdma.ConnOptions{QP: p.qp, PrivateData: word(ourData)}
}

func (p *pair) peerAddress() string { return netip.AddrPortFrom(p.guest, cmPort).String() }

// dial connects from this side; answer is what rxe's application does with the request.
func (p *pair) dial(answer func()) (err error) {
	p.askAt("listen", p.guest, cmPort)
	done := make(chan error)
	go func() {
		var err error
		p.conn, err = p.device.Dial(p.ctx, p.peerAddress(), p.options())
		done <- err
	}()
	p.expect("the request", p.ask("event"), cmRequest, 0, ourData)
	answer()
	return <-done
}

func (p *pair) connect(weDial bool) {
	if weDial {
		must.Do(p.dial(func() { p.ask("accept", 0, theirData) }))
		p.expect("the end of the handshake", p.ask("event"), cmEstablished)
	} else {
		listener := must.Get(p.device.Listen(cmPort))
		p.askAt("connect", p.device.Addr(), cmPort, theirData)
		done := make(chan error)
		go func() {
			var err error
			p.conn, err = listener.Accept(p.ctx, p.options())
			done <- err
		}()
		p.expect("the reply", p.ask("event"), cmEstablished, 0, ourData)
		must.Do(<-done)
	}
	if !bytes.HasPrefix(p.conn.PrivateData(), word(theirData)) {
		p.t.Fatalf("rxe's private data arrived as %x", p.conn.PrivateData())
	}
}
