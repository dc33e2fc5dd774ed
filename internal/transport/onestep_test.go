package transport

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// script is a random run of a QP whose packets come back to it, so that it is its own peer.
type script struct {
	*node
	random  *rand.Rand
	oneStep bool
	// inFlight holds the packets that have been sent and are not yet delivered.
	inFlight []wire.Packet
	// oneStepSends counts the requests that left on the one-step path.
	oneStepSends int
}

func newScript(t *testing.T, seed uint64, oneStep bool) *script {
	s := &script{random: rand.New(rand.NewPCG(seed, 0)), oneStep: oneStep}
	s.node = newNode(t, nodeOptions{
		profile: pick(s.random, "default", "cx7", "rxe"), segment: pick(s.random, 0, 1024),
		change: func(a *Attributes) { a.RNRRetries = unlimitedRNR },
	})
	s.qp.route.QPN = s.qp.number
	// This closes the responder's one-step path, and changes nothing else without a relaxed region.
	s.nic.Relax = !oneStep
	for i := range s.memory {
		s.memory[i] = byte(s.random.Uint32())
	}
	return s
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomSGE is sometimes out of range, or has a wrong key.
func (s *script) randomSGE(length int) SGE {
	sge := s.sge(s.random.IntN(len(s.memory)-length+1), length)[0]
	switch s.random.IntN(300) {
	case 0:
		sge.Key++
	case 1:
		sge.Address = base + uint64(len(s.memory))
	}
	return sge
}

func (s *script) postRandom(id uint64) error {
	length := pick(s.random, 0, 1, 8, 61, testMTU, testMTU+1)
	local, remote := s.randomSGE(length), s.randomSGE(length)
	request := &WorkRequest{
		ID: id, Op: pick(s.random, verbs.OpSend, verbs.OpSend, verbs.OpWrite, verbs.OpWrite, verbs.OpWriteImmediate, verbs.OpRead),
		Flags: verbs.Flags(s.random.IntN(16)), Address: remote.Address, Key: remote.Key,
	}
	if request.Flags&verbs.Inline != 0 && request.Op != verbs.OpRead {
		local.Address = dma.Address(s.memory)
	}
	if !s.oneStep {
		return s.qp.Post(request, []SGE{local})
	}
	err := s.qp.PostFinal(request, []SGE{local})
	if s.nic.sentInOneStep {
		s.oneStepSends++
	}
	return err
}

// deliverSome delivers the oldest packets. A link that isn't lossless may lose or repeat one.
func (s *script) deliverSome() {
	count := s.random.IntN(len(s.inFlight) + 1)
	for _, packet := range s.inFlight[:count] {
		copies := 1
		if s.options.segment == 0 && s.random.IntN(10) == 0 {
			copies = pick(s.random, 0, 2)
		}
		for range copies {
			s.deliver(packet)
		}
	}
	s.inFlight = s.inFlight[count:]
}

// next takes one random action, and returns all that could be seen of it.
func (s *script) next(id uint64) (seen []string) {
	var (
		err    error
		polled []Completion
	)
	switch s.random.IntN(9) {
	case 0, 1, 2:
		err = s.postRandom(id)
	case 3, 4:
		err = s.qp.PostReceive(id, []SGE{s.randomSGE(pick(s.random, 300, 300, 300, 300, 300, testMTU))})
	case 5, 6:
		s.deliverSome()
	case 7:
		s.wait(time.Duration(s.random.IntN(2000)) * time.Microsecond)
	default:
		polled = s.poll()
	}
	s.step()
	for _, packet := range s.sent {
		s.inFlight = append(s.inFlight, packet)
		shown := slices.Clone(packet)
		if s.options.segment > 0 {
			// Here the bit only hurries an ACK, which the general path also does in a long run of packets.
			shown[8] &^= 0x80
		}
		seen = append(seen, fmt.Sprintf("%s: %x", describe(packet), []byte(shown)))
	}
	s.sent = nil
	deadline, _ := s.nic.Deadline()
	return append(seen, fmt.Sprint(err), fmt.Sprintf("%+v", polled), fmt.Sprint(s.events, s.qp.state, s.qp.SendRoom(), deadline, s.qp.path.cwnd))
}

func TestTheOneStepPathBehavesAsTheGeneralOne(t *testing.T) {
	oneStepSends := 0
	for seed := range uint64(200) {
		short, general := newScript(t, seed, true), newScript(t, seed, false)
		for id := range uint64(150) {
			expect(t, fmt.Sprintf("seed %d, step %d, on the one-step path", seed, id), short.next(id), general.next(id))
			expect(t, fmt.Sprintf("seed %d, step %d, the memory", seed, id), short.memory, general.memory)
		}
		oneStepSends += short.oneStepSends
	}
	if oneStepSends < 400 {
		t.Fatalf("only %d requests took the one-step path, so the test shows little", oneStepSends)
	}
}
