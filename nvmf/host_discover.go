package nvmf

import (
	"context"
	"fmt"
	"net"

	"github.com/softverbs/softverbs/internal/nvme"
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

// readDiscoveryLog isn't steady if the log changed meanwhile.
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
