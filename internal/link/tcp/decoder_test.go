package tcp

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

// trickle is a source that gives its bytes in pieces of random sizes.
type trickle struct {
	data   []byte
	random *rand.Rand
}

func (s *trickle) read(first, second []byte) (int, error) {
	piece := s.data[:min(len(s.data), 1+s.random.IntN(1<<s.random.IntN(20)))]
	n := min(len(first), len(piece))
	if err := dma.Copy(first, piece[:n]); err != nil {
		return 0, err
	}
	n += copy(second, piece[n:])
	s.data = s.data[n:]
	return n, nil
}

// recorder is a sink that keeps every payload.
type recorder struct {
	destination func(length int) []byte
	payloads    [][]byte
	// inPlace counts those that were read into the destination.
	inPlace  int
	controls int
}

func (r *recorder) Destination(_ *link.Packet, length int) []byte {
	if r.destination == nil {
		return nil
	}
	return r.destination(length)
}

func (r *recorder) control(uint8, uint32) { r.controls++ }

func (r *recorder) deliver(p *link.Packet) {
	if p.Data.Validate() != nil {
		return
	}
	r.payloads = append(r.payloads, slices.Clone(p.Payload()))
	if p.Detached != nil && dma.Address(p.Detached) == dma.Address(r.Destination(p, len(p.Detached))) {
		r.inPlace++
	}
}

func sendHeader(payload int) []byte {
	return wire.BTHFields{Opcode: wire.SendOnly, Pad: uint8(wire.Padding(payload))}.Append(nil)
}

func appendFrame(b, payload []byte) []byte {
	pad := make([]byte, wire.Padding(len(payload)))
	return slices.Concat(appendHeaders(b, new(link.Route), sendHeader(len(payload)), len(payload)+len(pad)), payload, pad)
}

func randomBytes(random *rand.Rand, size int) []byte {
	b := make([]byte, size)
	var seed [32]byte
	seed[0] = byte(random.Uint32())
	_, _ = rand.NewChaCha8(seed).Read(b)
	return b
}

func decodeAll(stream []byte, seed uint64, to *recorder) (*decoder, error) {
	d, from, scratch := new(decoder), &trickle{stream, rand.New(rand.NewPCG(seed, 1))}, new([scratchSize]byte)
	for len(from.data) > 0 {
		if err := d.read(from, scratch, to); err != nil {
			return d, err
		}
	}
	return d, nil
}

