package nvmf

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/rdma"
)

// HostOptions describes a host. The zero value works where the target has one subsystem.
type HostOptions struct {
	// NQN is the subsystem's; by default, the only one that discovery lists.
	NQN string
	// HostNQN is by default the one in /etc/nvme/hostnqn, or else made from the machine's name.
	HostNQN string
	// Queues is how many calls can do I/O at once: 4 by default. QueueDepth is how many commands each
	// of them can have in flight: 64 by default. The target may grant fewer.
	Queues, QueueDepth int
	// Timeout is how long either side may be silent before the connection counts as lost: 30 s by
	// default, and at least 100 ms.
	Timeout time.Duration
	// Reconnect is how long to keep trying after a loss, while I/O waits: a minute by default. If
	// negative, the loss is an error for the I/O that meets it, and the next tries once.
	Reconnect time.Duration
}

// ControllerInfo describes a controller.
type ControllerInfo struct {
	// NQN is the subsystem's.
	NQN string
	// Model, Serial and Firmware are as Identify gives them, without padding.
	Model, Serial, Firmware string
	// MaxTransfer is the most bytes in one command, and InCapsule the most that travel with it.
	MaxTransfer, InCapsule int
	// Queues and QueueDepth are what the target granted of the [HostOptions].
	Queues, QueueDepth int
	// WriteZeroes and Deallocate say whether it has those operations.
	WriteZeroes, Deallocate bool
}

// Host is a connection to a subsystem. It is safe for concurrent use.
type Host struct {
	endpoint
	info       ControllerInfo
	namespaces []*Namespace
	ctx        context.Context
	close      context.CancelCauseFunc

	// turn is held to replace the session. It is a channel so that the wait can be given up.
	turn chan struct{}
	// mu guards session. It is never held during a wait.
	mu      sync.Mutex
	session *session
}

var errHostClosed = errs.New(syscall.ENOTCONN, "the NVMe host is closed")

// Connect connects to a subsystem at "host:port", or at "host" on the usual [Port]. The context
// bounds only the connecting.
func Connect(ctx context.Context, device *rdma.Device, address string, options HostOptions) (*Host, error) {
	e, err := newEndpoint(device, address, options)
	if err == nil && options.NQN == "" {
		e.options.NQN, err = e.onlySubsystem(ctx)
	}
	if err != nil {
		return nil, err
	}
	h := &Host{endpoint: e, turn: make(chan struct{}, 1)}
	h.session, err = h.connect(ctx, h.learn)
	if err != nil {
		return nil, e.withChoices(ctx, err)
	}
	h.ctx, h.close = context.WithCancelCause(context.Background())
	return h, nil
}

// connect makes a session, if accept agrees with what it finds.
func (h *Host) connect(ctx context.Context, accept func(context.Context, *session) error) (*session, error) {
	ctx, cancel := h.withTimeout(ctx)
	defer cancel()
	s, err := h.connectAdmin(ctx, h.options.NQN)
	if err != nil {
		return nil, err
	}
	err = s.connectQueues(ctx)
	if err == nil {
		err = accept(ctx, s)
	}
	if err != nil {
		s.free()
		return nil, err
	}
	s.start()
	return s, nil
}

// learn describes the controller and its namespaces.
func (h *Host) learn(ctx context.Context, s *session) error {
	id, q := &s.identity, s.queues[0]
	h.info = ControllerInfo{
		NQN: s.subsystem, Model: nvme.Text(id.Model[:]), Serial: nvme.Text(id.Serial[:]), Firmware: nvme.Text(id.Firmware[:]),
		MaxTransfer: s.maxTransfer(), InCapsule: max(q.inCapsule, 0), Queues: len(s.queues), QueueDepth: len(q.slots),
		WriteZeroes: id.IOCommands&nvme.HasWriteZeroes != 0, Deallocate: id.IOCommands&nvme.HasDatasetManagement != 0,
	}
	var list nvme.NamespaceList
	for after := uint32(0); ; {
		if _, err := s.admin.call(ctx, nvme.Identify(nvme.CNSActiveNamespaces, after), nvme.Bytes(&list)); err != nil {
			return fmt.Errorf("list the namespaces: %w", err)
		}
		for _, nsid := range list {
			if nsid <= after {
				return nil
			}
			switch info, err := s.identifyNamespace(ctx, nsid); {
			case err == nil:
				h.namespaces = append(h.namespaces, &Namespace{host: h, info: info, patching: make(chan struct{}, 1)})
			case !errors.Is(err, errUnusable):
				return err
			}
			after = nsid
		}
	}
}

var errUnusable = errors.New("it is inactive, or its metadata is not in its blocks with the tag last")

func (s *session) identifyNamespace(ctx context.Context, nsid uint32) (NamespaceInfo, error) {
	var id nvme.IdentifyNamespace
	_, err := s.admin.call(ctx, nvme.Identify(nvme.CNSNamespace, nsid), nvme.Bytes(&id))
	format, usable := id.Format()
	if err == nil && (!usable || format.ExtendedSize() > s.maxTransfer() || id.Blocks > (1<<63-1)/uint64(format.BlockSize)) {
		err = errUnusable
	}
	if err != nil {
		return NamespaceInfo{}, fmt.Errorf("identify namespace %d: %w", nsid, err)
	}
	info := NamespaceInfo{ID: nsid, Format: Format(format), Blocks: id.Blocks, ReadOnly: id.Attributes&nvme.NamespaceWriteProtected != 0}
	descriptors := make([]byte, nvme.IdentifySize)
	_, err = s.admin.call(ctx, nvme.Identify(nvme.CNSDescriptors, nsid), descriptors)
	if _, optional := errors.AsType[Status](err); optional {
		return info, nil
	}
	if uuid, found := nvme.FindUUIDDescriptor(descriptors); found {
		info.UUID = uuid.String()
	}
	return info, err
}

// Controller describes the controller, as it was at Connect.
func (h *Host) Controller() ControllerInfo { return h.info }

// Namespaces returns the namespaces that the subsystem had at Connect, by ID. It leaves out any that
// keeps its metadata apart from its blocks.
func (h *Host) Namespaces() []*Namespace { return slices.Clone(h.namespaces) }

// Namespace returns the namespace with an ID, or for 0 the first. It fails with ENOENT if there is
// none.
func (h *Host) Namespace(id uint32) (*Namespace, error) {
	var ids []uint32
	for _, n := range h.namespaces {
		ids = append(ids, n.info.ID)
		if n.info.ID == id || id == 0 {
			return n, nil
		}
	}
	return nil, errs.New(syscall.ENOENT, "%s has no namespace %d; it has %v", h.info.NQN, id, ids)
}

// Close shuts the controller down and disconnects. I/O under way fails. The device stays open.
func (h *Host) Close() error {
	h.close(errHostClosed)
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	s := h.current()
	s.end(errHostClosed)
	<-s.closed
	return nil
}
