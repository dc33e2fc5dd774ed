package rdma

import (
	"cmp"
	"math"
	"net/netip"
	"syscall"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Transport is a QP's kind of service.
type Transport uint8

// The services.
const (
	RC = Transport(0)                   // a reliable connection, with every operation
	UC = Transport(verbs.UC - verbs.RC) // a connection without acknowledgements: SEND and WRITE, which may be lost
	UD = Transport(verbs.UD - verbs.RC) // datagrams of at most the MTU, to and from anyone: SEND, which may be lost
	// XRC is the sending end of a reliable connection to an [XRCTarget]. It has no FLUSH or ATOMIC
	// WRITE, receives nothing, and so needs no ReceiveCQ.
	XRC = Transport(verbs.XRCSend - verbs.RC)
)

func (t Transport) kind() verbs.QPKind { return verbs.RC + verbs.QPKind(t) }
func (t Transport) String() string     { return t.kind().String() }

// QueueSizes gives the sizes of a QP's queues. A zero field means the default.
type QueueSizes struct {
	// SendDepth and ReceiveDepth are how many requests each queue holds: 128 by default. A card's
	// profile may round them up, and keep a request in its queue until a completion is polled.
	SendDepth, ReceiveDepth int
	// SGEs is the most buffers in one request: 1 by default.
	SGEs int
	// Inline is the most bytes of inline data: 64 by default, or what the device allows.
	Inline int
}

// QPOptions describes a queue pair.
type QPOptions struct {
	Transport         Transport
	SendCQ, ReceiveCQ *CQ
	// SRQ, if not nil, takes the place of the receive queue.
	SRQ *SRQ
	QueueSizes
	// SignalAll gives every request a completion.
	SignalAll bool
}

// QP is a queue pair.
type QP struct {
	pd                *PD
	qp                *transport.QP
	sendCQ, receiveCQ *CQ
	ownedByConn       bool
	// Scratch space, under the lock.
	sges   []transport.SGE
	inline []byte
}

const (
	defaultDepth  = 128
	defaultInline = 64
)

// NewQP makes a queue pair. It takes receives at once, and sends after [QP.Connect], after
// [QP.Start], or once given to Dial or Accept.
func (pd *PD) NewQP(options QPOptions) (*QP, error) {
	return create(pd.device, func() (*QP, error) { return pd.newRoundedQP(options, true) })
}

// newQP makes a connection's own QP, whose CQs are just as deep as the queues that it asks for.
func (pd *PD) newQP(o QPOptions) (*QP, error) { return pd.newRoundedQP(o, false) }

func (pd *PD) newRoundedQP(o QPOptions, roundUp bool) (*QP, error) {
	if o.Transport == XRC {
		o.ReceiveCQ = o.SendCQ
	}
	if o.SendCQ == nil || o.ReceiveCQ == nil {
		return nil, errs.Invalid("a QP needs a SendCQ and a ReceiveCQ, which may be the same")
	}
	nic := pd.device.shard.NIC
	config := transport.QPConfig{
		Kind: o.Transport.kind(), PD: pd.domain, SendCQ: o.SendCQ.cq, ReceiveCQ: o.ReceiveCQ.cq, SignalAll: o.SignalAll, RoundUp: roundUp,
		QPSizes: transport.QPSizes{
			SendDepth: cmp.Or(o.SendDepth, defaultDepth), ReceiveDepth: cmp.Or(o.ReceiveDepth, defaultDepth),
			SendSGEs: o.SGEs, ReceiveSGEs: o.SGEs, Inline: cmp.Or(o.Inline, min(defaultInline, nic.Caps.MaxInline)),
		},
	}
	if o.SRQ != nil {
		config.SRQ = o.SRQ.srq
	}
	inner, err := nic.CreateQP(config)
	if err != nil {
		return nil, err
	}
	qp := &QP{pd: pd, qp: inner, sendCQ: o.SendCQ, receiveCQ: o.ReceiveCQ}
	inner.Owner = qp
	return qp, qp.initialize()
}

// Number returns the QP number, by which peers address it.
func (qp *QP) Number() uint32 { return uint32(qp.qp.Number()) }

// PD returns the QP's protection domain.
func (qp *QP) PD() *PD { return qp.pd }

// Post queues requests and starts them, on the caller's thread. It takes all or none.
func (qp *QP) Post(requests ...Request) error {
	e := qp.pd.device.shard
	e.Lock()
	defer e.Unlock()
	if e.Closed() {
		return device.ErrClosed
	}
	for i := range requests {
		if err := qp.post(&requests[i], &requests[i].work, len(requests) == 1); err != nil {
			qp.qp.Unpost(i)
			return err
		}
	}
	return nil
}

func (qp *QP) post(r *Request, work *transport.WorkRequest, final bool) (err error) {
	switch {
	case work.Op == invalidOp:
		return errs.Invalid("only a SEND or a WRITE takes WithImmediate, only a SEND takes WithInvalidate, and none takes both")
	case work.Flags&verbs.Inline != 0:
		// The caller's data may be on its stack, which can move.
		qp.inline = append(qp.inline[:0], r.inline...)
		qp.sges, err = appendSGEs(qp.sges[:0], Buffer{Address: dma.Address(qp.inline), Length: len(qp.inline)})
	default:
		qp.sges, err = appendSGEs(qp.sges[:0], r.first)
	}
	if err == nil && r.more != nil {
		qp.sges, err = appendSGEs(qp.sges, r.more...)
	}
	switch {
	case err != nil:
		return err
	case final:
		return qp.qp.PostFinal(work, qp.sges)
	}
	return qp.qp.Post(work, qp.sges)
}

func appendSGEs(sges []transport.SGE, buffers ...Buffer) ([]transport.SGE, error) {
	for _, b := range buffers {
		if b.Length < 0 || b.Length > math.MaxUint32 {
			return sges, errs.Invalid("a buffer of %d bytes doesn't fit a message, which holds at most 2 GiB", b.Length)
		}
		sges = append(sges, transport.SGE{Address: b.Address, Length: uint32(b.Length), Key: wire.Key(b.Key)})
	}
	return sges, nil
}

// PostReceive queues buffers for one message. Its completion has this ID.
func (qp *QP) PostReceive(id uint64, buffers ...Buffer) error {
	e := qp.pd.device.shard
	e.LockQuietly()
	defer e.UnlockQuietly()
	if e.Closed() {
		return device.ErrClosed
	}
	return qp.postReceive(id, buffers)
}

func (qp *QP) postReceive(id uint64, buffers []Buffer) (err error) {
	if qp.sges, err = appendSGEs(qp.sges[:0], buffers...); err != nil {
		return err
	}
	return qp.qp.PostReceive(id, qp.sges)
}

// Attach delivers a multicast group's datagrams to a UD QP.
func (qp *QP) Attach(group netip.Addr) error {
	return qp.pd.device.do(func() error { return qp.qp.Attach(group.Unmap()) })
}

// Detach undoes Attach.
func (qp *QP) Detach(group netip.Addr) error {
	return qp.pd.device.do(func() error { return qp.qp.Detach(group.Unmap()) })
}

// Close frees the QP. Its outstanding requests get no completions.
func (qp *QP) Close() error {
	if qp.ownedByConn {
		return errOwnedByConn
	}
	return qp.pd.device.release(qp.qp.Destroy)
}

var errOwnedByConn = errs.New(syscall.EBUSY, "the QP is its connection's: close that")
