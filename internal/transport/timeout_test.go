package transport

import (
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// nextPackets lets time pass until something is sent.
func (n *node) nextPackets(want ...string) {
	n.t.Helper()
	for waited := 0; len(n.sent) == 0 && waited < 1000; waited++ {
		n.wait(time.Millisecond)
	}
	n.out(want...)
}

func TestSilenceProbesWithTheNewestPacketThenTheOldestAndThenFails(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpSend, 4)
	n.post(2, verbs.OpSend, 2*testMTU)
	n.sent = nil
	for range oldestEvery - 1 {
		n.nextPackets("RC SEND LAST #2 +256")
	}
	n.nextPackets("RC SEND ONLY #0 +4")
	n.completed()
	n.wait(time.Second)
	n.completed("1 transport retries exceeded", "2 work request flushed")
}

func TestALateAckCostsOnlyTheProbe(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpWrite, 4*testMTU)
	n.sent = nil
	n.nextPackets("RC WRITE LAST #3 +256")
	n.in(wire.Acknowledge, 0, aeth(wire.Ack), nil)
	n.out()
	expect(t, "bytes in flight", []int64{n.qp.path.cwnd.inFlight}, []int64{3 * (testMTU + link.PacketOverhead)})
}

func TestAReadIsProbedFromItsFirstMissingPacket(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.post(1, verbs.OpRead, 3*testMTU)
	n.sent = nil
	n.nextPackets("RC READ REQUEST #0")
	n.in(wire.ReadResponseFirst, 0, aeth(wire.Ack), filled(testMTU, 1))
	n.nextPackets("RC READ REQUEST #1")
	n.in(wire.ReadResponseFirst, 1, aeth(wire.Ack), filled(testMTU, 1))
	n.in(wire.ReadResponseLast, 2, aeth(wire.Ack), filled(testMTU, 1))
	n.completed("1 success")
}

func TestAfterAnRNRNakOnePacketGoesAhead(t *testing.T) {
	for _, segment := range []int{0, 2 * testMTU} {
		n := newNode(t, nodeOptions{segment: segment})
		n.post(1, verbs.OpSend, 2*testMTU)
		n.sent = nil
		n.in(wire.Acknowledge, 0, aeth(wire.NakRNR|14), nil)
		n.nextPackets("RC SEND FIRST #0 +256")
		n.in(wire.Acknowledge, 0, aeth(wire.Ack), nil)
		n.out("RC SEND LAST #1 +256")
	}
}

func TestOnlyTimeForWhichALocalPeerRanCounts(t *testing.T) {
	for _, segment := range []int{0, 1024} {
		for _, retries := range []uint8{0, 7} {
			n := newNode(t, nodeOptions{segment: segment, change: func(a *Attributes) { a.Retries = retries }})
			n.peerIsLocal = true
			n.peerIsStopped = true
			n.post(1, verbs.OpWrite, 4)
			n.wait(time.Hour)
			n.completed()
			if len(n.sent) > oldestEvery {
				t.Errorf("%d packets were sent to a stopped peer", len(n.sent))
			}
			n.peerIsStopped = false
			n.wait(time.Duration(retries+2) * n.qp.ackTimeout())
			n.wait(2 * maxResendInterval)
			n.completed("1 transport retries exceeded")
		}
	}
}

func TestARunningLocalPeerThatIgnoresAQPFailsItInTime(t *testing.T) {
	for _, segment := range []int{0, 1024} {
		for _, retries := range []uint8{0, 7} {
			n := newNode(t, nodeOptions{segment: segment, change: func(a *Attributes) { a.Retries = retries }})
			n.peerIsLocal = true
			n.post(1, verbs.OpWrite, 4)
			tries := time.Duration(retries+1) * wire.Timeout(14)
			n.wait(tries)
			n.completed()
			n.wait(2 * tries)
			n.completed("1 transport retries exceeded")
		}
	}
}

func TestThePeerTimeoutOutlastsTheRetries(t *testing.T) {
	n := newNode(t, nodeOptions{})
	n.nic.PeerTimeout = time.Minute
	n.post(1, verbs.OpWrite, 4)
	n.wait(59 * time.Second)
	n.completed()
	n.wait(2 * time.Second)
	n.completed("1 transport retries exceeded")
}

func TestAReconnectedStreamResendsWithoutARetry(t *testing.T) {
	n := newNode(t, nodeOptions{segment: 1024, change: func(a *Attributes) { a.Retries = 0 }})
	n.post(1, verbs.OpWrite, 4)
	n.sent = nil
	n.nic.Dropped(peerAddr, link.Reconnected{Slot: peerQP.Slot() + 1})
	n.step()
	n.out()
	n.nic.Dropped(peerAddr, link.Reconnected{Slot: peerQP.Slot()})
	n.step()
	n.out("RC WRITE ONLY #0 +4")
}
