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

	out              buffer
	outNext, outUsed int
	// sent counts messages, and sendLimit is the count that the peer allows. Neither wraps, as the
	// 16 bits on the wire do: a peer may allow more than half of their range at once.
	sent, sendLimit    int64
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

func newStream(s *Socket) (st *stream, err error) {
	nic := s.id.Shard().NIC
	depth := func(asked int) int {
		return min(max(asked, minDepth), nic.Caps.MaxQueueDepth, nic.Caps.MaxCQDepth/4, 1<<14)
	}
	s.SendDepth = depth(s.SendDepth)
	s.ReceiveDepth = depth(s.ReceiveDepth)
	s.Mappings = min(max(s.Mappings, 0), exactMappings)
	s.SendBuffer = min(max(s.SendBuffer, minBuffer), maxBuffer)
	s.ReceiveBuffer = min(max(s.ReceiveBuffer, minBuffer), maxBuffer) &^ 1

	st = &stream{socket: s}
	allocate := func(size int, access verbs.Access) (b buffer) {
		if err == nil {
			b.bytes = make([]byte, size)
			b.key, err = st.register(b.bytes, access)
		}
		return b
	}
	st.domain, err = nic.Keys.NewPD()
	st.out = allocate(s.SendBuffer, 0)
	st.in = allocate(s.ReceiveBuffer, verbs.RemoteWrite)
	st.table = allocate(tableSpans*spanSize+s.Mappings*mappingSize, verbs.RemoteWrite)
	if err == nil {
		st.cq, err = nic.CreateCQ(s.SendDepth + 2*s.ReceiveDepth)
	}
	if err == nil {
		st.qp, err = nic.CreateQP(transport.QPConfig{
			Kind: verbs.RC, PD: st.domain, SendCQ: st.cq, ReceiveCQ: st.cq, SignalAll: true,
			QPSizes: transport.QPSizes{SendDepth: s.SendDepth, ReceiveDepth: s.ReceiveDepth, Inline: mappingSize},
		})
	}
	if err != nil {
		st.close()
		return nil, err
	}
	process := st.process
	st.cq.OnCompletion = func() {
		if !st.queued {
			st.queued = true
			s.id.Shard().Defer(process)
		}
	}
	return st, nil
}

func (st *stream) register(bytes []byte, access verbs.Access) (*mr.MKey, error) {
	address := dma.Address(bytes)
	return st.domain.Register(mr.RegionSpec{Address: address, Start: address, Length: uint64(len(bytes)), Access: verbs.LocalWrite | access})
}

// close frees each thing before what it uses, so nothing is busy.
func (st *stream) close() {
	if st.qp != nil {
		_ = st.qp.Destroy()
	}
	if st.cq != nil {
		_ = st.cq.Destroy()
	}
	for _, m := range append(st.mapped, st.out, st.in, st.table) {
		if m.key != nil {
			_ = m.key.Free()
		}
	}
	if st.domain != nil {
		_ = st.domain.Free()
	}
}

func (st *stream) hello() hello {
	s := st.socket
	return hello{credits: uint16(s.ReceiveDepth), mappings: s.Mappings, table: st.table.span(0, tableSpans), ring: st.in.span(0, len(st.in.bytes)/2)}
}

func (st *stream) start(peer hello) {
	st.peer = peer
	st.sendLimit = int64(peer.credits)
	st.readable = true
	st.writable = true
	st.setTarget(peer.ring)
	st.freed = len(st.in.bytes) / 2
	st.nextHalf = len(st.in.bytes) / 2
	st.peerSpan = 1 % peer.table.length
	for range st.socket.ReceiveDepth {
		_ = st.qp.PostReceive(0, nil) // the queue is this deep
	}
	st.sendControls()
}

func (st *stream) started() bool { return st.peer != hello{} }

func (st *stream) setTarget(to span) {
	to.append(st.table.bytes[st.target*spanSize:][:0], binary.LittleEndian)
}

func (st *stream) nextTarget() span {
	return parseSpan(st.table.bytes[st.target*spanSize:], binary.LittleEndian)
}

