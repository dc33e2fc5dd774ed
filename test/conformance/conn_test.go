package conformance

import (
	"context"
	"encoding/binary"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

// dial connects two sides through the CM, each in its side's domain.
func dial(a, b *side, options rdma.ConnOptions) (client, server *rdma.Conn) {
	listener := must.Get(b.device.Listen(0))
	defer listener.Close()
	accepted := b.Go(func() { server = must.Get(listener.Accept(ctx, rdma.ConnOptions{PD: b.pd})) })
	options.PD = a.pd
	client = must.Get(a.device.Dial(ctx, listener.Addr().String(), options))
	accepted()
	return client, server
}

func withConn(t *testing.T, options rdma.ConnOptions, body func(t *testing.T, a, b *side, client, server *rdma.Conn)) {
	onEveryLink(t, func(t *testing.T, w world) {
		a, b := newSide(t, w, sideOptions{}), newSide(t, w, sideOptions{})
		client, server := dial(a, b, options)
		body(t, a, b, client, server)
	})
}

func TestDoRefusesWhatTheRemoteForbidsAndCarriesOn(t *testing.T) {
	withConn(t, rdma.ConnOptions{}, func(t *testing.T, a, b *side, client, _ *rdma.Conn) {
		readOnly := must.Get(b.pd.Register(b.memory, rdma.RemoteRead)).Remote()
		size, good := b.remote.Length, rdma.Write(a.region.Slice(0, 8), b.remote)
		expectError(t, client.Do(ctx, good, rdma.Flush(readOnly, rdma.Persistent)), rdma.RemoteAccessError, "lacks FlushPersistent")
		expectError(t, client.Do(ctx, rdma.Write(a.region.All(), b.remote.At(5))), rdma.RemoteAccessError, "overrun", "by 5")
		expectError(t, client.Do(ctx, rdma.Flush(b.remote.Slice(8, size+1), rdma.Global)), rdma.RemoteAccessError, "outside")
		expectError(t, client.Do(ctx, good, rdma.SendInline(make([]byte, 65))), syscall.EINVAL, "inline")
		expectError(t, client.Do(ctx, rdma.Read(a.region.All(), b.remote).WithImmediate(1)), syscall.EINVAL, "WithImmediate")
		a.Sleep(time.Millisecond)
		if string(a.memory[:8]) == string(b.memory[:8]) {
			t.Fatal("a request before a refused one was sent")
		}
		must.Do(client.Do(ctx, good))
		expectBytes(t, "the WRITE", b.memory[:8], a.memory[:8])
	})
}

func TestConcurrentDoCallsShareASmallQueue(t *testing.T) {
	withConn(t, rdma.ConnOptions{QueueSizes: rdma.QueueSizes{SendDepth: 3}}, func(t *testing.T, a, b *side, client, _ *rdma.Conn) {
		if a.fabric != nil {
			a.fabric.SetFaults(rdmatest.Faults{Loss: 0.05})
		}
		clear(b.memory[:8])
		requests := make([]rdma.Request, 10)
		for i := range requests {
			requests[i] = rdma.FetchAdd(a.region.Slice(0, 8), b.remote, 1)
		}
		var waits []func()
		for range 7 {
			waits = append(waits, a.Go(func() { must.Do(client.Do(ctx, requests...)) }))
		}
		for _, wait := range waits {
			wait()
		}
		expectEqual(t, "the counter", binary.NativeEndian.Uint64(b.memory), 70)
	})
}

func TestARemoteErrorEndsBothSidesWithItsCause(t *testing.T) {
	withConn(t, rdma.ConnOptions{}, func(t *testing.T, a, b *side, client, server *rdma.Conn) {
		must.Do(b.region.Close())
		expectError(t, client.Do(ctx, rdma.Write(a.region.All(), b.remote)), rdma.RemoteAccessError, "WRITE", "rkey")
		expectError(t, client.Do(ctx, rdma.SendInline(nil)), rdma.Flushed, "rkey")
		if err := server.Wait(ctx); err == nil || !contains(err, "deregistered") {
			t.Fatalf("the server's cause is %v", err)
		}
	})
}

func TestTheEndOfTheContextTakesMemoryBack(t *testing.T) {
	withConn(t, rdma.ConnOptions{}, func(t *testing.T, a, b *side, client, server *rdma.Conn) {
		limited, cancel := a.WithTimeout(ctx, time.Second)
		defer cancel()
		expectError(t, second(client.Receive(limited, a.region.All())), context.DeadlineExceeded)
		expectError(t, server.Wait(ctx), syscall.ECONNRESET, "disconnected")
		expectError(t, server.Do(ctx, rdma.Send(b.region.All())), rdma.Flushed)
	})
}

func TestAnIdleConnectionLearnsOfACrash(t *testing.T) {
	forEachSeed(t, func(t *testing.T, f *rdmatest.Fabric) {
		f.SetFaults(rdmatest.Faults{Loss: oneOf(f.Rand(), 0, 0.2)})
		a, b := newSide(t, f, sideOptions{size: 8}), newSide(t, f, sideOptions{size: 8})
		client, _ := dial(a, b, rdma.ConnOptions{})
		f.Sleep(time.Duration(f.Rand().IntN(20_000)) * time.Millisecond)
		must.Do(client.Err())
		b.host.Crash()
		crashed := f.Now()
		expectError(t, client.Wait(ctx), syscall.ETIMEDOUT)
		if took := f.Now() - crashed; took > 5*time.Second {
			t.Fatalf("it took %v", took)
		}
	})
}

func TestRefusedConnectionsSayWhy(t *testing.T) {
	simulate(t, func(f *rdmatest.Fabric) {
		a, b := f.NewHost(rdmatest.HostOptions{}).Device(), f.NewHost(rdmatest.HostOptions{}).Device()
		try := func(address string, data []byte) error {
			return second(a.Dial(ctx, address, rdma.ConnOptions{PrivateData: data}))
		}
		expectError(t, try("192.0.2.2:9", nil), syscall.ECONNREFUSED, "192.0.2.2:9", "listen")
		expectError(t, try("192.0.2.77:9", nil), syscall.ETIMEDOUT)
		expectError(t, try("192.0.2.2", nil), syscall.EINVAL, "HOST:PORT")
		expectError(t, try("192.0.2.2:9", make([]byte, 57)), syscall.EINVAL, "56")

		listener := must.Get(b.Listen(9))
		expectError(t, second(b.Listen(9)), syscall.EADDRINUSE)
		f.Go(func() {
			in := must.Get(listener.Next(ctx))
			must.Do(in.Reject(append([]byte("no "), in.PrivateData()[:5]...)))
			expectError(t, second(listener.Next(ctx)), rdma.ErrClosed)
		})
		rejected, ok := errors.AsType[*rdma.RejectedError](try("192.0.2.2:9", []byte("entry")))
		if !ok || rejected.Reason != 28 || string(rejected.PrivateData[:8]) != "no entry" {
			t.Fatalf("got %+v", rejected)
		}
		must.Do(listener.Close())
		f.Sleep(time.Millisecond)
	})
}

func TestTuningOutOfRangeIsRefused(t *testing.T) {
	onEveryLink(t, func(t *testing.T, w world) {
		a := newSide(t, w, sideOptions{})
		for field, tuning := range map[string]rdma.Tuning{
			"MTU": {MTU: 1500}, "Retries": {Retries: 8}, "RNRRetries": {RNRRetries: 10}, "AckTimeout": {AckTimeout: -1},
		} {
			_, err := a.device.Dial(ctx, ":1", rdma.ConnOptions{Tuning: tuning})
			expectError(t, err, syscall.EINVAL, field)
			expectError(t, a.newQP(rdma.QPOptions{}).Connect(rdma.Path{Addr: a.device.Addr(), Tuning: tuning}), syscall.EINVAL, field)
		}
	})
}

func TestDevicesWithDifferentMTUsAgreeOnTheSmaller(t *testing.T) {
	simulate(t, func(f *rdmatest.Fabric) {
		a, b := newSide(t, f, sideOptions{}), newSide(t, f, sideOptions{host: rdmatest.HostOptions{MTU: 1024}})
		client, _ := dial(a, b, rdma.ConnOptions{})
		must.Do(client.Do(ctx, rdma.Write(a.region.All(), b.remote)))
		expectBytes(t, "the WRITE", b.memory, a.memory)
	})
}

func TestClosingInTheWrongOrderNamesWhatIsOpen(t *testing.T) {
	simulate(t, func(f *rdmatest.Fabric) {
		s := newSide(t, f, sideOptions{})
		expectError(t, s.pd.Close(), syscall.EBUSY, "regions")
		expectError(t, s.sendCQ.Close(), syscall.EBUSY, "QPs")
		must.Do(s.region.Close())
		expectError(t, s.pd.Close(), syscall.EBUSY, "QPs")
		must.Do(errors.Join(s.qp.Close(), s.qp.Close(), s.sendCQ.Close(), s.pd.Close()))
		expectError(t, s.qp.Post(rdma.SendInline(nil)), syscall.EINVAL, "closed")
		expectError(t, second(s.pd.Register(s.memory, 0)), syscall.EINVAL, "closed")
		expectError(t, second(s.sendCQ.Wait(ctx)), syscall.EINVAL, "closed")

		waiter := f.Go(func() { expectError(t, second(s.receiveCQ.Wait(ctx)), syscall.ENODEV) })
		f.Sleep(time.Millisecond)
		must.Do(s.device.Close())
		waiter()
		expectError(t, second(s.device.NewPD()), syscall.ENODEV)
	})
}

func TestALocalErrorDisconnectsThePeer(t *testing.T) {
	withConn(t, rdma.ConnOptions{}, func(t *testing.T, _, b *side, client, server *rdma.Conn) {
		expectError(t, client.QP().Close(), syscall.EBUSY, "connection")
		expectError(t, client.Do(ctx, rdma.Write(rdma.Buffer{Length: 1}, b.remote)), rdma.LocalProtectionError)
		expectError(t, server.Wait(ctx), syscall.ECONNRESET)
	})
}
