package conformance

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
)

// step is one request, and what it does to a plain array.
type step struct {
	request rdma.Request
	// The step stores data at offset in the responder's memory.
	offset int
	data   []byte
	// result is where the requester gets want.
	result, want []byte
	// The responder gets a completion, and for a SEND the message.
	received  bool
	message   []byte
	immediate uint32
}

// program is a random run of requests from one side to another.
type program struct {
	random    *rand.Rand
	from, to  *side
	remote    rdma.Remote
	mtu       int
	steps     []step
	initial   []byte
	model     []byte
	source    []byte
	sourceKey *rdma.Region
	inbox     [][]byte
	unfenced  bool // a READ or an atomic may still be outstanding
}

func newProgram(random *rand.Rand, from, to *side, remote rdma.Remote, mtu, steps int) *program {
	p := &program{random: random, from: from, to: to, remote: remote, mtu: mtu}
	p.initial, p.model, p.source = slices.Clone(to.memory), slices.Clone(to.memory), randomBytes(random, len(to.memory))
	p.sourceKey = must.Get(from.pd.Register(p.source, 0))
	makers := []func(){p.write, p.write, p.send, p.read, p.read, p.atomic, p.atomic, p.atomicWrite, p.flush, p.fastWrite}
	for len(p.steps) < steps {
		makers[random.IntN(len(makers))]()
	}
	return p
}

func (p *program) add(s step) {
	// Without a fence, a READ that is run again may see what later requests stored.
	if s.data != nil && p.unfenced {
		s.request, p.unfenced = s.request.Fenced(), false
	}
	copy(p.model[s.offset:], s.data)
	p.steps = append(p.steps, s)
}

func (p *program) span() (offset, length int) {
	lengths := []int{0, 1, p.mtu - 1, p.mtu, p.mtu + 1, 2 * p.mtu, p.random.IntN(64), p.random.IntN(len(p.model))}
	length = min(lengths[p.random.IntN(len(lengths))], len(p.model))
	return p.random.IntN(len(p.model) - length + 1), length
}

// scatter cuts a buffer in up to three, some perhaps empty.
func (p *program) scatter(b rdma.Buffer) (rdma.Buffer, []rdma.Buffer) {
	if p.random.IntN(2) == 0 {
		return b, nil
	}
	cuts := []int{p.random.IntN(b.Length + 1), p.random.IntN(b.Length + 1)}
	slices.Sort(cuts)
	return b.Slice(0, cuts[0]), []rdma.Buffer{b.Slice(cuts[0], cuts[1]), b.Slice(cuts[1], b.Length)}
}

func (p *program) pick(length int) ([]byte, rdma.Buffer) {
	from := p.random.IntN(len(p.source) - length + 1)
	return p.source[from : from+length], p.sourceKey.Slice(from, from+length)
}

func fresh(s *side, length int) ([]byte, rdma.Buffer) {
	memory := make([]byte, length+1)
	return memory[:length], must.Get(s.pd.Register(memory, rdma.LocalWrite)).Slice(0, length)
}

func (p *program) maybeImmediate(s *step) {
	if p.random.IntN(3) == 0 {
		s.immediate, s.received = p.random.Uint32()|1, true
		s.request = s.request.WithImmediate(s.immediate)
	}
}

func (p *program) write() {
	offset, length := p.span()
	data, buffer := p.pick(length)
	first, rest := p.scatter(buffer)
	s := step{request: rdma.Write(first, p.remote.At(uint64(offset))).And(rest...), offset: offset, data: data}
	if length < 64 && p.random.IntN(2) == 0 {
		s.request = rdma.WriteInline(data, p.remote.At(uint64(offset)))
	}
	p.maybeImmediate(&s)
	p.add(s)
}

// fastWrite registers a page list by work request, writes from it, and invalidates it.
func (p *program) fastWrite() {
	offset, length := p.span()
	if length < 2 {
		return
	}
	first, _ := p.pick(length / 2)
	second, _ := p.pick(length - length/2)
	key := must.Get(p.from.pd.NewFastKey(rdma.FastKeyOptions{MaxPages: 64}))
	must.Do(key.Map(p.random.Uint64()>>1, first, second))
	register, local, _ := key.Register(0, rdma.SameOrdering)
	p.add(step{request: register})
	p.add(step{request: rdma.Write(local, p.remote.At(uint64(offset))), offset: offset, data: slices.Concat(first, second)})
	p.add(step{request: rdma.Invalidate(local.Key)})
}

func (p *program) send() {
	_, length := p.span()
	data, buffer := p.pick(length)
	first, rest := p.scatter(buffer)
	s := step{request: rdma.Send(first).And(rest...), received: true, message: data}
	p.maybeImmediate(&s)
	p.add(s)
}

func (p *program) read() {
	offset, length := p.span()
	result, buffer := fresh(p.from, length)
	first, rest := p.scatter(buffer)
	p.add(step{request: rdma.Read(first, p.remote.At(uint64(offset))).And(rest...), result: result, want: slices.Clone(p.model[offset:][:length])})
	p.unfenced = true
}

// word returns one of a few words, so that atomics meet each other.
func (p *program) word() (offset int, value uint64) {
	offset = 8 * p.random.IntN(4)
	return offset, binary.NativeEndian.Uint64(p.model[offset:])
}

func wordBytes(value uint64) []byte { return binary.NativeEndian.AppendUint64(nil, value) }

func (p *program) atomic() {
	offset, old := p.word()
	result, buffer := fresh(p.from, 8)
	operand, target := p.random.Uint64(), p.remote.At(uint64(offset))
	s := step{offset: offset, result: result, want: wordBytes(old)}
	switch p.random.IntN(3) {
	case 0:
		s.request, s.data = rdma.FetchAdd(buffer, target, operand), wordBytes(old+operand)
	case 1:
		s.request, s.data = rdma.CompareSwap(buffer, target, old, operand), wordBytes(operand)
	default:
		s.request, s.data = rdma.CompareSwap(buffer, target, old+1, operand), wordBytes(old)
	}
	p.add(s)
}

func (p *program) atomicWrite() {
	offset, _ := p.word()
	value := p.random.Uint64()
	p.add(step{request: rdma.AtomicWrite(p.remote.At(uint64(offset)), value), offset: offset, data: wordBytes(value)})
}

func (p *program) flush() {
	offset, length := p.span()
	placement := rdma.Placement(1 + p.random.IntN(3))
	request := rdma.Flush(p.remote.Slice(uint64(offset), uint64(offset+length)), placement)
	if p.random.IntN(3) == 0 {
		request = rdma.FlushRegion(p.remote, placement)
	}
	p.add(step{request: request})
}

// isPrefix reports whether memory is what some number of steps, at least done, leave behind, with
// perhaps the first packets of the next.
func (p *program) isPrefix(memory []byte, done int) bool {
	model := slices.Clone(p.initial)
	for i, s := range p.steps {
		for placed := 0; i >= done && placed <= len(s.data); placed += p.mtu {
			copy(model[s.offset:], s.data[:placed])
			if bytes.Equal(model, memory) {
				return true
			}
		}
		copy(model[s.offset:], s.data)
	}
	return bytes.Equal(model, memory)
}
