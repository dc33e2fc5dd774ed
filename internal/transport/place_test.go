package transport

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// randomPacket is usually the right next packet for the QP, and otherwise wrong in some one way.
func randomPacket(n *node, random *rand.Rand) (packet wire.Packet, payload []byte) {
	rarely := func() int { return random.IntN(12) / 11 }
	opcode := pick(random, wire.SendOnly, wire.SendFirst, wire.WriteOnly, wire.WriteOnlyImmediate, wire.WriteFirst, wire.ReadResponseOnly)
	if m := n.qp.resp.message; m.traits != 0 && rarely() == 0 {
		opcode = wire.SendLast
		if m.traits&wire.IsWrite != 0 {
			opcode = wire.WriteLast
		}
	}
	payload = filled(2*testMTU+rarely(), byte(1+random.IntN(255)))
	index := n.qp.resp.expected.Sub(firstPSN)
	var headers []byte
	switch traits := opcode.Traits(); {
	case traits&wire.HasRETH != 0:
		length := 2 * testMTU
		if traits&wire.Ends == 0 {
			length *= 2
		}
		headers = wire.AppendRETH(nil, base+uint64(random.IntN(3300)), n.key+wire.Key(rarely()), uint32(length))
		if traits&wire.HasImmediate != 0 {
			headers = append(headers, 0, 0, 0, 0)
		}
	case traits&wire.IsResponse != 0:
		headers = aeth(wire.Ack + wire.Syndrome(rarely())*wire.NakRNR)
		index = n.qp.req.unacked.onWire().Sub(firstPSN)
	}
	return n.packet(opcode, int(index)+rarely()-rarely(), headers, payload), payload
}

func TestAPayloadIsReadIntoPlaceOnlyWhereDeliveryWouldPutIt(t *testing.T) {
	placed := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		options := nodeOptions{segment: 1024, change: func(a *Attributes) {
			if seed%10 == 0 {
				a.Access = verbs.RemoteRead
			}
		}}
		direct, copying := newNode(t, options), newNode(t, options)
		for step := range uint64(12) {
			length, posts := pick(random, 300, 4*testMTU, 4*testMTU, 4*testMTU), random.IntN(3)
			packet, payload := randomPacket(direct, random)
			for _, n := range []*node{direct, copying} {
				p := &link.Packet{Source: peerAddr, Dest: ownAddr, Segmented: true, Detached: payload}
				p.Data = slices.Concat(packet[:packet.BTH().Opcode().HeaderSize()], make([]byte, packet.BTH().Pad()))
				if n == direct {
					if memory := n.nic.Destination(p, len(payload)); memory != nil {
						placed++
						p.Detached = memory[:copy(memory, payload)]
					}
				}
				n.nic.Deliver(p)
				switch posts {
				case 0:
					_ = n.qp.PostReceive(step, n.sge(1000, length))
				case 1:
					_ = n.qp.Post(&WorkRequest{ID: step, Op: verbs.OpRead, Flags: verbs.Signaled}, n.sge(2000, 2*testMTU))
				}
				n.step()
			}
			if !bytes.Equal(direct.memory, copying.memory) || !slices.Equal(direct.poll(), copying.poll()) {
				t.Fatalf("seed %d, step %d: a %s had another effect when read into place", seed, step, describe(packet))
			}
		}
	}
	if placed < 300 {
		t.Fatalf("only %d payloads were read into place, so the test shows little", placed)
	}
}