func (st *stream) process() {
	st.queued = false
	s := st.socket
	if s.stream != st {
		return
	}
	for st.cq.Len() > 0 {
		switch done := *st.cq.Pop(); {
		case done.Status != verbs.Success:
			s.end(errs.New(syscall.ECONNRESET, "the connection failed: %v", done.Status))
		case done.Kind < verbs.CompletedReceive:
			st.outUsed -= int(done.ID)
		default:
			st.take(done.Immediate>>valueBits, done.Immediate&(1<<valueBits-1))
			if s.state == connected {
				_ = st.qp.PostReceive(0, nil) // in place of this one
			}
		}
	}
	st.sendControls()
	s.changed()
}

func (st *stream) take(kind, value uint32) {
	switch {
	case kind == kindData && st.unread+int(value) > len(st.in.bytes):
		st.socket.end(errs.New(syscall.EPROTO, "the peer sent more than the receive buffer holds"))
	case kind == kindData:
		st.unread += int(value)
		st.received++
	case kind == kindMapping:
		st.received++
	case kind == kindCredits:
		st.sendLimit += int64(uint16(value) - uint16(st.sendLimit))
	case kind == kindControl && value == controlShutdown:
		st.readable = false
	case kind == kindControl && value == controlDisconnect:
		st.socket.end(nil)
	}
}

func (st *stream) sendControls() {
	for st.socket.state == connected && st.qp.SendRoom() > 0 && (len(st.controls) > 0 || st.queueCredits()) {
		c := st.controls[0]
		st.controls = st.controls[1:]
		_ = st.qp.Post(&transport.WorkRequest{ // there is room
			Op: verbs.OpWriteImmediate, Flags: verbs.Inline, Immediate: c.kind<<valueBits | c.value, Address: c.address, Key: st.peer.table.key,
		}, []transport.SGE{{Address: dma.Address(c.payload), Length: uint32(len(c.payload))}})
		runtime.KeepAlive(c.payload)
	}
}

// queueCredits offers the peer more messages, and half of the ring if that has been read.
func (st *stream) queueCredits() bool {
	half, depth := len(st.in.bytes)/2, uint16(st.socket.ReceiveDepth)
	if !st.readable || st.freed < half && st.received-st.credited < depth/2 {
		return false
	}
	c := control{kind: kindCredits, value: uint32(st.received + depth)}
	st.credited = st.received
	if st.freed >= half {
		c.payload = st.in.span(st.nextHalf, half).append(nil, st.peer.order())
		c.address = st.peer.table.address + uint64(st.peerSpan)*spanSize
		st.freed = st.freed - half
		st.nextHalf = half - st.nextHalf
		st.peerSpan = (st.peerSpan + 1) % st.peer.table.length
	}
	st.controls = append(st.controls, c)
	return true
}

func (st *stream) drained() bool {
	return len(st.controls) == 0 && st.qp.SendRoom() == st.socket.SendDepth
}

// room returns how long the next message can be.
func (st *stream) room() int {
	if len(st.controls) > 0 || st.qp.SendRoom() <= controlDepth || st.sent >= st.sendLimit {
		return 0
	}
	return min(len(st.out.bytes)-max(st.outUsed, st.outNext), int(st.nextTarget().length), maxMessage)
}

// write sends p, which room allows, through the send buffer.
func (st *stream) write(op verbs.Op, p []byte, to span) error {
	if err := dma.Copy(st.out.bytes[st.outNext:], p); err != nil {
		return errBadBuffer
	}
	from := st.out.span(st.outNext, len(p))
	st.outNext = (st.outNext + len(p)) % len(st.out.bytes)
	st.outUsed = st.outUsed + len(p)
	return st.qp.Post(&transport.WorkRequest{ID: uint64(len(p)), Op: op, Immediate: kindData<<valueBits | from.length, Address: to.address, Key: to.key},
		[]transport.SGE{{Address: from.address, Length: from.length, Key: from.key}})
}
