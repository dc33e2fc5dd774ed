package nvmf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/rdma"
)

// Port is the usual port of NVMe over RDMA.
const Port = nvme.Port

// The target's limits.
const (
	maxSubsystems  = 1024
	maxConnections = 4096
	// maxIOQueues is the limit for one controller.
	maxIOQueues = 128
	// maxEntries is the limit for one I/O queue.
	maxEntries    = 128
	adminEntries  = 32
	transferShift = 6
	maxTransfer   = 4096 << transferShift
	inCapsuleSize = 8192
	capsuleSize   = nvme.CommandSize + inCapsuleSize
)

// TargetOptions describes a target.
type TargetOptions struct {
	// Port is the connection manager's, usually [Port]; 0 picks a free one.
	Port uint16
	// Subsystems lists 1 to 1,024 subsystems.
	Subsystems []Subsystem
	// NoOffload serves every command in software, as happens anyway on a device without offload.
	NoOffload bool
	// DriveTimeout is how long an offloaded command may take: 30 s by default. After that the
	// subsystem's hosts are disconnected, and may connect again once the drive has caught up.
	DriveTimeout time.Duration
	// Logger, if not nil, is told of hosts that come, go or are refused, and of failures.
	Logger *slog.Logger
}

// Subsystem describes what a host sees as one drive.
type Subsystem struct {
	// NQN is by default made from the first namespace's UUID, so it survives a restart.
	NQN string
	// AllowHosts lists the NQNs of the hosts that may connect. If it is empty, any may.
	AllowHosts []string
	// Namespaces lists at least one image.
	Namespaces []Image
}

// Target serves subsystems at one address. It takes all of its device's asynchronous events. It is
// safe for concurrent use.
type Target struct {
	device  *rdma.Device
	options TargetOptions
	log     *slog.Logger
	pd      *rdma.PD
	// memory covers all of the process's memory, for this side's requests alone.
	memory   *rdma.Region
	listener *rdma.Listener
	// subsystems doesn't change once the target has started.
	subsystems []*subsystem
	discovery  *subsystem

	ctx         context.Context
	stop        context.CancelFunc
	running     sync.WaitGroup
	close       func() error
	connections atomic.Int64

	// mu guards the fields below, every controller, and each subsystem's down and offload.controller.
	// It is taken before any queue.mu.
	mu             sync.Mutex
	controllers    map[uint16]*controller
	lastController uint16
}

// NewTarget opens the images and starts to serve them, at the device's address.
func NewTarget(device *rdma.Device, options TargetOptions) (*Target, error) {
	t := &Target{
		device: device, options: options, log: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		controllers: map[uint16]*controller{}, discovery: &subsystem{nqn: nvme.DiscoveryNQN, drive: NewDrive()},
	}
	t.ctx, t.stop = context.WithCancel(context.Background())
	t.close = sync.OnceValue(t.shutDown)
	if err := t.open(); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	t.running.Go(t.acceptAll)
	t.running.Go(t.watchEvents)
	return t, nil
}

func (t *Target) open() (err error) {
	if count := len(t.options.Subsystems); count == 0 || count > maxSubsystems {
		return errs.Invalid("a target needs 1 to %d subsystems, not %d", maxSubsystems, count)
	}
	for _, config := range t.options.Subsystems {
		if err := config.validate(); err != nil {
			return err
		}
	}
	// The port comes before the images, so that a target that can't have it creates no file.
	t.listener, err = t.device.Listen(t.options.Port)
	if err != nil {
		return err
	}
	t.pd, err = t.device.NewPD()
	if err != nil {
		return err
	}
	t.memory, err = t.pd.RegisterAll(rdma.LocalWrite)
	if err != nil {
		return err
	}
	for _, config := range t.options.Subsystems {
		if err := t.openSubsystem(config); err != nil {
			return err
		}
	}
	return nil
}

// Addr returns the address that hosts connect to.
func (t *Target) Addr() netip.AddrPort { return t.listener.Addr() }

// AddNamespace adds a namespace to a running subsystem, and tells its hosts. It fails with ENOENT
// if the target has no such subsystem.
func (t *Target) AddNamespace(nqn string, image Image) (NamespaceInfo, error) {
	s := t.subsystem(nqn)
	if s == nil || t.ctx.Err() != nil {
		return NamespaceInfo{}, errs.New(syscall.ENOENT, "the target serves no subsystem %q", nqn)
	}
	info, err := s.drive.AddNamespace(image)
	if err != nil {
		return info, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.offload != nil {
		err = s.offload.mapNamespace(info)
	}
	for _, c := range t.controllers {
		if c.subsystem == s {
			c.namespaceChanged(info.ID)
		}
	}
	return info, err
}

func (t *Target) subsystem(nqn string) *subsystem {
	if i := slices.IndexFunc(t.subsystems, func(s *subsystem) bool { return s.nqn == nqn }); i >= 0 {
		return t.subsystems[i]
	}
	return nil
}

// Close disconnects the hosts, flushes the images and closes them. The device stays open.
func (t *Target) Close() error { return t.close() }

func (t *Target) shutDown() (err error) {
	t.stop()
	if t.listener != nil {
		err = t.listener.Close()
	}
	t.running.Wait()
	for _, s := range t.subsystems {
		if s.offload != nil {
			err = errors.Join(err, s.offload.close())
		}
		if closing := s.drive.Close(); closing != nil {
			err = errors.Join(err, fmt.Errorf("flush %s: %w", s.nqn, closing))
		}
	}
	if t.memory != nil {
		err = errors.Join(err, t.memory.Close())
	}
	if t.pd != nil {
		err = errors.Join(err, t.pd.Close())
	}
	return err
}
