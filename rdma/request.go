package rdma

import (
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Request is a work request for a send queue. Functions such as [Write] make one, and its methods
// return changed copies.
type Request struct {
	work transport.WorkRequest
	// The local memory is first and then more, or else inline.
	first  Buffer
	more   []Buffer
	inline []byte
	// remote is checked by Conn.Do for the rights in need.
	remote Remote
	need   Access
}

func remoteRequest(op verbs.Op, local Buffer, remote Remote, need Access) Request {
	return Request{
		work:  transport.WorkRequest{Op: op, Address: remote.Address, Key: wire.Key(remote.Key)},
		first: local, remote: remote, need: need,
	}
}

// Send sends a message into the next buffer that the peer has posted to receive.
func Send(from Buffer) Request {
	return Request{work: transport.WorkRequest{Op: verbs.OpSend}, first: from}
}

// SendInline is Send from memory that need not be registered. It is copied when the request is
// posted, and must fit the QP's inline size.
func SendInline(data []byte) Request { return Send(Buffer{}).withInline(data) }

// Write copies local memory to the start of remote memory.
func Write(from Buffer, to Remote) Request {
	return remoteRequest(verbs.OpWrite, from, to, RemoteWrite)
}

// WriteInline is to Write as SendInline is to Send.
func WriteInline(data []byte, to Remote) Request { return Write(Buffer{}, to).withInline(data) }

func (r Request) withInline(data []byte) Request {
	r.inline = data
	r.work.Flags |= verbs.Inline
	return r
}

// Read fills local memory from the start of remote memory.
func Read(into Buffer, from Remote) Request {
	return remoteRequest(verbs.OpRead, into, from, RemoteRead)
}

// CompareSwap atomically stores swap in an aligned remote word if it holds compare. What it held
// goes to the 8 bytes of found, in this host's byte order.
func CompareSwap(found Buffer, word Remote, compare, swap uint64) Request {
	r := remoteRequest(verbs.OpCompareSwap, found, word, RemoteAtomic)
	r.work.Compare = compare
	r.work.Operand = swap
	return r
}

// FetchAdd atomically adds to an aligned remote word. What it held goes to found.
func FetchAdd(found Buffer, word Remote, delta uint64) Request {
	r := remoteRequest(verbs.OpFetchAdd, found, word, RemoteAtomic)
	r.work.Operand = delta
	return r
}

// AtomicWrite stores an aligned remote word whole, in this host's byte order, and only after every
// earlier request on the QP, a FLUSH too, has been executed.
func AtomicWrite(word Remote, value uint64) Request {
	r := remoteRequest(verbs.OpAtomicWrite, Buffer{}, word, RemoteWrite)
	r.work.Operand = value
	return r
}

// Placement says how far a FLUSH takes earlier writes.
type Placement uint8

// The placement types, which can be combined.
const (
	Global     = Placement(wire.PlaceGlobal)     // visible to every reader at the responder; needs FlushGlobal
	Persistent = Placement(wire.PlacePersistent) // on storage; needs FlushPersistent
)

// Flush completes once the QP's earlier writes to a range of at most 2 GiB have been placed.
func Flush(memory Remote, placement Placement) Request {
	r := remoteRequest(verbs.OpFlush, Buffer{}, memory, Access(placement)*FlushGlobal)
	r.work.Length = memory.Length
	r.work.Placement = wire.Placement(placement)
	return r
}

// FlushRegion is Flush for the whole of the region that memory is part of.
func FlushRegion(memory Remote, placement Placement) Request {
	r := Flush(memory, placement)
	r.work.Length = 0
	r.work.Selectivity = wire.SelectRegion
	return r
}

// Invalidate ends a type 2 window's binding or a fast registration, on this side.
func Invalidate(key uint32) Request {
	return Request{work: transport.WorkRequest{Op: verbs.OpInvalidate, Immediate: key}}
}

// And continues the request's local memory in more buffers: a scatter list.
func (r Request) And(more ...Buffer) Request {
	if r.more != nil {
		more = append(r.more[:len(r.more):len(r.more)], more...)
	}
	r.more = more
	return r
}

// invalidOp is what a request becomes when given an option that it can't take. Posting refuses it.
const invalidOp verbs.Op = 255

// WithImmediate makes a SEND or a WRITE carry a value to the peer's completion. The WRITE then takes
// a receive, though not its buffer.
func (r Request) WithImmediate(value uint32) Request {
	r.work.Immediate = value
	switch r.work.Op {
	case verbs.OpSend:
		r.work.Op = verbs.OpSendImmediate
	case verbs.OpWrite:
		r.work.Op = verbs.OpWriteImmediate
	default:
		r.work.Op = invalidOp
	}
	return r
}

// WithInvalidate makes a SEND invalidate one of the peer's keys.
func (r Request) WithInvalidate(key uint32) Request {
	r.work.Immediate = key
	if r.work.Op == verbs.OpSend {
		r.work.Op = verbs.OpSendInvalidate
	} else {
		r.work.Op = invalidOp
	}
	return r
}

// Signaled asks for a completion, with this ID. Other requests get one only if they fail, with ID
// 0, or if the QP signals all.
func (r Request) Signaled(id uint64) Request {
	r.work.ID = id
	r.work.Flags |= verbs.Signaled
	return r
}

// Fenced makes the request wait until all earlier READs, atomics and FLUSHes have completed.
func (r Request) Fenced() Request {
	r.work.Flags |= verbs.Fence
	return r
}

// Solicited makes the message wake a peer that waits for solicited completions only.
func (r Request) Solicited() Request {
	r.work.Flags |= verbs.Solicited
	return r
}

// To says where a SEND on a UD QP goes.
func (r Request) To(d Destination) Request {
	r.work.Dest = d.address()
	r.work.DestQP = wire.QPN(d.QP)
	r.work.QKey = d.QKey
	return r
}

// check refuses a request that the responder is known to refuse.
func (r *Request) check() error {
	if r.need == 0 {
		return nil
	}
	length := uint64(r.first.Length + len(r.inline))
	for _, b := range r.more {
		length += uint64(b.Length)
	}
	switch r.work.Op {
	case verbs.OpCompareSwap, verbs.OpFetchAdd, verbs.OpAtomicWrite:
		length = 8
	}
	return r.remote.check(r.need, length)
}
