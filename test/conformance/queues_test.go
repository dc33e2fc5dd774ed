package conformance

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

func TestFullQueuesRefuseWholeLists(t *testing.T) {
	withPair(t, sideOptions{qp: rdma.QPOptions{QueueSizes: rdma.QueueSizes{SendDepth: 2, ReceiveDepth: 1}}}, rdma.Path{}, func(t *testing.T, a, b *side) {
		write := rdma.Write(a.region.All(), b.remote).Signaled(1)
		expectError(t, a.qp.Post(write, write, write), syscall.ENOMEM, "full")
		a.expectQuiet(a.sendCQ, time.Second)
		must.Do(a.qp.PostReceive(1))
		expectError(t, a.qp.PostReceive(2), syscall.ENOMEM, "full")
		expectError(t, a.qp.Post(write.And(make([]rdma.Buffer, 4)...)), syscall.EINVAL, "scatter")
		expectError(t, a.newQP(rdma.QPOptions{}).Post(write), syscall.EINVAL, "INIT")
	})
}

func TestAnOverflowingCQFailsItsQP(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		must.Do(a.sendCQ.Resize(1))
		write := rdma.WriteInline(nil, b.remote).Signaled(1)
		must.Do(a.qp.Post(write, write))
		expectEqual(t, "the event's CQ", a.expectEvent(rdma.EventCQError).CQ, a.sendCQ)
		a.expectEvent(rdma.EventQPFatal)
		must.Do(must.Get(a.sendCQ.Wait(ctx)).Err())
		expectError(t, second(a.sendCQ.Wait(ctx)), syscall.EOVERFLOW)
	})
}

func TestResizingACQKeepsItsCompletionsAndTheirTimes(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		must.Do(a.sendCQ.Resize(3))
		a.expect(rdma.Success, rdma.WriteInline(nil, b.remote))
		var sent []time.Duration
		for id := range uint64(3) {
			sent = append(sent, a.device.Clock())
			must.Do(a.qp.Post(rdma.WriteInline(nil, b.remote).Signaled(id)))
			a.Sleep(time.Second)
		}
		expectError(t, a.sendCQ.Resize(2), syscall.EINVAL, "waiting")
		must.Do(a.sendCQ.Resize(100))
		for id := range uint64(3) {
			if c := must.Get(a.sendCQ.Wait(ctx)); c.ID != id || c.Time <= sent[id] || c.Time > sent[id]+time.Millisecond {
				t.Fatalf("completion %d, of a request sent at %v, is %+v", id, sent[id], c)
			}
		}
	})
}

func TestAChannelReportsOnceAndCanWaitForSolicited(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		channel := b.device.NewChannel()
		reported := func(request rdma.Request) bool {
			must.Do(b.qp.PostReceive(1))
			a.expect(rdma.Success, request)
			limited, cancel := a.WithTimeout(ctx, time.Second)
			defer cancel()
			cq, _ := channel.Next(limited)
			return cq == b.receiveCQ
		}
		plain := rdma.SendInline(nil)
		must.Do(b.receiveCQ.Notify(channel, true))
		expectEqual(t, "plain, solicited, and solicited again", [3]bool{reported(plain), reported(plain.Solicited()), reported(plain.Solicited())}, [3]bool{false, true, false})
		must.Do(b.receiveCQ.Notify(channel, false))
		expectEqual(t, "a plain message", reported(plain), true)
	})
}

func TestDrainingFinishesWhatHasStartedAndHoldsTheRest(t *testing.T) {
	withSimulatedPair(t, sideOptions{}, rdma.Path{}, func(a, b *side) {
		must.Do(a.qp.Post(rdma.Write(a.region.All(), b.remote).Signaled(1)))
		must.Do(a.qp.Drain())
		must.Do(a.qp.Post(rdma.WriteInline([]byte("held"), b.remote).Signaled(2)))
		a.expectEvent(rdma.EventSQDrained)
		expectEqual(t, "the first", must.Get(a.sendCQ.Wait(ctx)).ID, 1)
		a.expectQuiet(a.sendCQ, time.Minute)
		expectBytes(t, "the memory while draining", b.memory, a.memory)
		must.Do(a.qp.Resume())
		expectEqual(t, "the second", must.Get(a.sendCQ.Wait(ctx)).ID, 2)
	})
}

