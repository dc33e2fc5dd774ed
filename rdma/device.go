package rdma

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/verbs"
)

// Link says how a device's packets travel.
type Link string

// The links.
const (
	LinkAuto Link = "auto" // shared memory to this user's processes on this host, and UDP to others
	LinkUDP  Link = "udp"
	LinkSHM  Link = "shm" // shared memory alone
	LinkTCP  Link = "tcp" // TCP streams, which pass through a NAT, to softverbs peers that use them too
)

// Options describes a device. The zero value gives one with every capability, through which
// programs on this host reach each other at any of its addresses, and which no other host can reach.
type Options struct {
	// Addr is one of this host's addresses. Many devices and processes of one user can share it.
	Addr netip.Addr
	// Addrs names more: each is an IP address, the name of a network interface, or "all" for every
	// interface that is up. The device follows an interface's addresses as they change. For a device
	// on each interface, as C programs get, open one with each name.
	Addrs []string
	// Allow, if not empty, holds the only networks that may talk to the device.
	Allow []netip.Prefix
	// PeerTimeout is the least time for which a silent peer is waited for, whatever a QP's own timeout: for
	// debugging one on another host. A peer on this host never times out for being slow or stopped.
	PeerTimeout time.Duration
	// Group is the name or number of a group of users. They and root may share the device's addresses,
	// if they name it too.
	Group string
	// UDPPort replaces RoCEv2's port, 4791, and must then be the same on every peer.
	UDPPort      uint16
	Link         Link
	Capabilities *Capabilities
	// SocketBuffer limits the socket's buffers, as net.core.rmem_max does.
	SocketBuffer int
	// Explain is told the cause of each error completion and dropped packet. It must not call the
	// device.
	Explain func(cause error)
	// Check makes the device as harsh as the rules allow, as `softverbs check` does, and is told of
	// each of the program's mistakes: soon after it, on another goroutine, or at the latest by Close.
	// It must not call Close. A wait that was told as an error is told again, as a warning, if it ends.
	Check func(Finding)
}

// Device is an RDMA device with one port. Its work runs on one core at a time, so
// open one for each core that should move data.
type Device struct {
	shard *device.Shard
	// addr is the port's first address, for reading without the lock.
	addr        atomic.Pointer[netip.Addr]
	stopChecker func()

	// The rest is guarded by the shard's lock.
	events  []Event
	arrived device.Signal
	// open holds what Close must end, by when it was made.
	open     map[uint64]ender
	lastOpen uint64
}

// ender is a connection or a listener.
type ender interface{ end(cause error) }

func init() {
	bridge.Wrap = func(shard *device.Shard) any { return newDevice(shard) }
	bridge.Shard = func(d any) *device.Shard { return d.(*Device).shard }
	bridge.Caps = func(c any) (verbs.Caps, error) { return c.(*Capabilities).internal() }
}

// Open starts a device. It joins the fabric that SOFTVERBS_FABRIC names, and writes the trace that
// SOFTVERBS_TRACE does.
func Open(options Options) (*Device, error) {
	c, err := options.Capabilities.internal()
	if err != nil {
		return nil, err
	}
	var addrs []string
	if options.Addr.IsValid() {
		addrs = []string{options.Addr.String()}
	}
	config := device.Config{
		Caps: &c, Addrs: append(addrs, options.Addrs...), Group: options.Group, UDPPort: options.UDPPort, Link: string(options.Link),
		SocketBuffer: options.SocketBuffer, Explain: options.Explain, Allow: slices.Clone(options.Allow), PeerTimeout: options.PeerTimeout,
	}
	config.Instruments = instrumentsFromEnvironment()
	stopChecker, err := startChecker(options, &config)
	var shard *device.Shard
	if err == nil {
		shard, err = device.OpenShard(config)
	}
	if err != nil {
		stopChecker()
		return nil, err
	}
	d := newDevice(shard)
	d.stopChecker = stopChecker
	return d, nil
}

func newDevice(shard *device.Shard) *Device {
	shard.Lock()
	defer shard.Unlock()
	d := &Device{shard: shard, open: map[uint64]ender{}, stopChecker: func() {}}
	d.addr.Store(new(shard.Port.Addr()))
	shard.OnEvent = d.queueEvent
	return d
}

// do runs f with the device locked, unless it is closed.
func (d *Device) do(f func() error) error {
	d.shard.Lock()
	defer d.shard.Unlock()
	if d.shard.Closed() {
		return device.ErrClosed
	}
	return f()
}

// get runs f with the device locked, for results that outlive it.
func get[T any](d *Device, f func() T) T {
	d.shard.Lock()
	defer d.shard.Unlock()
	return f()
}

// release runs f, which frees something, with the device locked. That works after Close too.
func (d *Device) release(f func() error) error { return get(d, f) }

func (d *Device) track(object ender) uint64 {
	d.lastOpen++
	d.open[d.lastOpen] = object
	return d.lastOpen
}

// Addr returns the device's first address, which is its GID 0 and what its QPs send from unless the
// connection manager picks another.
func (d *Device) Addr() netip.Addr { return *d.addr.Load() }

// Addrs returns all of the device's addresses. [EventGIDChange] says when they have changed.
func (d *Device) Addrs() []netip.Addr {
	return get(d, func() []netip.Addr {
		d.shard.Refresh()
		return d.shard.Port.Addrs()
	})
}

// MTU returns the largest path MTU that fits the network interface: 256 to 4096.
func (d *Device) MTU() int { return get(d, d.shard.NIC.MTU) }

// Capabilities returns what the device can do.
func (d *Device) Capabilities() Capabilities { return publicCapabilities(*d.shard.Caps) }

// Counters returns the device's counts of packets, losses and errors, by name.
func (d *Device) Counters() map[string]uint64 { return d.shard.Counters.Snapshot() }

// Close disconnects the device's connections, ends every call that waits on it, and stops it. It
// touches no memory afterwards.
func (d *Device) Close() error {
	_ = d.do(func() error {
		for _, id := range slices.Sorted(maps.Keys(d.open)) {
			if object := d.open[id]; object != nil {
				object.end(device.ErrClosed)
			}
		}
		return nil
	})
	defer d.stopChecker()
	return d.shard.Close()
}

// await blocks, with the lock held, until ready. It is for things that take more than a round trip.
func (d *Device) await(ctx context.Context, signal *device.Signal, ready func() bool) error {
	for w := d.shard.SlowWaiter(ctx, signal); !ready(); {
		if err := w.Wait(); err != nil {
			return err
		}
	}
	return nil
}
