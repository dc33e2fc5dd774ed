package transport

import (
	"slices"
	"testing"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

// xrcPair is a node whose QP is a target, and another whose SRQ is in the same domain. The test
// decides when the second executes what the first has forwarded.
type xrcPair struct {
	*node
	owner     *node
	domain    *XRCD // the owner's part
	srq       *SRQ
	forwarded []func()
}

func newXRCPair(t *testing.T) *xrcPair {
	x := &xrcPair{node: newNode(t, nodeOptions{}), owner: newNode(t, nodeOptions{})}
	x.owner.nic.slot++
	x.domain = must.Get(x.owner.nic.NewXRCD())
	x.srq = must.Get(x.domain.CreateSRQ(x.owner.pd, x.owner.cq, 4, 1))
	own := must.Get(x.nic.NewXRCD())
	own.Peers = x
	x.qp = must.Get(own.CreateTarget())
	x.connect(x.qp)
	return x
}

func (x *xrcPair) Forward(_ uint8, request *XRCRequest, done func(XRCResult)) {
	x.forwarded = append(x.forwarded, func() {
		if result := x.domain.Execute(request); done != nil {
			done(result)
		}
	})
}

func (x *xrcPair) letOwnerRun() {
	for i := 0; i < len(x.forwarded); i++ {
		x.forwarded[i]()
	}
	x.forwarded = nil
	x.step()
}

func (x *xrcPair) request(opcode wire.Opcode, index int, headers, payload []byte) {
	x.in(wire.XRC|opcode, index, append(wire.AppendXRCETH(nil, x.srq.Number()), headers...), payload)
}

func TestEveryPacketOfAnXRCRequestNamesItsSRQ(t *testing.T) {
	n := newNode(t, nodeOptions{kind: verbs.XRCSend})
	for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
		must.Do(n.qp.PostFinal(&WorkRequest{Op: op, SRQ: 0x123456, Address: base, Key: 0x99}, n.sge(0, testMTU+1)))
	}
	n.step()
	sent := n.out("XRC WRITE FIRST #0 +256", "XRC WRITE LAST #1 +1", "XRC READ REQUEST #2")
	for _, p := range sent {
		expect(t, "the XRCETH", p[12:16], []byte{0, 0x12, 0x34, 0x56})
	}
	expect(t, "opcodes", []byte{sent[0][0], sent[1][0], sent[2][0]}, []byte{166, 168, 172})
	expect(t, "the RETH", sent[2][16:], wire.AppendRETH(nil, base, 0x99, testMTU+1))
}

func TestAForwardedPacketIsExecutedOnceAndAcknowledgedAfterwards(t *testing.T) {
	x := newXRCPair(t)
	add := wire.AppendAtomicETH(nil, base, x.owner.key, 1, 0)
	x.request(wire.WriteOnly, 0, x.owner.reth(0, 1), []byte{5})
	x.request(wire.FetchAdd, 1, add, nil)
	x.request(wire.FetchAdd, 1, add, nil)
	x.out()
	x.letOwnerRun()
	x.request(wire.FetchAdd, 1, add, nil)
	x.out("XRC ATOMIC ACKNOWLEDGE #1", "XRC ATOMIC ACKNOWLEDGE #1")
	expect(t, "the word", x.owner.memory[:1], []byte{6})
}

func TestADuplicateReadTakesThePlaceOfOneThatIsBeingFetched(t *testing.T) {
	x := newXRCPair(t)
	x.owner.memory[testMTU] = 7
	x.request(wire.ReadRequest, 0, x.owner.reth(0, testMTU+1), nil)
	x.letOwnerRun()
	x.out("XRC READ RESPONSE FIRST #0 +256", "XRC READ RESPONSE LAST #1 +1")
	x.request(wire.ReadRequest, 0, x.owner.reth(0, testMTU+1), nil)
	for range 100 {
		x.deliver(x.packet(wire.XRC|wire.ReadRequest, 0, append(wire.AppendXRCETH(nil, x.srq.Number()), x.owner.reth(testMTU, 1)...), nil))
	}
	expect(t, "forwarded requests", []int{len(x.forwarded)}, []int{1})
	x.letOwnerRun()
	expect(t, "the data", x.out("XRC READ RESPONSE ONLY #0 +1")[0].Payload(), []byte{7})
}

func TestADuplicateDoesNotHideThatAForwardedReadWasRefused(t *testing.T) {
	x := newXRCPair(t)
	for range 2 {
		x.request(wire.ReadRequest, 0, wire.AppendRETH(nil, base, x.owner.key+1, 1), nil)
	}
	x.letOwnerRun()
	x.out("XRC ACKNOWLEDGE #0 NAK access")
}

func TestATargetThatStopsInAMessageFlushesTheOwnersReceive(t *testing.T) {
	x := newXRCPair(t)
	must.Do(x.srq.Post(1, x.owner.sge(0, 1000)))
	x.request(wire.SendFirst, 0, nil, filled(testMTU, 1))
	must.Do(x.qp.Modify(Attributes{}, verbs.SetState))
	x.letOwnerRun()
	x.out()
	x.owner.completed("1 work request flushed")
	expect(t, "proxies", []int{len(x.domain.proxies)}, []int{0})
}

func TestAnSRQThatGoesInAMessageGivesANak(t *testing.T) {
	x := newXRCPair(t)
	must.Do(x.srq.Post(1, x.owner.sge(0, 1000)))
	x.request(wire.SendFirst, 0, nil, filled(testMTU, 1))
	x.letOwnerRun()
	must.Do(x.srq.Destroy())
	x.request(wire.SendLast, 1, nil, filled(1, 1))
	x.letOwnerRun()
	x.out("XRC ACKNOWLEDGE #1 NAK invalid")
	x.owner.completed()
}

// FuzzXRCTarget gives a target any two packets, for an SRQ of its own and for another device's.
func FuzzXRCTarget(f *testing.F) {
	for _, opcode := range []wire.Opcode{wire.SendFirst, wire.SendOnlyInvalidate, wire.WriteOnlyImmediate, wire.ReadRequest, wire.FetchAdd, wire.Flush, wire.Acknowledge} {
		f.Add(uint8(opcode), filled(testMTU, 0), uint8(wire.SendLast), filled(28, 0))
		f.Add(uint8(opcode), filled(28, 0), uint8(opcode), filled(16, 1))
	}
	f.Fuzz(func(t *testing.T, first uint8, firstRest []byte, second uint8, secondRest []byte) {
		for _, local := range []bool{false, true} {
			x := newXRCPair(t)
			if local {
				x.srq = must.Get(x.qp.xrcd.CreateSRQ(x.pd, x.cq, 4, 1))
			}
			must.Do(x.srq.Post(1, x.sge(0, 1000)))
			x.request(wire.Opcode(first).Operation(), 0, firstRest, nil)
			x.request(wire.Opcode(second).Operation(), 1, secondRest, nil)
			x.letOwnerRun()
			x.domain.Execute(&XRCRequest{Target: 9, MTU: int(first) << 4, Packet: secondRest})
			if len(x.sent) > 40 || slices.ContainsFunc(x.sent, func(p wire.Packet) bool { return p.Validate() != nil }) {
				t.Fatalf("it answered with %x", x.sent)
			}
		}
	})
}