func TestAnSRQServesManyQPs(t *testing.T) {
	withPair(t, sideOptions{}, rdma.Path{}, func(t *testing.T, a, b *side) {
		srq := must.Get(b.pd.NewSRQ(3, 1))
		for id := range uint64(3) {
			must.Do(srq.PostReceive(id, b.region.All()))
		}
		expectError(t, srq.PostReceive(3), syscall.ENOMEM)
		expectError(t, srq.Resize(2), syscall.EINVAL)
		must.Do(errors.Join(srq.Resize(8), srq.PostReceive(3, b.region.All()), srq.SetLimit(3)))
		var member *rdma.QP
		for id := range uint64(3) {
			a.qp, member = a.newQP(rdma.QPOptions{}), b.newQP(rdma.QPOptions{SRQ: srq})
			connect(a.qp, member, rdma.Path{})
			a.expect(rdma.Success, rdma.Send(a.region.All()))
			if c := b.received(); c.ID != id || c.QP != member.Number() {
				t.Fatalf("receive %d completed as %+v", id, c)
			}
		}
		expectEqual(t, "the event's SRQ", b.expectEvent(rdma.EventSRQLimit).SRQ, srq)
		expectError(t, member.PostReceive(1), syscall.EINVAL, "SRQ")
		expectError(t, srq.Close(), syscall.EBUSY)
		must.Do(member.Fail())
		b.expectEvent(rdma.EventLastWQE) // and not a second limit event
		b.expectQuiet(b.receiveCQ, time.Second)
	})
}

func withDatagrams(t *testing.T, addrs [3]string, body func(a, b, c *side)) {
	simulate(t, func(f *rdmatest.Fabric) {
		var sides [3]*side
		for i, addr := range addrs {
			sides[i] = newSide(t, f, sideOptions{qp: rdma.QPOptions{Transport: rdma.UD}, host: rdmatest.HostOptions{Addr: netip.MustParseAddr(addr)}})
			must.Do(sides[i].qp.Start(7))
			must.Do(sides[i].qp.PostReceive(1, sides[i].region.Slice(0, 100)))
		}
		body(sides[0], sides[1], sides[2])
	})
}

var ipv4Hosts, ipv6Hosts = [3]string{"192.0.2.1", "192.0.2.2", "192.0.2.3"}, [3]string{"2001:db8::1", "2001:db8::2", "2001:db8::3"}

func TestADatagramIsFoundByLookupAndAnsweredByItsHeader(t *testing.T) {
	for _, addrs := range [][3]string{ipv4Hosts, ipv6Hosts} {
		withDatagrams(t, addrs, func(a, b, _ *side) {
			address := netip.AddrPortFrom(b.Addr(), 99).String()
			announced := must.Get(b.qp.Announce(99))
			a.expect(rdma.Success, rdma.SendInline([]byte("ping")).To(must.Get(a.device.Lookup(ctx, address))))
			c := b.received()
			expectEqual(t, "the message", string(b.memory[rdma.GRHSize:c.Length]), "ping")
			b.expect(rdma.Success, rdma.SendInline([]byte("pong!")).To(must.Get(b.device.Sender(c, b.memory, 7))))
			expectEqual(t, "the answer's length", a.received().Length, rdma.GRHSize+5)
			must.Do(announced.Close())
			if _, err := a.device.Lookup(ctx, address); err == nil {
				t.Fatal("a closed announcement still answers")
			}
		})
	}
}

func TestBadDatagramsSpareTheReceiver(t *testing.T) {
	withDatagrams(t, ipv4Hosts, func(a, b, _ *side) {
		to := rdma.Destination{Addr: b.Addr(), QP: b.qp.Number(), QKey: 8}
		a.expect(rdma.Success, rdma.SendInline(nil).To(to))
		b.expectQuiet(b.receiveCQ, time.Second)
		to.QKey = 7
		a.expect(rdma.Success, rdma.Send(a.region.Slice(0, 61)).To(to))
		b.expectQuiet(b.receiveCQ, time.Second)
		expectError(t, a.qp.Post(rdma.Write(a.region.All(), b.remote).To(to)), syscall.EINVAL, "UD")
		expectError(t, a.qp.Post(rdma.SendInline(nil)), syscall.EINVAL, "GID")

		a.expect(rdma.LocalLengthError, rdma.Send(a.region.Slice(0, 4097)).To(to))
		expectEqual(t, "the sender's state", a.qp.State(), rdma.SendFailed)
		a.expect(rdma.Flushed, rdma.SendInline(nil).To(to))
		must.Do(a.qp.Resume())
		a.expect(rdma.Success, rdma.SendInline(nil).To(to))
		expectEqual(t, "the receive that the long datagram left", b.received().ID, 1)
	})
}

func TestMulticastReachesTheAttached(t *testing.T) {
	withDatagrams(t, ipv4Hosts, func(a, b, c *side) {
		group := netip.MustParseAddr("239.1.2.3")
		send := rdma.SendInline([]byte("all")).To(rdma.Destination{Addr: group, QP: rdma.MulticastQP, QKey: 7})
		must.Do(errors.Join(b.qp.Attach(group), c.qp.Attach(group)))
		a.expect(rdma.Success, send)
		must.Do(errors.Join(b.received().Err(), c.received().Err(), c.qp.PostReceive(2, c.region.All())))
		expectError(t, c.qp.Close(), syscall.EBUSY, "multicast")
		must.Do(c.qp.Detach(group))
		a.expect(rdma.Success, send)
		c.expectQuiet(c.receiveCQ, time.Second)
		a.expectQuiet(a.receiveCQ, time.Second)
	})
}
