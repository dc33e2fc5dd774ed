package rsocket

import (
	"encoding/binary"
	"runtime"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// stream is a connected socket's queues and buffers.
type stream struct {
	socket *Socket
	domain *mr.PD
	cq     *transport.CQ
	qp     *transport.QP
	peer   hello

	readable, writable bool
	queued             bool // a call of process is on its way
	// controls wait for room in the send queue, and data waits for them.
	controls []control

	out                buffer
	outNext, outUsed   int
	sent, sendLimit    uint16 // messages
	table              buffer
	target             int // the span of the table that data goes to
	in                 buffer
	inNext, unread     int
	freed, nextHalf    int // bytes read and not yet offered again, and where they start
	received, credited uint16
	peerSpan           uint32   // the span of the peer's table to write next
	mapped             []buffer // by their place in the peer's table; a free one has no key
}

type buffer struct {
	bytes []byte
	key   *mr.MKey
}

func (b buffer) span(offset, length int) span {
	return span{dma.Address(b.bytes) + uint64(offset), b.key.Value(), uint32(length)}
}

type control struct {
	kind, value uint32
	payload     []byte
	address     uint64 // in the peer's table
}

const (
	minBuffer, maxBuffer = 4096, 1 << 28
	minDepth             = 16
	// controlDepth is the part of the send queue that data leaves free.
	controlDepth = 4
	maxMessage   = 64 << 10
)

func newStream(s *Socket) (t *stream, err error) {
	nic := s.host.Device.NIC
	depth := func(asked int) int {
		return min(max(asked, minDepth), nic.Caps.MaxQueueDepth, nic.Caps.MaxCQDepth/4, 1<<14)
	}
	s.SendDepth, s.ReceiveDepth, s.Mappings = depth(s.SendDepth), depth(s.ReceiveDepth), min(max(s.Mappings, 0), exactMappings)
	s.SendBuffer, s.ReceiveBuffer = min(max(s.SendBuffer, minBuffer), maxBuffer), min(max(s.ReceiveBuffer, minBuffer), maxBuffer)&^1

	t = &stream{socket: s}
	allocate := func(size int, access verbs.Access) (b buffer) {
		if err == nil {
			b.bytes = make([]byte, size)
			b.key, err = t.register(b.bytes, access)
		}
		return b
	}
	t.domain, err = nic.Keys.NewPD()
	t.out, t.in = allocate(s.SendBuffer, 0), allocate(s.ReceiveBuffer, verbs.RemoteWrite)
	t.table = allocate(tableSpans*spanSize+s.Mappings*mappingSize, verbs.RemoteWrite)
	if err == nil {
		t.cq, err = nic.CreateCQ(s.SendDepth + 2*s.ReceiveDepth)
	}
	if err == nil {
		t.qp, err = nic.CreateQP(transport.QPConfig{
			Kind: transport.RC, PD: t.domain, SendCQ: t.cq, ReceiveCQ: t.cq, SignalAll: true,
			QPSizes: transport.QPSizes{SendDepth: s.SendDepth, ReceiveDepth: s.ReceiveDepth, Inline: mappingSize},
		})
	}
	if err != nil {
		t.close()
		return nil, err
	}
	process := t.process
	t.cq.OnCompletion = func() {
		if !t.queued {
			t.queued = true
			s.host.Device.Defer(process)
		}
	}
	return t, nil
}

func (t *stream) register(bytes []byte, access verbs.Access) (*mr.MKey, error) {
	address := dma.Address(bytes)
	return t.domain.Register(mr.RegionSpec{Address: address, Start: address, Length: uint64(len(bytes)), Access: verbs.LocalWrite | access})
}

// close frees each thing before what it uses, so nothing is busy.
func (t *stream) close() {
	if t.qp != nil {
		_ = t.qp.Destroy()
	}
	if t.cq != nil {
		_ = t.cq.Destroy()
	}
	for _, m := range append(t.mapped, t.out, t.in, t.table) {
		if m.key != nil {
			_ = m.key.Free()
		}
	}
	if t.domain != nil {
		_ = t.domain.Free()
	}
}

func (t *stream) hello() hello {
	s := t.socket
	return hello{credits: uint16(s.ReceiveDepth), mappings: s.Mappings, table: t.table.span(0, tableSpans), ring: t.in.span(0, len(t.in.bytes)/2)}
}

func (t *stream) start(peer hello) {
	t.peer, t.sendLimit, t.readable, t.writable = peer, peer.credits, true, true
	t.setTarget(peer.ring)
	t.freed, t.nextHalf, t.peerSpan = len(t.in.bytes)/2, len(t.in.bytes)/2, 1%peer.table.length
	for range t.socket.ReceiveDepth {
		_ = t.qp.PostReceive(0, nil) // the queue is this deep
	}
	t.sendControls()
}

func (t *stream) started() bool { return t.peer != hello{} }

func (t *stream) setTarget(to span) {
	to.append(t.table.bytes[t.target*spanSize:][:0], binary.LittleEndian)
}

func (t *stream) nextTarget() span {
	return parseSpan(t.table.bytes[t.target*spanSize:], binary.LittleEndian)
}

func (t *stream) process() {
	t.queued = false
	s := t.socket
	if s.stream != t {
		return
	}
	for t.cq.Len() > 0 {
		switch done := *t.cq.Pop(); {
		case done.Status != transport.Success:
			s.end(errs.New(syscall.ECONNRESET, "the connection failed: %v", done.Status))
		case done.Kind < transport.CompletedReceive:
			t.outUsed -= int(done.ID)
		default:
			t.take(done.Immediate>>valueBits, done.Immediate&(1<<valueBits-1))
			if s.state == connected {
				_ = t.qp.PostReceive(0, nil) // in place of this one
			}
		}
	}
	t.sendControls()
	s.changed()
}

func (t *stream) take(kind, value uint32) {
	switch {
	case kind == kindData && t.unread+int(value) > len(t.in.bytes):
		t.socket.end(errs.New(syscall.EPROTO, "the peer sent more than the receive buffer holds"))
	case kind == kindData:
		t.unread += int(value)
		t.received++
	case kind == kindMapping:
		t.received++
	case kind == kindCredits:
		t.sendLimit = uint16(value)
	case kind == kindControl && value == controlShutdown:
		t.readable = false
	case kind == kindControl && value == controlDisconnect:
		t.socket.end(nil)
	}
}

func (t *stream) sendControls() {
	for t.socket.state == connected && t.qp.SendRoom() > 0 && (len(t.controls) > 0 || t.queueCredits()) {
		c := t.controls[0]
		t.controls = t.controls[1:]
		_ = t.qp.Post(&transport.WorkRequest{ // there is room
			Op: transport.OpWriteImmediate, Flags: transport.Inline, Immediate: c.kind<<valueBits | c.value, Address: c.address, Key: t.peer.table.key,
		}, []transport.SGE{{Address: dma.Address(c.payload), Length: uint32(len(c.payload))}})
		runtime.KeepAlive(c.payload)
	}
}

// queueCredits offers the peer more messages, and half of the ring if that has been read.
func (t *stream) queueCredits() bool {
	half, depth := len(t.in.bytes)/2, uint16(t.socket.ReceiveDepth)
	if !t.readable || t.freed < half && t.received-t.credited < depth/2 {
		return false
	}
	c := control{kind: kindCredits, value: uint32(t.received + depth)}
	if t.credited = t.received; t.freed >= half {
		c.payload, c.address = t.in.span(t.nextHalf, half).append(nil, t.peer.order()), t.peer.table.address+uint64(t.peerSpan)*spanSize
		t.freed, t.nextHalf, t.peerSpan = t.freed-half, half-t.nextHalf, (t.peerSpan+1)%t.peer.table.length
	}
	t.controls = append(t.controls, c)
	return true
}

func (t *stream) drained() bool { return len(t.controls) == 0 && t.qp.SendRoom() == t.socket.SendDepth }

// room returns how long the next message can be.
func (t *stream) room() int {
	if len(t.controls) > 0 || t.qp.SendRoom() <= controlDepth || int16(t.sendLimit-t.sent) <= 0 {
		return 0
	}
	return min(len(t.out.bytes)-max(t.outUsed, t.outNext), int(t.nextTarget().length), maxMessage)
}

// write sends p, which room allows, through the send buffer.
func (t *stream) write(op transport.Op, p []byte, to span) error {
	if err := dma.Copy(t.out.bytes[t.outNext:], p); err != nil {
		return syscall.EFAULT
	}
	from := t.out.span(t.outNext, len(p))
	t.outNext, t.outUsed = (t.outNext+len(p))%len(t.out.bytes), t.outUsed+len(p)
	return t.qp.Post(&transport.WorkRequest{ID: uint64(len(p)), Op: op, Immediate: kindData<<valueBits | from.length, Address: to.address, Key: to.key},
		[]transport.SGE{{Address: from.address, Length: from.length, Key: from.key}})
}
