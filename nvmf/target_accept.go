package nvmf

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
)

// connectTimeout is how long a connection may go without a CONNECT.
const connectTimeout = time.Minute

var errNoConnect = errors.New("no CONNECT came")

func (t *Target) acceptAll() {
	for {
		in, err := t.listener.Next(t.ctx)
		if err != nil {
			return
		}
		q, status := t.checkRequest(in)
		if status != 0 {
			t.reject(in, status)
			continue
		}
		t.connections.Add(1)
		t.running.Go(func() {
			defer t.connections.Add(-1)
			q.serve(in)
		})
	}
}

func (t *Target) reject(in *rdma.Incoming, status nvme.CMStatus) {
	t.log.Warn("connection refused", "from", in.RemoteAddr(), "cause", status)
	_ = in.Reject(nvme.Bytes(&nvme.CMReject{Status: status})) // The host may have given up.
}

// checkRequest returns the queue that a host asks for, or the status with which to reject it.
func (t *Target) checkRequest(in *rdma.Incoming) (*queue, nvme.CMStatus) {
	asked, whole := nvme.Decode[nvme.CMRequest](in.PrivateData())
	q := &queue{target: t, local: in.LocalAddr().Addr(), peer: in.RemoteAddr().Addr(), id: asked.QueueID, entries: int(asked.SendEntries0) + 1}
	switch {
	case !whole:
		return nil, nvme.CMInvalidLength
	case asked.RecordFormat != 0:
		return nil, nvme.CMInvalidFormat
	case q.id > maxIOQueues:
		return nil, nvme.CMInvalidQueueID
	case q.entries < 2 || q.entries > maxEntries || q.id == 0 && q.entries > adminEntries:
		return nil, nvme.CMInvalidSendSize
	case asked.ReceiveEntries == 0:
		return nil, nvme.CMInvalidReceiveSize
	case t.connections.Load() >= maxConnections:
		return nil, nvme.CMNoResources
	case q.id == 0:
		return q, 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.controllers[asked.ControllerID]
	if asked.ControllerID == 0 || asked.ControllerID == nvme.AnyController {
		c = t.likelyController(q.peer, q.id)
	} else if c == nil {
		return nil, nvme.CMInvalidControllerID
	}
	if c != nil {
		q.offload = c.subsystem.offload
	}
	return q, 0
}

// likelyController guesses whose I/O queue a connection will be, for hosts that say so only in the
// CONNECT. That is too late to choose the SRQ; after a wrong guess the queue is served in software.
func (t *Target) likelyController(peer netip.Addr, queueID uint16) (newest *controller) {
	for _, c := range t.controllers {
		fits := c.admin.peer == peer && !c.subsystem.isDiscovery() && int(queueID) <= c.queueCount && c.queues[queueID] == nil
		if fits && (newest == nil || c.enabledAt.After(newest.enabledAt)) {
			newest = c
		}
	}
	return newest
}

// serve runs the queue from its request to connect to its end.
func (q *queue) serve(in *rdma.Incoming) {
	t := q.target
	q.ctx, q.end = context.WithCancelCause(t.ctx)
	defer q.free()
	if err := q.open(); err != nil {
		t.log.Error("no queue can be made", "cause", err)
		t.reject(in, nvme.CMNoResources)
		return
	}
	conn, err := in.Accept(q.ctx, rdma.ConnOptions{
		QP: q.qp, PrivateData: nvme.Bytes(&nvme.CMAccept{ReceiveEntries: uint16(q.entries)}),
		Tuning: rdma.Tuning{MaxReadsAndAtomics: maxEntries},
	})
	if err != nil {
		return
	}
	q.unconnected = time.AfterFunc(connectTimeout, func() { q.end(errNoConnect) })
	// An offloaded QP has nothing posted whose completion would show that it has failed.
	q.busy.Go(func() { q.end(conn.Wait(q.ctx)) })
	q.end(q.run())
	q.unconnected.Stop()
	t.disconnected(q)
	_ = conn.Close() // The connection owns no verbs object, so this can't fail.
}

func (q *queue) open() (err error) {
	t, receives := q.target, q.entries
	options := rdma.QPOptions{QueueSizes: rdma.QueueSizes{SendDepth: 2 * q.entries, ReceiveDepth: q.entries}}
	if q.offload != nil {
		options.SRQ = q.offload.srq
		receives = sharedReceives
	}
	q.cq, err = t.device.NewCQ(options.SendDepth + receives)
	if err != nil {
		return err
	}
	options.SendCQ = q.cq
	options.ReceiveCQ = q.cq
	q.qp, err = t.pd.NewQP(options)
	if err != nil {
		return err
	}
	q.invalidates = t.device.Capabilities().FastRegistration
	if q.offload != nil {
		q.receives = &q.offload.receives
		return nil
	}
	q.receives = &receivePool{qp: q.qp, region: t.memory, memory: make([]byte, q.entries*capsuleSize), size: capsuleSize}
	return q.receives.postAll()
}

// free gives the SRQ back the receives that the queue took.
func (q *queue) free() {
	q.end(nil)
	if q.qp != nil {
		_ = q.qp.Fail()
	}
	var done [16]rdma.Completion
	for count := len(done); q.offload != nil && q.qp != nil && count > 0; {
		// Poll finds nothing while another goroutine has the device, so this waits, but for no time.
		count, _ = q.cq.WaitBatch(q.ctx, done[:])
		for _, c := range done[:count] {
			if c.ID < firstRequestID {
				_ = q.receives.post(c.ID) // Posting fails only on a closed device.
			}
		}
	}
	q.busy.Wait()
	if q.qp != nil {
		_ = q.qp.Close()
	}
	if q.cq != nil {
		_ = q.cq.Close()
	}
}
