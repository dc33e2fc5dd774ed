package nvmf

import (
	"errors"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
)

const (
	maxAsyncEvents = 4
	maxErrors      = 64
	// readyTimeout, in half seconds, bounds a reset, which here is immediate.
	readyTimeout  = 30
	keepAliveUnit = 100 * time.Millisecond
)

// controller is one host's association with a subsystem. It is guarded by Target.mu.
type controller struct {
	id        uint16
	subsystem *subsystem
	host      string
	hostID    nvme.UUID
	admin     *queue

	configuration, status uint32
	enabledAt             time.Time
	queues                map[uint16]*queue
	queueCount            int
	keepAlive             time.Duration
	keepAliveTimer        *time.Timer

	eventRequests []*request
	eventMask     uint32
	// changed lists the namespaces for the log. One event tells of them, until the host reads it.
	changed  []uint32
	reported bool

	// errors holds the newest entry first.
	errors     []nvme.ErrorEntry
	errorCount uint64
}

var (
	errKeepAlive = errors.New("the host's keep-alive timer ran out")
	errReset     = errors.New("the controller was reset")
)

func (c *controller) ready() bool { return c.status&nvme.CSTSReady != 0 }

func (c *controller) setKeepAlive(timeout time.Duration) {
	if c.keepAliveTimer != nil {
		c.keepAliveTimer.Stop()
	}
	c.keepAlive = (timeout + keepAliveUnit - 1).Truncate(keepAliveUnit)
	if timeout > 0 {
		c.keepAliveTimer = time.AfterFunc(c.keepAlive, func() { c.admin.end(errKeepAlive) })
	}
}

func (c *controller) dropQueues(cause error) {
	for _, q := range c.queues {
		q.end(cause)
	}
	clear(c.queues)
}

// execute runs an admin command.
func (c *controller) execute(r *request) {
	t := c.admin.target
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.ToHost() {
		clear(r.data)
	}
	if r.Opcode == nvme.OpAsyncEvent && c.ready() && len(c.eventRequests) < maxAsyncEvents {
		c.eventRequests = append(c.eventRequests, r)
		c.reportEvent()
		return
	}
	result, status := c.run(r)
	if status != nvme.Success {
		c.noteError(0, r, status)
	}
	c.admin.answer(r, status, result)
}

func (c *controller) run(r *request) (result uint64, status nvme.Status) {
	switch {
	case r.Opcode == nvme.OpFabrics:
		return c.property(r)
	case !c.ready():
		return 0, nvme.CommandSequence
	}
	switch r.Opcode {
	case nvme.OpIdentify:
		return 0, c.identify(r)
	case nvme.OpGetLogPage:
		return 0, c.logPage(r)
	case nvme.OpGetFeatures:
		return c.getFeature(r)
	case nvme.OpSetFeatures:
		return c.setFeature(r)
	case nvme.OpKeepAlive:
		c.setKeepAlive(c.keepAlive)
		return 0, nvme.Success
	case nvme.OpAsyncEvent:
		return 0, nvme.AsyncEventLimit
	case nvme.OpAbort:
		return c.abort(r.Abort()), nvme.Success
	}
	return 0, nvme.InvalidOpcode
}

func (c *controller) property(r *request) (uint64, nvme.Status) {
	property, wide, value := r.Property()
	switch kind := r.FabricsType(); {
	case kind != nvme.FabricsPropertyGet && kind != nvme.FabricsPropertySet:
		return 0, nvme.InvalidOpcode
	case wide != property.Wide():
	case kind == nvme.FabricsPropertySet:
		if property == nvme.PropertyCC {
			c.configure(uint32(value))
			return 0, nvme.Success
		}
	case property == nvme.PropertyCAP:
		return uint64(nvme.MakeCAP(maxEntries, readyTimeout)), nvme.Success
	case property == nvme.PropertyVS:
		return nvme.Version13, nvme.Success
	case property == nvme.PropertyCC:
		return uint64(c.configuration), nvme.Success
	case property == nvme.PropertyCSTS:
		return uint64(c.status), nvme.Success
	}
	return 0, nvme.InvalidField
}

func (c *controller) configure(value uint32) {
	previous := c.configuration
	c.configuration = value
	switch {
	case value&^previous&nvme.CCEnable != 0:
		c.status = nvme.CSTSReady
		c.enabledAt = time.Now()
		sizesFit := value&nvme.CCEntrySizes == nvme.CCStandardSizes || c.subsystem.isDiscovery()
		if !sizesFit || value&(nvme.CCCommandSet|nvme.CCPageSize|nvme.CCArbitration) != 0 {
			c.status = nvme.CSTSFatal
		}
	case previous&^value&nvme.CCEnable != 0:
		c.reset()
	}
	if value&nvme.CCShutdown != 0 && c.status&nvme.CSTSShutdown == 0 {
		c.shutDown()
	}
}

func (c *controller) reset() {
	c.dropQueues(errReset)
	for _, r := range c.eventRequests {
		c.admin.release(r) // A reset aborts these requests without a completion.
	}
	c.status = 0
	c.queueCount = maxIOQueues
	c.eventRequests = nil
	c.eventMask = 0
	c.changed = nil
	c.reported = false
}

// shutDown takes the write cache to storage, and then says so in the status.
func (c *controller) shutDown() {
	const occurring = 1 << 2
	t := c.admin.target
	c.status |= occurring
	c.admin.busy.Go(func() {
		err := c.subsystem.drive.inner.Flush()
		t.mu.Lock()
		defer t.mu.Unlock()
		switch {
		case c.status&nvme.CSTSShutdown != occurring:
		case err != nil:
			t.log.Error("flush at shutdown", "subsystem", c.subsystem.nqn, "cause", err)
			c.status |= nvme.CSTSFatal
		default:
			c.status ^= occurring | nvme.CSTSShutdownComplete
		}
	})
}

// abort can end an Asynchronous Event Request. Any other command is already with the drive.
func (c *controller) abort(queueID, commandID uint16) (result uint64) {
	i := slices.IndexFunc(c.eventRequests, func(r *request) bool { return r.ID == commandID })
	if queueID != 0 || i < 0 {
		return nvme.NotAborted
	}
	c.admin.answer(c.eventRequests[i], nvme.AbortRequested, 0)
	c.eventRequests = slices.Delete(c.eventRequests, i, i+1)
	return 0
}

func (c *controller) namespaceChanged(id uint32) {
	c.changed = append(c.changed, id)
	c.reportEvent()
	c.admin.flush()
}

func (c *controller) reportEvent() {
	if len(c.changed) > 0 && !c.reported && c.eventMask&nvme.NotifyNamespaces != 0 && len(c.eventRequests) > 0 {
		c.admin.answer(c.eventRequests[0], nvme.Success, nvme.EventNamespacesChanged)
		c.eventRequests = c.eventRequests[1:]
		c.reported = true
	}
}

func (c *controller) noteError(queueID uint16, r *request, status nvme.Status) {
	c.errorCount++
	entry := nvme.ErrorEntry{Count: c.errorCount, SQID: queueID, ID: r.ID, StatusPhase: uint16(status) << 1, Location: 0xFFFF, NSID: r.NSID}
	if queueID != 0 {
		entry.LBA = r.IO().LBA
	}
	c.errors = slices.Insert(c.errors[:min(len(c.errors), maxErrors-1)], 0, entry)
}
