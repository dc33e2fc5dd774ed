package transport

import (
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

func TestAMessageIsCutAtTheMTUAndCompletesAtItsLastAck(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpWrite, 2*testMTU+1)
	sent := n.out("RC WRITE FIRST #0 +256", "RC WRITE MIDDLE #1 +256", "RC WRITE LAST #2 +1")
	if reth := sent[0].RETH(); reth.Length() != 2*testMTU+1 || reth.RKey() != 0x1234 || !sent[2].BTH().AckRequest() || sent[2].BTH().PSN() != 0 {
		t.Fatalf("the headers are wrong: % x and % x", sent[0][:28], sent[2][:12])
	}
	n.in(wire.Acknowledge, 1, aeth(wire.Ack), nil)
	n.completed()
	n.in(wire.Acknowledge, 2, aeth(wire.Ack), nil)
	n.completed("1 success")
}

func TestALosslessLinkCarriesOnePacketForARunOfPSNs(t *testing.T) {
	n := newNode(t, nodeOptions{segment: 1024})
	n.post(1, verbs.OpSend, 1300)
	n.post(2, verbs.OpSend, 1)
	n.out("RC SEND FIRST #0 +1024", "RC SEND LAST #4 +276", "RC SEND ONLY #6 +1")
	n.in(wire.Acknowledge, 6, aeth(wire.Ack), nil)
	n.completed("1 success", "2 success")
}

func TestASequenceNakResendsFromTheMiddleOfAMessage(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpSend, 3*testMTU)
	n.sent = nil
	n.in(wire.Acknowledge, 1, aeth(wire.NakSequence), nil)
	n.out("RC SEND MIDDLE #1 +256", "RC SEND LAST #2 +256")
}

func TestAnRNRNakDelaysTheRetryAndIsCounted(t *testing.T) {
	const rnr = wire.NakRNR | 14 // 1.28 ms
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpSend, 4)
	n.out("RC SEND ONLY #0 +4")
	n.in(wire.Acknowledge, 0, aeth(rnr), nil)
	n.wait(1279 * time.Microsecond)
	n.out()
	n.wait(time.Microsecond)
	n.out("RC SEND ONLY #0 +4")
	n.in(wire.Acknowledge, 0, aeth(rnr), nil)
	n.completed("1 receiver-not-ready retries exceeded")
}

func TestANakCompletesWhatCameBeforeAndFlushesWhatFollows(t *testing.T) {
	for syndrome, status := range map[wire.Syndrome]string{
		wire.NakInvalidRequest: "remote invalid request", wire.NakAccess: "remote access error", wire.NakOperation: "remote operation error",
	} {
		n := newNode(t, nodeOptions{})
		for id := range uint64(3) {
			n.post(id, verbs.OpWrite, 4)
		}
		n.in(wire.Acknowledge, 1, aeth(syndrome), nil)
		n.completed("0 success", "1 "+status, "2 work request flushed")
	}
}

func TestALostReadResponseIsAskedForFromItsMiddle(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpRead, 3*testMTU)
	n.out("RC READ REQUEST #0")
	n.in(wire.ReadResponseFirst, 0, aeth(wire.Ack), filled(testMTU, 1))
	n.in(wire.ReadResponseLast, 2, aeth(wire.Ack), filled(testMTU, 9))
	if reth := n.out("RC READ REQUEST #1")[0].RETH(); reth.Address() != base+testMTU || reth.Length() != 2*testMTU {
		t.Fatalf("it asks for %d bytes at %#x", reth.Length(), reth.Address())
	}
	n.in(wire.ReadResponseFirst, 1, aeth(wire.Ack), filled(testMTU, 2))
	n.in(wire.ReadResponseLast, 2, aeth(wire.Ack), filled(testMTU, 3))
	n.completed("1 success")
	expect(t, "a byte of each packet", []byte{n.memory[0], n.memory[testMTU], n.memory[2*testMTU]}, []byte{1, 2, 3})
}

func TestReadsWaitForTheInitiatorDepthAndAFenceForThem(t *testing.T) {
	n := newNode(t, nodeOptions{})
	for id := range uint64(3) {
		n.post(id, verbs.OpRead, 4)
	}
	must.Do(n.qp.Post(&WorkRequest{Op: verbs.OpSend, Flags: verbs.Fence}, nil))
	n.out("RC READ REQUEST #0", "RC READ REQUEST #1")
	n.in(wire.ReadResponseOnly, 0, aeth(wire.Ack), filled(4, 1))
	n.out("RC READ REQUEST #2")
	n.in(wire.ReadResponseOnly, 1, aeth(wire.Ack), filled(4, 1))
	n.out()
	n.in(wire.ReadResponseOnly, 2, aeth(wire.Ack), filled(4, 1))
	n.out("RC SEND ONLY #3")
}

func TestAnAckForAnUnsentPSNCompletesNothing(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpSend, 4)
	n.in(wire.Acknowledge, 1, aeth(wire.Ack), nil)
	n.completed()
}

func TestABusyLinkKeepsTheOrder(t *testing.T) {
	n := newNode(t, nodeOptions{segment: 1024})
	n.busy = true
	n.post(1, verbs.OpSend, 1)
	must.Do(n.qp.PostFinal(&WorkRequest{Op: verbs.OpSend}, n.sge(0, 2)))
	n.busy = false
	must.Do(n.qp.PostFinal(&WorkRequest{Op: verbs.OpSend}, n.sge(0, 3)))
	n.step()
	n.out("RC SEND ONLY #0 +1", "RC SEND ONLY #1 +2", "RC SEND ONLY #2 +3")
}
