package nvmf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/rdma"
)

// DiscoveryEntry says where a subsystem is.
type DiscoveryEntry struct {
	// NQN is the subsystem's, for [HostOptions].
	NQN string
	// Address is "host:port", for [Connect].
	Address string
}

const maxDiscoveryEntries = 1 << 16

// Discover lists the NVMe subsystems on RDMA that the target at an address offers this host. Of
// the options it uses HostNQN and Timeout.
func Discover(ctx context.Context, device *rdma.Device, address string, options HostOptions) ([]DiscoveryEntry, error) {
	e, err := newEndpoint(device, address, options)
	if err != nil {
		return nil, err
	}
	return e.discover(ctx)
}

func (e endpoint) discover(ctx context.Context) ([]DiscoveryEntry, error) {
	ctx, cancel := e.withTimeout(ctx)
	defer cancel()
	s, err := e.connectAdmin(ctx, nvme.DiscoveryNQN)
	if err != nil {
		return nil, err
	}
	defer s.free()
	for ctx.Err() == nil {
		entries, steady, err := s.readDiscoveryLog(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the discovery log: %w", err)
		}
		if steady {
			return entries, nil
		}
	}
	return nil, context.Cause(ctx)
}

// readDiscoveryLog returns the log's entries. steady is false if the log changed while it was read.
func (s *session) readDiscoveryLog(ctx context.Context) (entries []DiscoveryEntry, steady bool, err error) {
	read := func(index uint64, record []byte) error {
		asked := nvme.GetLog{Page: nvme.LogDiscovery, Offset: index * nvme.DiscoveryRecordSize, Length: nvme.DiscoveryRecordSize}
		_, err := s.admin.call(ctx, asked.Command(0), record)
		return err
	}
	var before, after nvme.DiscoveryHeader
	if err := read(0, nvme.Bytes(&before)); err != nil {
		return nil, false, err
	}
	if before.Entries > maxDiscoveryEntries {
		return nil, false, fmt.Errorf("it has %d entries, and the limit is %d", before.Entries, maxDiscoveryEntries)
	}
	var entry nvme.DiscoveryEntry
	for i := range before.Entries {
		if err := read(i+1, nvme.Bytes(&entry)); err != nil {
			return nil, false, err
		}
		if entry.Transport == nvme.TransportRDMA && entry.SubsystemType == nvme.SubsystemNVM {
			entries = append(entries, DiscoveryEntry{entry.Subsystem.String(), net.JoinHostPort(nvme.Text(entry.Address[:]), nvme.Text(entry.Service[:]))})
		}
	}
	err = read(0, nvme.Bytes(&after))
	return entries, before.Generation == after.Generation, err
}

// subsystems returns the NQNs that discovery lists, once each.
func (e endpoint) subsystems(ctx context.Context) (names []string, err error) {
	entries, err := e.discover(ctx)
	for _, entry := range entries {
		names = append(names, entry.NQN)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (e endpoint) onlySubsystem(ctx context.Context) (string, error) {
	switch names, err := e.subsystems(ctx); {
	case err != nil:
		return "", err
	case len(names) == 0:
		return "", errs.New(syscall.ENOENT, "%s offers host %s no subsystem; give a host NQN that it allows", e.address, e.options.HostNQN)
	case len(names) > 1:
		return "", errs.Invalid("%s has %d subsystems; give the NQN of one: %s", e.address, len(names), strings.Join(names, ", "))
	default:
		return names[0], nil
	}
}

// withChoices adds the target's NQNs to the error for an unknown one.
func (e endpoint) withChoices(ctx context.Context, err error) error {
	if refused, _ := errors.AsType[connectFailure](err); refused.reason == badParameters[nvme.BadSubsystemNQN] {
		if names, _ := e.subsystems(ctx); len(names) > 0 {
			return fmt.Errorf("%w; it offers %s", err, strings.Join(names, ", "))
		}
	}
	return err
}
