package nvmf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// uuidNQN starts the name of whatever has only a UUID.
const uuidNQN = "nqn.2014-08.org.nvmexpress:uuid:"

// subsystem is a Subsystem being served, or the discovery subsystem.
type subsystem struct {
	nqn, serial string
	hosts       []string
	drive       *Drive
	// offload is nil if every command goes to software.
	offload *offload
	// offloadOnly says that its I/O queues can serve nothing but what the device does.
	offloadOnly bool
	// down says that the drive has failed or is being reset. It is guarded by Target.mu.
	down bool
}

func (s Subsystem) validate() (err error) {
	if s.NQN != "" {
		err = nvme.CheckNQN(s.NQN)
	}
	for _, host := range s.AllowHosts {
		err = errors.Join(err, nvme.CheckNQN(host))
	}
	if len(s.Namespaces) == 0 {
		err = errors.Join(err, errs.Invalid("a subsystem needs a namespace"))
	}
	return err
}

func (t *Target) openSubsystem(config Subsystem) error {
	s := &subsystem{hosts: slices.Clone(config.AllowHosts), drive: NewDrive()}
	s.drive.onLoss = func(err error) { t.log.Error("a namespace has failed", "cause", err) }
	t.subsystems = append(t.subsystems, s)
	// Those that name their IDs go first, so that the others don't take them.
	for _, named := range []bool{true, false} {
		for _, image := range config.Namespaces {
			if named != (image.ID != 0) {
				continue
			}
			if _, err := s.drive.AddNamespace(image); err != nil {
				return err
			}
		}
	}
	first := s.drive.inner.Namespace(s.drive.inner.IDs()[0]).Info()
	nqn := cmp.Or(config.NQN, uuidNQN+first.UUID.String())
	if t.subsystem(nqn) != nil {
		return errs.New(syscall.EEXIST, "two subsystems are named %s", nqn)
	}
	s.nqn = nqn
	s.serial = first.Serial
	if can := t.device.OffloadCapabilities(); can.Ops != 0 && !t.options.NoOffload {
		s.offload = &offload{drive: s.drive, timeout: t.options.DriveTimeout}
		s.offloadOnly = !can.NonOffload
		if err := s.offload.open(t); err != nil {
			return fmt.Errorf("set up offload for %s: %w", nqn, err)
		}
	}
	return nil
}

func (s *subsystem) allows(host string) bool {
	return len(s.hosts) == 0 || slices.Contains(s.hosts, host)
}

func (s *subsystem) isDiscovery() bool { return s.nqn == nvme.DiscoveryNQN }
