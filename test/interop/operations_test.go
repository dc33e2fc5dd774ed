package interop

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/lab"
	"github.com/softverbs/softverbs/test/must"
)

const (
	source, target = 3, memorySize/2 + 5
	immediate      = 0xa1b2c3d4
)

var sizes = []int{0, 1, 1023, 1024, 4097, 65536, 1<<20 + 3}

func TestEveryOperationBothWays(t *testing.T) {
	for _, mtu := range []int{9000, 1500} {
		for _, loss := range []int{0, 2} {
			for _, weDial := range []bool{true, false} {
				t.Run(fmt.Sprintf("mtu=%d,loss=%d,dial=%v", mtu, loss, weDial), func(t *testing.T) {
					l := lab.Use(t)
					l.SetMTU(mtu)
					// The firewall drops a GSO batch whole, so one lossy run sends its packets singly.
					p := newPair(t, l, setup{noOffload: loss > 0 && weDial})
					pathMTUs := map[int]int{9000: 4096, 1500: 1024}
					if want := pathMTUs[mtu]; p.device.MTU() != want {
						t.Fatalf("the device's MTU is %d, want %d", p.device.MTU(), want)
					}
					if loss > 0 {
						dropped := l.Drop(loss)
						defer func() {
							if dropped() == 0 {
								t.Error("no packet was dropped")
							}
						}()
					}
					p.connect(weDial)
					p.everyOperation()
					p.disconnect(weDial)
				})
			}
		}
	}
}

func TestIPv6AndSharedReceiveQueues(t *testing.T) {
	for _, weDial := range []bool{true, false} {
		t.Run(fmt.Sprint("dial=", weDial), func(t *testing.T) {
			p := newPair(t, lab.Use(t), setup{ipv6: true, srq: true})
			p.connect(weDial)
			p.everyOperation()
			p.disconnect(!weDial)
		})
	}
}

func (p *pair) everyOperation() {
	for _, size := range sizes {
		p.sendBothWays(size)
		p.writeBothWays(size)
		p.readBothWays(size)
	}
	p.atomicsBothWays()
	p.flushBothWays()
}

func (p *pair) sendBothWays(size int) {
	for _, value := range []uint64{0, immediate} {
		data := p.fillOurs(source, size)
		request, opcode := rdma.Send(p.region.Slice(source, source+size/2)).And(p.region.Slice(source+size/2, source+size)), uint64(wrSend)
		if value != 0 {
			request = request.WithImmediate(uint32(value))
			opcode = wrSendImm
		}
		p.ask("receive", target, uint64(p.header+size+1))
		p.do(request.To(p.to))
		p.expect("rxe's receive", p.ask("poll"), 0, uint64(rdma.OpReceive), uint64(p.header+size), value)
		p.expectTheirs("our SEND", target+p.header, data)

		data = p.fillTheirs(source, size)
		p.postReceive(p.region.Slice(target, target+p.header+size+1))
		p.theySucceed(opcode, source, size, rdma.Remote{Key: p.qp.Number()}, value)
		c := p.next()
		p.expect("our receive", []uint64{uint64(c.Op), uint64(c.Length), uint64(c.Immediate)}, uint64(rdma.OpReceive), uint64(p.header+size), value)
		p.expectOurs("rxe's SEND", target+p.header, data)
		if p.header > 0 && must.Get(p.device.Sender(c, p.memory[target:], qkey)) != p.to {
			p.t.Fatalf("the datagram's header does not name %v", p.to)
		}
	}
}

