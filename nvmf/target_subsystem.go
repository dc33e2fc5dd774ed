package nvmf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/softverbs/softverbs/internal/errs"
	"github.com/softverbs/softverbs/internal/nvme"
)

// uuidNQN starts the name of whatever has only a UUID.
const uuidNQN = "nqn.2014-08.org.nvmexpress:uuid:"

// subsystem is a Subsystem being served, or the discovery subsystem.
type subsystem struct {
	nqn, serial string
	hosts       []string
	drive       *Drive
	offload     *offload // nil if every command goes to software
	// offloadOnly says that its I/O queues can serve nothing but what the device does.
	offloadOnly bool
	// down, under Target.mu, says that its drive has failed or is being reset.
	down bool
}

// CheckNQN says why a name can't be a subsystem's or a host's.
func CheckNQN(name string) error {
	unprintable := func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }
	switch {
	case !strings.HasPrefix(name, "nqn."):
		return errs.Invalid("%q isn't an NQN: write one like nqn.2026-01.com.example:disk", name)
	case len(name) > nvme.MaxNQN:
		return errs.Invalid("an NQN has at most %d bytes, and %.40q… has %d", nvme.MaxNQN, name, len(name))
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unprintable):
		return errs.Invalid("the NQN %q has a space or an unprintable character", name)
	case name == nvme.DiscoveryNQN:
		return errs.Invalid("%s is reserved for discovery", name)
	}
	return nil
}

func (s Subsystem) validate() (err error) {
	if s.NQN != "" {
		err = CheckNQN(s.NQN)
	}
	for _, host := range s.Hosts {
		err = errors.Join(err, CheckNQN(host))
	}
	if len(s.Namespaces) == 0 {
		err = errors.Join(err, errs.Invalid("a subsystem needs a namespace"))
	}
	return err
}

func (t *Target) openSubsystem(config Subsystem) error {
	s := &subsystem{hosts: slices.Clone(config.Hosts), drive: NewDrive()}
	t.subsystems = append(t.subsystems, s)
	// Those that name their IDs go first, so that the others don't take them.
	for _, named := range []bool{true, false} {
		for _, image := range config.Namespaces {
			if named != (image.ID != 0) {
				continue
			}
			if _, err := s.drive.Add(image); err != nil {
				return err
			}
		}
	}
	first := s.drive.namespace(s.drive.ids()[0]).Info()
	nqn := cmp.Or(config.NQN, uuidNQN+first.UUID.String())
	if t.subsystem(nqn) != nil {
		return errs.New(syscall.EEXIST, "two subsystems are named %s", nqn)
	}
	s.nqn, s.serial = nqn, first.Serial
	if can := t.device.OffloadCapabilities(); can.Ops != 0 && !t.options.NoOffload {
		s.offload, s.offloadOnly = &offload{drive: s.drive, timeout: t.options.DriveTimeout}, !can.NonOffload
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