func TestFramesSurviveAnySplitWhereverTheyArePlaced(t *testing.T) {
	memory := must.Get(unix.Mmap(-1, 0, 2*maxSegment, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	defer func() { must.Do(unix.Munmap(memory)) }()
	must.Do(unix.Mprotect(memory[maxSegment:], unix.PROT_READ))
	destinations := map[string]func(int) []byte{
		"nowhere":          nil,
		"in place":         func(length int) []byte { return memory[:length] },
		"faulting early":   func(length int) []byte { return memory[maxSegment-length/2:][:length] },
		"faulting at last": func(length int) []byte { return memory[maxSegment-length+1:][:length] },
	}
	for name, destination := range destinations {
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			var (
				stream []byte
				sent   [][]byte
				long   int
			)
			for range 12 {
				size := []int{0, random.IntN(300), shortPayload - 2 + random.IntN(5), random.IntN(maxSegment), maxSegment}[random.IntN(5)]
				sent = append(sent, randomBytes(random, size))
				stream = appendControl(appendFrame(stream, sent[len(sent)-1]), kindPing, 1)
				if size > shortPayload && name == "in place" {
					long++
				}
			}
			to := &recorder{destination: destination}
			d, err := decodeAll(stream, seed, to)
			if err != nil || d.inFrame() || !slices.EqualFunc(to.payloads, sent, bytes.Equal) || to.controls != len(sent) || to.inPlace != long {
				t.Fatalf("%s, seed %d: %d of %d packets, %d of %d in place, and error %v", name, seed, len(to.payloads), len(sent), to.inPlace, long, err)
			}
		}
	}
}

func TestTheEndOfAPayloadLandsOnlyWhenAllHasCome(t *testing.T) {
	payload, memory := bytes.Repeat([]byte{1}, 3*shortPayload), make([]byte, 3*shortPayload)
	frame := appendFrame(nil, payload)
	_, err := decodeAll(frame[:len(frame)-1], 1, &recorder{destination: func(int) []byte { return memory }})
	if placed := bytes.Count(memory, []byte{1}); err != nil || placed != len(memory)-tailSize {
		t.Fatalf("%d of %d bytes have landed, with error %v", placed, len(memory), err)
	}
}

func TestMemoryThatIsWithdrawnIsLeftAloneAndItsPacketLost(t *testing.T) {
	memory := make([]byte, maxSegment)
	to := &recorder{destination: func(int) []byte { return memory }}
	stream := appendFrame(appendFrame(nil, bytes.Repeat([]byte{1}, maxSegment)), []byte("next"))
	d, err := decodeAll(stream[:1000], 1, to)
	must.Do(err)
	before := slices.Clone(memory)
	to.destination = nil
	for from := (&trickle{stream[1000:], rand.New(rand.NewPCG(1, 1))}); len(from.data) > 0; {
		must.Do(d.read(from, new([scratchSize]byte), to))
	}
	if !bytes.Equal(memory, before) || len(to.payloads) != 1 || string(to.payloads[0]) != "next" {
		t.Fatalf("got %d packets, and the memory is unchanged: %v", len(to.payloads), bytes.Equal(memory, before))
	}
}

// FuzzDecoder checks that any stream decodes alike however it is split and placed, in bounded memory.
func FuzzDecoder(f *testing.F) {
	f.Add(appendControl(appendFrame(nil, []byte("short")), kindPong, 7), uint64(1), uint32(0))
	f.Add(appendFrame(nil, make([]byte, shortPayload+1))[:40], uint64(2), uint32(2*shortPayload))
	memory := make([]byte, maxSegment+1)
	f.Fuzz(func(t *testing.T, start []byte, seed uint64, filler uint32) {
		stream := slices.Concat(start, bytes.Repeat([]byte{kindPacket}, int(filler%(2*maxSegment))))
		copied, placed := new(recorder), &recorder{destination: func(length int) []byte { return memory[:length:length] }}
		d, err := decodeAll(stream, seed, copied)
		_, otherErr := decodeAll(stream, seed+1, placed)
		if !errors.Is(err, otherErr) || !slices.EqualFunc(copied.payloads, placed.payloads, bytes.Equal) || copied.controls != placed.controls {
			t.Fatalf("%d packets and %v, or else %d and %v", len(copied.payloads), err, len(placed.payloads), otherErr)
		}
		if len(d.carry) >= lookAhead+shortPayload || memory[maxSegment] != 0 {
			t.Fatalf("%d bytes are carried over", len(d.carry))
		}
	})
}

func FuzzHandshake(f *testing.F) {
	at := netip.MustParseAddrPort("192.0.2.1:4791")
	f.Add((&hello{fromSlot: 1, toSlot: 2, service: 3, source: at.Addr(), dest: netip.IPv6Loopback(), local: at, remote: at}).marshal())
	f.Add(welcome{slot: 1, translated: true}.marshal())
	f.Fuzz(func(t *testing.T, text []byte) {
		if h, err := parseHello(text); err == nil && !bytes.Equal(h.marshal(), text) {
			t.Fatalf("%x came back as %x", text, h.marshal())
		}
		if w, err := parseWelcome(text); err == nil && !bytes.Equal(w.marshal()[:welcomeSize-1], text[:welcomeSize-1]) {
			t.Fatalf("%x came back as %x", text, w.marshal())
		}
	})
}
