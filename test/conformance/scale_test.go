package conformance

import (
	"context"
	"io"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
)

type usage struct{ heap, descriptors, goroutines int }

func measure() usage {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return usage{int(memory.HeapAlloc), len(must.Get(os.ReadDir("/proc/self/fd"))), runtime.NumGoroutine()}
}

var tinyQueues = rdma.QueueSizes{SendDepth: 1, ReceiveDepth: 1}

// server accepts connections on a few goroutines, and hands each to serve.
func server(t *testing.T, b *side, serve func(*rdma.Conn)) (address string) {
	listener := must.Get(b.device.Listen(0))
	var all sync.WaitGroup
	t.Cleanup(func() { must.Do(listener.Close()); all.Wait() })
	for range 8 {
		all.Go(func() {
			for {
				conn, err := listener.Accept(ctx, rdma.ConnOptions{PD: b.pd, QueueSizes: tinyQueues})
				if err != nil {
					return
				}
				serve(conn)
			}
		})
	}
	return listener.Addr().String()
}

func inParallel(count int, body func(i int)) {
	const workers = 8
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for i := worker; i < count; i += workers {
				body(i)
			}
		})
	}
	all.Wait()
}

func TestThousandsOfConnectionsAreSmallAndAllWork(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		a, b := newSide(t, w, sideOptions{}), newSide(t, w, sideOptions{})
		address, conns := server(t, b, func(*rdma.Conn) {}), make([]*rdma.Conn, scaled(500, 10_000))
		write := func(i int) {
			must.Do(conns[i].Do(ctx, rdma.Write(a.region.Slice(0, 8), b.remote), fetchAdd(a.region.Slice(8, 16), b.remote)))
		}
		before := measure()
		inParallel(len(conns), func(i int) {
			conns[i] = must.Get(a.device.Dial(ctx, address, rdma.ConnOptions{PD: a.pd, QueueSizes: tinyQueues}))
		})
		inParallel(len(conns), write)
		each := (measure().heap - before.heap) / (2 * len(conns))
		t.Logf("an idle QP takes %d bytes, with its connection and CQs", each)
		if each > 8<<10 {
			t.Error("that is more than 8 KiB")
		}
		inParallel(len(conns), func(i int) { must.Do(conns[i].Close()) })
	})
}

func TestConnectingAndClosingLeaksNothing(t *testing.T) {
	onRealLinks(t, func(t *testing.T, w *realWorld) {
		a, b := newSide(t, w, sideOptions{}), newSide(t, w, sideOptions{})
		address := server(t, b, func(conn *rdma.Conn) { _ = conn.Wait(ctx); must.Do(conn.Close()) })
		cycle := func(int) {
			conn := must.Get(a.device.Dial(ctx, address, rdma.ConnOptions{QueueSizes: tinyQueues}))
			must.Do(conn.Do(ctx, rdma.Write(must.Get(conn.Register(a.memory, 0)).Slice(0, 8), b.remote)))
			must.Do(conn.Close())
		}
		settled := func(cycles int) usage {
			inParallel(cycles, cycle)
			time.Sleep(scaled(0, 3*time.Second)) // ended connections are remembered for 2 s
			return measure()
		}
		before, after := settled(scaled(100, 30_000)), settled(scaled(1000, 100_000))
		t.Logf("before: %+v; after: %+v", before, after)
		if after.descriptors > before.descriptors || after.goroutines > before.goroutines || *fullSize && after.heap > before.heap+2<<20 {
			t.Error("something has grown")
		}
	})
}

func TestAFloodOfRequestsIsBoundedAndSparesConnections(t *testing.T) {
	w := newRealWorld(t, realLinks["udp"])
	a, b := newSide(t, w, sideOptions{}), newSide(t, w, sideOptions{})
	conn, _ := dial(a, b, rdma.ConnOptions{})
	listener, flooder := must.Get(b.device.Listen(0)), bridge.Shard(w.open())
	for sent := 0; sent < 2*cm.MaxHalfOpen; {
		flooder.Lock()
		for range 64 {
			id := must.Get(cma.New(cma.Only(flooder), mad.SpaceTCP))
			sent++
			must.Do(id.Resolve(netip.Addr{}, listener.Addr()))
			must.Do(id.Connect(cm.Params{QPN: wire.QPN(sent + 1)}))
		}
		flooder.Unlock()
		must.Do(conn.Do(ctx, rdma.Write(a.region.All(), b.remote)))
	}
	for b.counter("cm_refused") == 0 {
		must.Do(conn.Do(ctx, rdma.Write(a.region.All(), b.remote)))
	}
	waiting := 0
	for expired, cancel := context.WithCancel(ctx); ; waiting++ {
		cancel()
		if second(listener.Next(expired)) != nil {
			break
		}
	}
	expectEqual(t, "requests that wait", waiting, cm.MaxHalfOpen)
}

// Only memory is asserted here; -v shows the times.
func TestTenTimesTheObjectsCostTenTimesAsMuch(t *testing.T) {
	w := newRealWorld(t, realLinks["udp"])
	s := newSide(t, w, sideOptions{})
	for name, create := range map[string]func() io.Closer{
		"QPs": func() io.Closer {
			qp := s.newQP(rdma.QPOptions{QueueSizes: tinyQueues})
			must.Do(qp.Connect(rdma.Path{Addr: s.Addr(), QP: qp.Number()}))
			must.Do(qp.Post(rdma.WriteInline([]byte{1}, s.remote).Signaled(1)))
			must.Do(must.Get(s.sendCQ.Wait(ctx)).Err())
			return qp
		},
		"regions": func() io.Closer { return must.Get(s.pd.Register(s.memory, readWrite)) },
	} {
		cost := func(count int) (bytes int) {
			before, start, objects := measure(), time.Now(), make([]io.Closer, count)
			for i := range objects {
				objects[i] = create()
			}
			took := time.Since(start)
			bytes, start = measure().heap-before.heap, time.Now()
			for _, object := range objects {
				must.Do(object.Close())
			}
			t.Logf("%d %s: %v and %d bytes each", count, name, (took+time.Since(start))/time.Duration(count), bytes/count)
			return bytes / count
		}
		if usual := scaled(500, 6000); cost(usual)*3/2 < cost(10*usual) {
			t.Errorf("%s grow faster than their number", name)
		}
	}
}
