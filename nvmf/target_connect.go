package nvmf

import (
	"context"
	"strings"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
)

const (
	maxControllerID = 0xFFEF
	// discoveryKeepAlive ends a discovery controller whose host asked for no keep-alive.
	discoveryKeepAlive = 2 * time.Minute
)

// connect ties the queue to a controller, which for an admin queue is a new one.
func (q *queue) connect(r *request) (result uint64, status nvme.Status) {
	t := q.target
	asked := r.Connect()
	data, _ := nvme.Decode[nvme.ConnectData](r.data)
	name := data.Subsystem.String()
	host := data.Host.String()
	s := t.subsystem(name)
	if name == nvme.DiscoveryNQN {
		s = t.discovery
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	status = nvme.ConnectInvalidParameter
	switch {
	case q.controller != nil:
		status = nvme.CommandSequence
	case len(r.data) != nvme.ConnectDataSize:
		status = nvme.InvalidSGLLength
	case asked.RecordFormat != 0:
		status = nvme.ConnectBadFormat
	case asked.QueueID != q.id:
		result = nvme.BadQueueID
	case asked.Entries < 2 || asked.Entries > q.entries:
		result = nvme.BadQueueSize
	case s == nil:
		result = nvme.BadSubsystemNQN
	// SPDK's tools may send no host NQN. No allow-list can name such a host.
	case host != "" && !strings.HasPrefix(host, "nqn."), len(host) > nvme.MaxNQN:
		result = nvme.BadHostNQN
	case !s.allows(host):
		status = nvme.ConnectInvalidHost
	case s.down:
		status = nvme.ConnectControllerBusy
	case q.id == 0:
		result, status = q.connectAdmin(s, asked, &data)
	default:
		result, status = q.connectIO(s, asked, &data)
	}
	if status != nvme.Success {
		t.log.Warn("CONNECT refused", "from", q.peer, "host", host, "subsystem", name, "cause", connectError(status, result))
		return result, status
	}
	q.unconnected.Stop()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entries = asked.Entries
	q.head %= q.entries
	return uint64(q.controller.id), nvme.Success
}

func (q *queue) connectAdmin(s *subsystem, asked nvme.Connect, data *nvme.ConnectData) (uint64, nvme.Status) {
	t := q.target
	if data.ControllerID != nvme.AnyController {
		return nvme.BadControllerID, nvme.ConnectInvalidParameter
	}
	// There are more IDs than connections, so one is free.
	t.lastController = t.lastController%maxControllerID + 1
	for t.controllers[t.lastController] != nil {
		t.lastController = t.lastController%maxControllerID + 1
	}
	c := &controller{
		id: t.lastController, subsystem: s, admin: q, host: data.Host.String(), hostID: data.HostID,
		queues: map[uint16]*queue{}, queueCount: maxIOQueues,
	}
	timeout := time.Duration(asked.KeepAliveMillis) * time.Millisecond
	if timeout == 0 && s.isDiscovery() {
		timeout = discoveryKeepAlive
	}
	c.setKeepAlive(timeout)
	t.controllers[c.id] = c
	q.controller = c
	if !s.isDiscovery() {
		t.log.Info("host connected", "from", q.peer, "host", c.host, "subsystem", s.nqn, "controller", c.id)
	}
	return 0, nvme.Success
}

func (q *queue) connectIO(s *subsystem, asked nvme.Connect, data *nvme.ConnectData) (uint64, nvme.Status) {
	c := q.target.controllers[data.ControllerID]
	switch {
	case c == nil || c.subsystem != s:
		return nvme.BadControllerID, nvme.ConnectInvalidParameter
	case c.host != data.Host.String():
		return nvme.BadHostNQN, nvme.ConnectInvalidParameter
	case c.hostID != data.HostID:
		return nvme.BadHostID, nvme.ConnectInvalidParameter
	case s.isDiscovery() || int(q.id) > c.queueCount:
		return nvme.BadQueueID, nvme.ConnectInvalidParameter
	case !c.ready() || c.queues[q.id] != nil:
		return 0, nvme.CommandSequence
	}
	if q.offload != nil && q.offload == s.offload {
		if err := q.qp.Offload(q.id, asked.Entries); err != nil {
			q.end(err)
			return 0, nvme.InternalError
		}
		q.mu.Lock()
		q.offloaded = true
		q.mu.Unlock()
	}
	c.queues[q.id] = q
	q.controller = c
	return 0, nvme.Success
}

// disconnected forgets a queue. A controller ends with its admin queue.
func (t *Target) disconnected(q *queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch c := q.controller; {
	case c == nil:
	case q.id == 0:
		c.setKeepAlive(0)
		c.dropQueues(context.Cause(q.ctx))
		delete(t.controllers, c.id)
		if !c.subsystem.isDiscovery() && t.ctx.Err() == nil {
			t.log.Info("host disconnected", "host", c.host, "controller", c.id, "cause", context.Cause(q.ctx))
		}
	case c.queues[q.id] == q:
		delete(c.queues, q.id)
	}
}