// writeBothWays follows each plain WRITE with one with immediate, whose completion shows that both
// have landed on UC too.
func (p *pair) writeBothWays(size int) {
	data, half := p.fillOurs(source, size), size/2
	p.ask("receive", 0, 0)
	p.do(rdma.Write(p.region.Slice(source, source+half), p.theirs.At(target)),
		rdma.Write(p.region.Slice(source+half, source+size), p.theirs.At(uint64(target+half))).WithImmediate(immediate))
	p.expect("rxe's receive", p.ask("poll"), 0, uint64(rdma.OpReceiveWrite), uint64(size-half), immediate)
	p.expectTheirs("our WRITE", target, data)

	data = p.fillTheirs(source, size)
	p.postReceive(rdma.Buffer{})
	p.theySucceed(wrWrite, source, half, p.ours.At(target))
	p.theySucceed(wrWriteImm, source+half, size-half, p.ours.At(uint64(target+half)), immediate)
	c := p.next()
	p.expect("our receive", []uint64{uint64(c.Op), uint64(c.Length), uint64(c.Immediate)}, uint64(rdma.OpReceiveWrite), uint64(size-half), immediate)
	p.expectOurs("rxe's WRITE", target, data)
}

func (p *pair) readBothWays(size int) {
	data := p.fillTheirs(source, size)
	p.do(rdma.Read(p.region.Slice(target, target+size), p.theirs.At(source)))
	p.expectOurs("our READ", target, data)

	data = p.fillOurs(source, size)
	p.theySucceed(wrRead, target, size, p.ours.At(source))
	p.expectTheirs("rxe's READ", target, data)
}

// atomicsBothWays runs enough at once that some are lost, where packets are.
func (p *pair) atomicsBothWays() {
	const count, results = 64, 64
	found := func(start uint64) (words []byte) {
		for i := range uint64(count) {
			words = append(words, word(start+3*i)...)
		}
		return append(words, append(word(start+3*count), word(77)...)...)
	}
	slot := func(i int) rdma.Buffer { return p.region.Slice(results+8*i, results+8*i+8) }

	start := binary.NativeEndian.Uint64(p.fillTheirs(0, 8))
	var requests []rdma.Request
	for i := range count {
		requests = append(requests, rdma.FetchAdd(slot(i), p.theirs, 3))
	}
	p.do(append(requests, rdma.CompareSwap(slot(count), p.theirs, start+3*count, 77), rdma.CompareSwap(slot(count+1), p.theirs, 78, 1))...)
	p.expectOurs("our atomics", results, found(start))
	p.expectTheirs("our atomics", 0, word(77))

	start = binary.NativeEndian.Uint64(p.fillOurs(0, 8))
	for i := range count {
		p.theyPost(wrFetchAdd, results+8*i, 8, p.ours, 3)
	}
	for range count {
		p.expect("rxe's fetch-and-add", p.ask("poll"), 0)
	}
	p.theySucceed(wrCompareSwap, results+8*count, 8, p.ours, start+3*count, 77)
	p.theySucceed(wrCompareSwap, results+8*count+8, 8, p.ours, 78, 1)
	p.expectTheirs("rxe's atomics", results, found(start))
	p.expectOurs("rxe's atomics", 0, word(77))
}

func (p *pair) flushBothWays() {
	const size = 5000
	syncs := p.device.Counters()["syncs"]
	for i, placement := range []rdma.Placement{rdma.Global, rdma.Persistent, rdma.Global | rdma.Persistent} {
		tail, data := uint64(ourData+i), p.fillOurs(source, size)
		p.do(rdma.Write(p.region.Slice(source, source+size), p.theirs.At(target)),
			rdma.Flush(p.theirs.Slice(target, target+size), placement),
			rdma.AtomicWrite(p.theirs, tail),
			rdma.FlushRegion(p.theirs, placement))
		p.expectTheirs("our flushed WRITE", target, data)
		p.expectTheirs("our ATOMIC WRITE", 0, word(tail))

		// One at a time, so that the loss of another never makes rxe resend these.
		data = p.fillTheirs(source, size)
		p.theySucceed(wrWrite, source, size, p.ours.At(target))
		p.theySucceed(wrFlush, 0, size, p.ours.At(target), uint64(placement), 0)
		p.theySucceed(wrAtomicWrite, 0, 8, p.ours, tail)
		p.theySucceed(wrFlush, 0, 0, p.ours, uint64(placement), 1)
		p.expectOurs("rxe's flushed WRITE", target, data)
		p.expectOurs("rxe's ATOMIC WRITE", 0, word(tail))
	}
	p.expect("syncs for rxe's persistent FLUSHes", []uint64{p.device.Counters()["syncs"] - syncs}, 4)
}

