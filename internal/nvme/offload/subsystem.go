package offload

import (
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Shard is what the offload needs of the shard that runs it: its lock, its clock and its timers.
type Shard interface {
	Lock()
	Unlock()
	Closed() bool
	Now() time.Duration
	// Defer runs f once the transport's call has returned, and before it next transmits.
	Defer(f func())
	// Alarm returns a function that sets when ring next runs; 0 means never.
	Alarm(ring func()) (set func(at time.Duration))
}

// Config describes an NVMe-oF SRQ. Sizes are in bytes.
type Config struct {
	// ReceiveDepth and SGEs are as for any SRQ.
	ReceiveDepth, SGEs int
	Ops                Ops
	MaxNamespaces      int
	// CapsuleSize includes the command, and DataOffset counts from its end.
	CapsuleSize, DataOffset   int
	MaxTransfer, QueueEntries int
	Staging                   transport.SGE
}

// slotSize is how much of the staging buffer a command takes. Equal slots can't fragment.
func (c *Config) slotSize() int { return max(c.MaxTransfer, c.CapsuleSize-nvme.CommandSize) }

// Subsystem is the offload state of one SRQ.
type Subsystem struct {
	shard  Shard
	nic    *transport.NIC
	srq    *transport.SRQ
	domain *mr.PD
	config Config
	caps   Caps

	staging []byte
	unpin   func()
	// freeSlots holds offsets in staging. The last one freed is used first, since it is still in the cache.
	freeSlots []int

	controllers []*Controller
	namespaces  map[uint32]namespace

	// commands is indexed by the ID of each command's work requests.
	commands []*command
	spare    fifo
	// ready commands can take their next step; starved ones wait for a slot.
	ready, starved fifo

	scheduled bool
	// runOnce is the run method, bound once so that deferring it doesn't allocate.
	runOnce  func()
	setAlarm func(at time.Duration)
}

type namespace struct {
	controller        *Controller
	backID            uint32
	extendedBlockSize int
}

// CreateSRQ makes an SRQ whose QPs can be offloaded.
func CreateSRQ(shard Shard, nic *transport.NIC, domain *mr.PD, config Config) (*transport.SRQ, error) {
	if !nic.Caps.NVMeOffload {
		return nil, nic.Caps.Missing(syscall.EOPNOTSUPP, "NVMe-oF target offload")
	}
	s := &Subsystem{shard: shard, nic: nic, domain: domain, config: config, caps: Query(nic.Caps), namespaces: map[uint32]namespace{}}
	err := s.caps.check(&config)
	if err != nil {
		return nil, err
	}
	s.staging, s.unpin, err = s.pin("staging buffer", config.Staging)
	if err != nil {
		return nil, err
	}
	s.srq, err = nic.CreateSRQ(domain, config.ReceiveDepth, config.SGEs)
	if err != nil {
		s.unpin()
		return nil, err
	}
	for slot := len(s.staging)/config.slotSize() - 1; slot >= 0; slot-- {
		s.freeSlots = append(s.freeSlots, slot*config.slotSize())
	}
	s.srq.Offload = s
	s.runOnce = s.run
	s.setAlarm = shard.Alarm(s.schedule)
	return s.srq, nil
}

func (s *Subsystem) pin(what string, buffer transport.SGE) (memory []byte, unpin func(), err error) {
	memory, unpin, err = s.domain.Reserve(buffer.Key, buffer.Address, uint64(buffer.Length))
	if err != nil {
		err = errs.Invalid("the %s: %v", what, err)
	}
	return memory, unpin, err
}

// Of returns an SRQ's offload state.
func Of(srq *transport.SRQ) (*Subsystem, error) {
	if srq != nil {
		if s, ok := srq.Offload.(*Subsystem); ok {
			return s, nil
		}
	}
	return nil, errs.Invalid("this needs an open SRQ that was made for NVMe-oF offload")
}

// Close is called as the SRQ is destroyed.
func (s *Subsystem) Close() error {
	if len(s.controllers) > 0 {
		return errs.New(syscall.EBUSY, "the SRQ still has NVMe controllers (%d attached)", len(s.controllers))
	}
	s.setAlarm(0)
	s.unpin()
	return nil
}

// Map serves the hosts' namespace frontID from a controller's namespace backID, whose blocks
// have extendedBlockSize bytes with their metadata.
func (c *Controller) Map(frontID, backID uint32, extendedBlockSize int) error {
	s := c.subsystem
	valid := func(id uint32) bool { return id != 0 && id != nvme.AllNamespaces }
	switch most := min(s.caps.MaxExtendedBlockSize, s.config.MaxTransfer); {
	case c.removed:
		return errRemoved
	case !valid(frontID) || !valid(backID):
		return errs.Invalid("a namespace ID can't be 0 or 0xffffffff")
	case extendedBlockSize < s.caps.MinExtendedBlockSize || extendedBlockSize > most:
		return errs.New(syscall.ENOTSUP, "blocks of %d bytes can't be offloaded: with their metadata they must have %d to %d", extendedBlockSize, s.caps.MinExtendedBlockSize, most)
	case s.namespaces[frontID].controller != nil:
		return errs.New(syscall.EEXIST, "namespace %d is mapped already", frontID)
	case len(s.namespaces) == s.config.MaxNamespaces:
		return errs.New(syscall.ENOMEM, "the SRQ was made for %d namespaces", s.config.MaxNamespaces)
	}
	s.namespaces[frontID] = namespace{c, backID, extendedBlockSize}
	c.mapped++
	return nil
}

// Unmap undoes Map. Commands that the drive has already still complete.
func (c *Controller) Unmap(frontID uint32) error {
	if c.subsystem.namespaces[frontID].controller != c {
		return errs.New(syscall.ENOENT, "namespace %d is not mapped to this controller", frontID)
	}
	delete(c.subsystem.namespaces, frontID)
	c.mapped--
	return nil
}

func (s *Subsystem) schedule() {
	if !s.scheduled {
		s.scheduled = true
		s.shard.Defer(s.runOnce)
	}
}

// run takes every command as far as it can go. All that arrived in one step of the device share a
// ring of each doorbell, and what the drive completes at once is answered in that step.
func (s *Subsystem) run() {
	for _, c := range s.controllers {
		c.budget = readBudget
	}
	for more := true; more; {
		for s.starved.first != nil && (len(s.freeSlots) > 0 || s.starved.first.queue.stopped) {
			s.fetch(s.starved.pop())
		}
		for s.ready.first != nil {
			s.advance(s.ready.pop())
		}
		more = false
		for _, c := range s.controllers {
			more = c.drive() || more
		}
		more = more || s.starved.first != nil && len(s.freeSlots) > 0
	}
	s.scheduled = false
	var next time.Duration
	for _, c := range s.controllers {
		if at := c.nextPoll(); at != 0 && (next == 0 || at < next) {
			next = at
		}
	}
	s.setAlarm(next)
}
