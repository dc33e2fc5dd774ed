package transport

import (
	"testing"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

func TestASendFillsOneReceiveAndItsDuplicateNone(t *testing.T) {
	n := newNode(t, nodeOptions{})
	must.Do(n.qp.PostReceive(1, n.sge(0, 300)))
	must.Do(n.qp.PostReceive(2, n.sge(1000, 300)))
	n.in(wire.SendFirst, 0, nil, filled(testMTU, 1))
	n.out()
	n.in(wire.SendLast, 1, nil, filled(3, 2))
	n.out("RC ACKNOWLEDGE #1")
	expect(t, "the message's end", n.memory[testMTU-1:testMTU+4], []byte{1, 2, 2, 2, 0})
	expect(t, "its length", []uint32{n.completed("1 success")[0].Length}, []uint32{testMTU + 3})
	n.in(wire.SendLast, 1, nil, filled(3, 2))
	n.out("RC ACKNOWLEDGE #1")
	n.completed()
}

func TestAGapGetsOneNakForEachRound(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.in(wire.WriteOnly, 1, n.reth(0, 1), []byte{1})
	n.in(wire.WriteOnly, 2, n.reth(0, 1), []byte{2})
	n.out("RC ACKNOWLEDGE #0 NAK sequence")
	n.in(wire.WriteOnly, 1, n.reth(0, 1), []byte{1})
	n.out("RC ACKNOWLEDGE #0 NAK sequence")
	expect(t, "the memory", n.memory[:1], []byte{0})
}

func TestASendWithoutAReceiveGetsAnRNRNakAndMayComeAgain(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.in(wire.SendOnly, 0, nil, []byte{1})
	n.in(wire.SendOnly, 1, nil, []byte{2})
	n.out("RC ACKNOWLEDGE #0 NAK RNR")
	must.Do(n.qp.PostReceive(1, n.sge(0, 1)))
	n.in(wire.SendOnly, 0, nil, []byte{1})
	n.out("RC ACKNOWLEDGE #0")
	n.completed("1 success")
}

func TestADuplicateReadIsExecutedAgainButADuplicateAtomicIsNot(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.in(wire.ReadRequest, 0, n.reth(0, 600), nil)
	n.out("RC READ RESPONSE FIRST #0 +256", "RC READ RESPONSE MIDDLE #1 +256", "RC READ RESPONSE LAST #2 +88")
	n.in(wire.ReadRequest, 2, n.reth(512, 88), nil)
	n.out("RC READ RESPONSE ONLY #2 +88")
	add := wire.AppendAtomicETH(nil, base, n.key, 5, 0)
	var found []uint64
	for _, index := range []int{3, 4, 3} {
		n.in(wire.FetchAdd, index, add, nil)
		found = append(found, n.sent[len(n.sent)-1].AtomicAck())
	}
	expect(t, "the values found", found, []uint64{0, 5, 0})
}

func TestABadRequestGetsItsNakAndEventAndChangesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		send  func(n *node)
		nak   string
		event verbs.EventType
	}{
		"past the region": {func(n *node) { n.in(wire.WriteOnly, 0, n.reth(4095, 2), filled(2, 1)) }, "access", verbs.EventAccessError},
		"a stale key": {func(n *node) {
			n.in(wire.WriteOnly, 0, wire.AppendRETH(nil, base, n.key.WithTag(n.key.Tag()+1), 1), filled(1, 1))
		}, "access", verbs.EventAccessError},
		"longer than announced": {func(n *node) { n.in(wire.WriteOnly, 0, n.reth(0, 1), filled(2, 1)) }, "invalid", verbs.EventInvalidRequest},
		"a short first packet":  {func(n *node) { n.in(wire.WriteFirst, 0, n.reth(0, 999), filled(8, 1)) }, "invalid", verbs.EventInvalidRequest},
		"no first packet":       {func(n *node) { n.in(wire.WriteLast, 0, nil, filled(8, 1)) }, "invalid", verbs.EventInvalidRequest},
		"an unknown opcode":     {func(n *node) { n.in(0x1f, 0, nil, nil) }, "invalid", verbs.EventInvalidRequest},
		"a misaligned atomic": {func(n *node) {
			n.in(wire.FetchAdd, 0, wire.AppendAtomicETH(nil, base+4, n.key, 1, 0), nil)
		}, "invalid", verbs.EventInvalidRequest},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, nodeOptions{})
			c.send(n)
			n.out("RC ACKNOWLEDGE #0 NAK " + c.nak)
			expect(t, "events", n.events, []verbs.EventType{c.event})
			expect(t, "the memory", n.memory, make([]byte, len(n.memory)))
			n.in(wire.WriteOnly, 0, n.reth(0, 1), filled(1, 1))
			n.out()
		})
	}
}

func TestRequestsWaitBehindAReadThatTheLinkHoldsUp(t *testing.T) {
	n := newNode(t, nodeOptions{segment: 1024})
	n.busy = true
	n.in(wire.ReadRequest, 0, n.reth(0, 4), nil)
	n.in(wire.WriteOnly, 1, n.reth(0, 4), filled(4, 1))
	n.busy = false
	n.step()
	expect(t, "what was read", n.out("RC READ RESPONSE ONLY #0 +4", "RC ACKNOWLEDGE #1")[0].Payload(), filled(4, 0))
	expect(t, "what was written", n.memory[:4], filled(4, 1))
}

func TestAnUnreliableMessageWithAGapLeavesItsReceiveToTheNext(t *testing.T) {
	n := newNode(t, nodeOptions{kind: verbs.UC})
	must.Do(n.qp.PostReceive(1, n.sge(0, 1000)))
	n.in(wire.UC|wire.SendFirst, 0, nil, filled(testMTU, 1))
	n.in(wire.UC|wire.SendLast, 2, nil, filled(1, 1))
	n.completed()
	n.in(wire.UC|wire.SendOnly, 3, nil, filled(5, 2))
	expect(t, "the length", []uint32{n.completed("1 success")[0].Length}, []uint32{5})
	n.out()
}
