package check

import (
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// QPCreated notes what a new QP asks of its device and of its CQs.
func (c *Checker) QPCreated(qp *transport.QP, config *transport.QPConfig) {
	stack := c.config.Stack()
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	q.created = stack
	q.unreliable = !qp.Kind().Reliable()
	if config.SRQ == nil {
		c.receiveQueue(qp.ReceiveQueue()).qp = q
	}
	c.needQP(config)
	c.addQueue(config.SendCQ, q, config.SendDepth)
	c.addQueue(config.ReceiveCQ, q, config.ReceiveDepth)
}

// QPModified notes what a QP has been given.
func (c *Checker) QPModified(qp *transport.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.needDepths(qp.Query())
	if qp.State() == verbs.ReadyToReceive {
		c.checkCQSizes(qp)
	}
}

// QPStopped says that a QP has failed or been reset, and so is done with the program's memory.
func (c *Checker) QPStopped(qp *transport.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	q.stopped = true
	c.abandon(peerNotReady{q})
	c.abandon(fullQueue{q})
}

// QPReset forgets a QP's requests.
func (c *Checker) QPReset(qp *transport.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	for _, r := range q.sends {
		c.retire(r)
	}
	c.retire(q.receiving)
	*q = queuePair{number: q.number, created: q.created, unreliable: q.unreliable}
	if own := c.receiveQueues[qp.ReceiveQueue()]; own != nil && own.qp == q {
		c.emptyQueue(own)
	}
}

// QPDestroyed forgets a QP.
func (c *Checker) QPDestroyed(qp *transport.QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q := c.queuePair(qp)
	if own := c.receiveQueues[qp.ReceiveQueue()]; own != nil && own.qp == q {
		delete(c.receiveQueues, qp.ReceiveQueue())
	}
	delete(c.qps, qp)
	c.removeQueues(qp, q)
}

// SRQDestroyed forgets an SRQ's receives.
func (c *Checker) SRQDestroyed(queue *transport.ReceiveQueue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.emptyQueue(c.receiveQueue(queue))
	delete(c.receiveQueues, queue)
}

func (c *Checker) emptyQueue(q *receiveQueue) {
	for _, r := range q.posted {
		c.retire(r)
	}
	q.posted = nil
	c.abandon(fullQueue{q})
	c.abandon(dryQueue{q})
}
