package transport

import (
	"time"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
)

// Observer follows a NIC's work, for the tools that look for users' bugs. A NIC that has one takes
// only the general path. Its methods may read the objects that they are given, but change none. They are not
// told of an Offload's requests.
type Observer interface {
	QPCreated(qp *QP, asked *QPConfig)
	QPModified(qp *QP)
	// QPStopped is called when a QP's connection ends, before its queues are flushed or emptied.
	QPStopped(qp *QP)
	// QPReset is called when a QP's queues have been emptied, which destroying it does too.
	QPReset(qp *QP)
	QPDestroyed(qp *QP)
	SRQDestroyed(queue *ReceiveQueue)
	CQDestroyed(cq *CQ)

	SendPosted(qp *QP, request *WorkRequest, sges []SGE)
	SendRefused(qp *QP, cause error)
	// SendsWithdrawn takes back the newest requests.
	SendsWithdrawn(qp *QP, count int)
	// PeerNotReady is called at an RNR NAK for the oldest request.
	PeerNotReady(qp *QP)
	// Resending is called when the requester goes back to its oldest request, after a timeout or else
	// because the peer has shown that a packet was lost.
	Resending(qp *QP, timedOut bool)
	// Waiting is called when the requester pauses for as long as an RNR NAK asks.
	Waiting(qp *QP, pause time.Duration)
	// SendFailed is called before SendDone for a request that fails, but not for one that is flushed.
	SendFailed(qp *QP, status verbs.Status, cause error)
	// SendDone is called as the oldest request leaves the send queue, before any completion of it.
	SendDone(qp *QP, request *WorkRequest, status verbs.Status)

	// ReceivePosted is not called for the receives of QP.NextReceive.
	ReceivePosted(queue *ReceiveQueue, id uint64, sges []SGE)
	ReceiveRefused(queue *ReceiveQueue, cause error)
	// ReceiveTaken is called when a QP takes the oldest receive of its ReceiveQueue.
	ReceiveTaken(qp *QP)
	// NoReceive is called when a message finds none.
	NoReceive(qp *QP)
	// RequestRefused is called when the responder ends the connection over a request of the peer's.
	RequestRefused(qp *QP, cause error)
	// Storing is called just before a peer's request changes persistent memory. commit says that
	// the request is an ATOMIC WRITE.
	Storing(qp *QP, memory []byte, commit bool)

	// Operation is called for each request that a QP starts, and each that it has executed for its peer.
	Operation(qp *QP)
	// Completed is called for each completion. lost says that the CQ had no room for it.
	Completed(qp *QP, cq *CQ, c *Completion, lost bool)
	// Polled is called as the application takes a CQ's oldest completion.
	Polled(cq *CQ, c *Completion)
	// CompletionsDropped is called when a QP's waiting completions are taken out of a CQ.
	CompletionsDropped(qp *QP, cq *CQ)
}

// NopObserver does nothing. An Observer embeds it for the methods that it has no use for.
type NopObserver struct{}

func (NopObserver) QPCreated(*QP, *QPConfig)                   {}
func (NopObserver) QPModified(*QP)                             {}
func (NopObserver) QPStopped(*QP)                              {}
func (NopObserver) QPReset(*QP)                                {}
func (NopObserver) QPDestroyed(*QP)                            {}
func (NopObserver) SRQDestroyed(*ReceiveQueue)                 {}
func (NopObserver) CQDestroyed(*CQ)                            {}
func (NopObserver) SendPosted(*QP, *WorkRequest, []SGE)        {}
func (NopObserver) SendRefused(*QP, error)                     {}
func (NopObserver) SendsWithdrawn(*QP, int)                    {}
func (NopObserver) PeerNotReady(*QP)                           {}
func (NopObserver) Resending(*QP, bool)                        {}
func (NopObserver) Waiting(*QP, time.Duration)                 {}
func (NopObserver) SendFailed(*QP, verbs.Status, error)        {}
func (NopObserver) SendDone(*QP, *WorkRequest, verbs.Status)   {}
func (NopObserver) ReceivePosted(*ReceiveQueue, uint64, []SGE) {}
func (NopObserver) ReceiveRefused(*ReceiveQueue, error)        {}
func (NopObserver) ReceiveTaken(*QP)                           {}
func (NopObserver) NoReceive(*QP)                              {}
func (NopObserver) RequestRefused(*QP, error)                  {}
func (NopObserver) Storing(*QP, []byte, bool)                  {}
func (NopObserver) Operation(*QP)                              {}
func (NopObserver) Completed(*QP, *CQ, *Completion, bool)      {}
func (NopObserver) Polled(*CQ, *Completion)                    {}
func (NopObserver) CompletionsDropped(*QP, *CQ)                {}

// Delayer makes a NIC as slow as the rules allow, where that shows a program's mistakes.
type Delayer interface {
	// Hold is offered data that has arrived for a QP's receive, or else for its oldest request. If it
	// returns true, it copies the data to memory itself, by the time that the completion is polled.
	Hold(qp *QP, forReceive bool, memory, data []byte) bool
	// GatherTime says how long a responder waits for more READs and atomics before it answers one.
	GatherTime(qp *QP) time.Duration
}

// notify calls each observer. It is inlined, so that a NIC without any pays only for one comparison.
func (n *NIC) notify(call func(Observer)) {
	for _, observer := range n.Observers {
		call(observer)
	}
}

func (n *NIC) isObserved() bool { return len(n.Observers) > 0 }

func (qp *QP) notifyOperation() {
	if !qp.isProxy {
		qp.nic.notify(func(o Observer) { o.Operation(qp) })
	}
}

func (qp *QP) notifyStore(view mr.View, length int, commit bool) {
	if view.Store() == nil {
		return
	}
	qp.nic.notify(func(o Observer) { o.Storing(qp, view.Bytes()[:length], commit) })
	if qp.nic.OnStore != nil {
		qp.nic.OnStore(qp.number, view.Bytes()[:length])
	}
}
