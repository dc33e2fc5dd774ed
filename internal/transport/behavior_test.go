package transport

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

func TestPollingFreesTheSlotsUpToItsCompletion(t *testing.T) {
	for profile, want := range map[string][]int{"default": {8, 8, 8}, "cx7": {3, 6, 7}} {
		n := newNode(t, nodeOptions{profile: profile})
		for _, flags := range []verbs.Flags{0, 0, verbs.Signaled, verbs.Signaled, 0} {
			must.Do(n.qp.PostFinal(&WorkRequest{Op: verbs.OpSend, Flags: flags}, n.sge(0, 1)))
		}
		n.in(wire.Acknowledge, 4, aeth(wire.Ack), nil)
		must.Do(n.cq.Resize(1000))
		room := []int{n.qp.SendRoom()}
		for n.cq.Pop() != nil {
			room = append(room, n.qp.SendRoom())
		}
		expect(t, profile+": the room after each poll", room, want)
	}
}

func TestAResetFreesEverySlotOnce(t *testing.T) {
	n := newNode(t, nodeOptions{profile: "cx7"})
	must.Do(n.qp.PostReceive(1, nil))
	n.in(wire.SendOnly, 0, nil, nil)
	n.post(2, verbs.OpSend, 1)
	n.in(wire.Acknowledge, 0, aeth(wire.Ack), nil)
	must.Do(n.qp.Modify(Attributes{}, verbs.SetState))
	n.completed("1 success", "2 success")
	expect(t, "the room, and the receives that take a slot", []int{n.qp.SendRoom(), int(n.qp.rq.unpolled.Load())}, []int{8, 0})
}

func TestAReceiveTakesItsSlotUntilItIsPolled(t *testing.T) {
	n := newNode(t, nodeOptions{profile: "cx7"})
	for id := range uint64(8) {
		must.Do(n.qp.PostReceive(id, nil))
	}
	n.in(wire.SendOnly, 0, nil, nil)
	if err := n.qp.PostReceive(8, nil); !errors.Is(err, syscall.ENOMEM) {
		t.Fatalf("before the poll: %v", err)
	}
	n.completed("0 success")
	must.Do(n.qp.PostReceive(8, nil))
}

func TestArmingRaisesAnEventForWhatWaitsOnlyOnAConnectX(t *testing.T) {
	for profile, want := range map[string][]int{"default": {0, 0, 0}, "cx7": {0, 1, 1}} {
		n, events := newNode(t, nodeOptions{profile: profile}), 0
		n.cq.OnNotify = func() { events++ }
		n.post(1, verbs.OpSend, 1)
		n.in(wire.Acknowledge, 0, aeth(wire.Ack), nil)
		var got []int
		for step, solicitedOnly := range []bool{true, false, false} {
			if step == 2 {
				n.poll()
			}
			n.cq.Arm(solicitedOnly)
			got = append(got, events)
		}
		expect(t, profile+": events after arming for solicited, for any, and when empty", got, want)
	}
}

func TestReadsBeyondTheResponderResourcesGetANak(t *testing.T) {
	read := func(n *node, index int, startsRequest bool) {
		packet := n.packet(wire.ReadRequest, index, n.reth(0, 4), nil)
		if startsRequest {
			packet[8] |= 0x80
		}
		n.deliver(packet)
	}
	const first, second, third = "RC READ RESPONSE ONLY #0 +4", "RC READ RESPONSE ONLY #1 +4", "RC READ RESPONSE ONLY #2 +4"
	for name, c := range map[string]struct {
		profile         string
		apart, lastPart bool
		want            string
	}{
		"together":                {profile: "cx7", want: "RC ACKNOWLEDGE #2 NAK invalid"},
		"one after the other":     {profile: "cx7", apart: true, want: third},
		"as parts of a long READ": {profile: "cx7", lastPart: true, want: third},
		"on a lenient device":     {profile: "default", want: third},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, nodeOptions{profile: c.profile})
			read(n, 0, true)
			read(n, 1, true)
			if c.apart {
				n.wait(time.Microsecond)
			}
			read(n, 2, !c.lastPart)
			n.wait(time.Microsecond)
			n.out(first, second, c.want)
		})
	}
}

func TestAnAtomicWithABadLkeyLeavesOnlyWhereTheCheckIsLate(t *testing.T) {
	for profile, want := range map[string][]string{"default": nil, "cx7": {"RC FETCH AND ADD #0"}, "rxe": {"RC FETCH AND ADD #0"}} {
		n := newNode(t, nodeOptions{profile: profile})
		n.key++
		n.post(1, verbs.OpFetchAdd, 8)
		n.out(want...)
		n.in(wire.AtomicAcknowledge, 0, append(aeth(wire.Ack), filled(8, 1)...), nil)
		n.completed("1 local protection error")
		expect(t, "the result's memory", n.memory[:8], filled(8, 0))
	}
}

func TestALongDatagramKeepsOrFailsItsReceive(t *testing.T) {
	for name, c := range map[string]struct {
		rule verbs.LongDatagram
		srq  bool
		want []string
	}{
		"dropped":              {verbs.DatagramDropped, false, []string{"1 success"}},
		"dropped from an SRQ":  {verbs.DatagramDropped, true, []string{"1 success"}},
		"a length error":       {verbs.DatagramLengthError, false, []string{"1 local length error", "2 success"}},
		"as rxe":               {verbs.DatagramErrorOnSRQ, false, []string{"1 success"}},
		"as rxe, with its SRQ": {verbs.DatagramErrorOnSRQ, true, []string{"1 remote invalid request", "2 success"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, nodeOptions{kind: verbs.UD})
			n.nic.Caps.Behavior.LongDatagrams = c.rule
			post := n.qp.PostReceive
			if c.srq {
				srq := must.Get(n.nic.CreateSRQ(n.pd, 2, 1))
				n.qp = must.Get(n.nic.CreateQP(QPConfig{Kind: verbs.UD, PD: n.pd, SendCQ: n.cq, ReceiveCQ: n.cq, SRQ: srq}))
				n.connect(n.qp)
				post = srq.Post
			}
			must.Do(errors.Join(post(1, n.sge(0, wire.GRHSize+8)), post(2, n.sge(0, wire.GRHSize+8))))
			for _, length := range []int{9, 8} {
				n.in(wire.UD|wire.SendOnly, 0, wire.AppendDETH(nil, 7, peerQP), filled(length, 1))
			}
			n.completed(c.want...)
			if len(n.explained) != 1 || !strings.Contains(n.explained[0], "a datagram of 9 bytes") {
				t.Fatalf("explained as %q", n.explained)
			}
		})
	}
}

func TestRxeDiscardsADatagramAboveTheMTU(t *testing.T) {
	for profile, want := range map[string]string{"default": "1 local length error", "rxe": "1 success"} {
		n := newNode(t, nodeOptions{profile: profile, kind: verbs.UD})
		request := &WorkRequest{ID: 1, Op: verbs.OpSend, Flags: verbs.Signaled, Dest: Address{GID: peerAddr.As16()}}
		must.Do(n.qp.Post(request, append(n.sge(0, wire.MaxMTU), n.sge(0, 1)...)))
		n.step()
		n.out()
		n.completed(want)
	}
}