func TestUnreliableTransportsBothWays(t *testing.T) {
	for _, s := range []setup{{transport: rdma.UC}, {transport: rdma.UD}, {transport: rdma.UC, ipv6: true, srq: true}, {transport: rdma.UD, ipv6: true, srq: true}} {
		t.Run(fmt.Sprintf("%v,ipv6=%v", s.transport, s.ipv6), func(t *testing.T) {
			p := newPair(t, lab.Use(t), s)
			peer := uint32(p.askAt("unreliable", p.device.Addr(), typeUC+uint64(s.transport-rdma.UC), uint64(p.qp.Number()))[0])
			if s.transport == rdma.UD {
				must.Do(p.qp.Start(qkey))
				p.to = rdma.Destination{Addr: p.guest, QP: peer, QKey: qkey}
				p.header = rdma.GRHSize
				for _, size := range []int{0, 1, 4096} {
					p.sendBothWays(size)
				}
				return
			}
			must.Do(p.qp.Connect(rdma.Path{Addr: p.guest, QP: peer, SendPSN: firstPSN, ReceivePSN: firstPSN}))
			for _, size := range []int{0, 1, 4097, 100_000} {
				p.sendBothWays(size)
				p.writeBothWays(size)
			}
		})
	}
}

func TestWindowsAndRemoteInvalidation(t *testing.T) {
	const size = 9000
	t.Run("rxe's windows", func(t *testing.T) {
		p := newPair(t, lab.Use(t), setup{})
		p.connect(true)
		window := p.theirs.At(target)
		for _, kind := range []uint64{1, 2} {
			window.Key = uint32(p.ask("window", kind, target, size)[0])
			p.expect("rxe's bind", p.ask("poll"), 0)
			data := p.fillOurs(source, size)
			p.do(rdma.Write(p.region.Slice(source, source+size), window))
			p.expectTheirs("our WRITE through a window", target, data)
		}
		p.ask("receive", 0, 8)
		p.do(rdma.SendInline([]byte("done")).WithInvalidate(window.Key))
		p.expect("rxe's receive", p.ask("poll"), 0, uint64(rdma.OpReceive), 4, uint64(window.Key))
		must.Do(p.qp.Post(rdma.WriteInline([]byte("late"), window)))
		p.expect("a WRITE after invalidation", []uint64{uint64(must.Get(p.cq.Wait(p.ctx)).Status)}, uint64(rdma.RemoteAccessError))
	})
	t.Run("our windows", func(t *testing.T) {
		p := newPair(t, lab.Use(t), setup{})
		p.connect(false)
		var window rdma.Remote
		for _, kind := range []rdma.WindowType{rdma.Window1, rdma.Window2} {
			var bind rdma.Request
			bind, window = must.Get(p.pd.NewWindow(kind)).Bind(p.region.Slice(target, target+size), rdma.RemoteWrite)
			p.do(bind)
			data := p.fillTheirs(source, size)
			p.theySucceed(wrWrite, source, size, window)
			p.expectOurs("rxe's WRITE through a window", target, data)
		}
		p.postReceive(p.region.Slice(0, 8))
		p.theySucceed(wrSendInv, source, 4, rdma.Remote{}, uint64(window.Key))
		p.expect("the invalidated key", []uint64{uint64(p.next().Invalidated)}, uint64(window.Key))
		data := p.fillOurs(target, size)
		p.expect("a WRITE after invalidation", []uint64{uint64(p.theyDo(wrWrite, source, size, window))}, uint64(rdma.RemoteAccessError))
		p.expectOurs("a refused WRITE", target, data)
	})
}
