package check

import (
	"errors"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// SendFailed reports the failure of a QP's oldest request, unless its cause has been reported.
func (c *Checker) SendFailed(qp *transport.QP, status verbs.Status, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.queuePair(qp).oldestOutstanding()
	if r == nil {
		return
	}
	if stale, ok := errors.AsType[*mr.UnmappedError](cause); ok {
		c.reportStale(stale, r)
		return
	}
	m := Mistake{Kind: report.FailedRequest, Places: [3]Place{r.place()}, Text: Textf("%v failed with %q: %v", r, status, cause)}
	switch status {
	case verbs.RNRRetryExceeded:
		m.Kind = report.NoReceive
	case verbs.RetryExceeded, verbs.RemoteOperationError:
		m.Warning = true // The peer or the network has failed, which a correct program may meet.
	}
	c.report(m)
}

// RequestRefused reports why a responder answered its peer with a NAK that ends the connection.
func (c *Checker) RequestRefused(qp *transport.QP, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	if stale, ok := errors.AsType[*mr.UnmappedError](cause); ok {
		c.reportStale(stale, q.receiving)
		return
	}
	// The mistake may be the peer's, which a server must be able to survive.
	m := Mistake{Kind: report.FailedRequest, Warning: true, Places: [3]Place{{"The QP was made", q.created}}}
	m.Text = Textf("QP %#x refused its peer's request: %v", q.number, cause)
	switch {
	case errors.Is(cause, transport.ErrReadDepth):
		m.Kind = report.ReadDepth
		m.Warning = false
	case q.receiving != nil:
		m.Places[0] = q.receiving.place()
		m.Warning = false
	}
	c.report(m)
}

// NoReceive notes that a message found a QP's receive queue empty.
func (c *Checker) NoReceive(qp *transport.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q, queue := c.queuePair(qp), c.receiveQueue(qp.ReceiveQueue())
	which := "receive queue"
	if queue.qp == nil {
		which = "SRQ"
	}
	m := Mistake{Kind: report.NoReceive, Places: [3]Place{{"The QP was made", q.created}}}
	if qp.Kind().Reliable() {
		m.Text = Textf("the peer of QP %#x has been waiting for %v to send a message, but the %s is empty", q.number, HangTime, which)
		c.suspect(dryQueue{queue}, HangTime, m)
		if queue.qp != nil {
			return
		}
		m.Text = Textf("a message for QP %#x found the SRQ empty, and its sender must wait and try again", q.number)
	} else {
		m.Text = Textf("a message for QP %#x was dropped, because the %s was empty", q.number, which)
	}
	m.Warning = true
	c.report(m)
}

// PeerNotReady notes an RNR NAK for a QP's oldest request.
func (c *Checker) PeerNotReady(qp *transport.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	if r := q.oldestOutstanding(); r != nil {
		c.suspect(peerNotReady{q}, HangTime, Mistake{
			Kind: report.NoReceive, Places: [3]Place{r.place()},
			Text: Textf("%v has been waiting for %v, because its peer has no receive posted", r, HangTime),
		})
	}
}
