package rdma

import (
	"context"
	"maps"
	"net/netip"
	"slices"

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
)

// Options describes a device. The zero value gives one with every capability, at 127.0.0.1.
type Options struct {
	// Addr is one of this host's addresses. Many devices and processes of one user can share it.
	Addr netip.Addr
	// UDPPort replaces RoCEv2's port, 4791, and must then be the same on every peer.
	UDPPort      uint16
	Link         Link
	Capabilities *Capabilities
	// SocketBuffer limits the socket's buffers, as net.core.rmem_max does.
	SocketBuffer int
	// Explain is told the cause of each error completion and dropped packet. It must not call the
	// device.
	Explain func(cause error)
}

// Device is an RDMA device with one port and one address. Its work runs on one core at a time, so
// open one for each core that should move data.
type Device struct {
	engine *engine.Device
	addr   netip.Addr

	// Under the engine's lock:
	events  []Event
	arrived engine.Signal
	// open holds what Close must end, by when it was made.
	open     map[uint64]ender
	lastOpen uint64
}

// ender is a connection or a listener.
type ender interface{ end(cause error) }

func init() {
	bridge.Wrap = func(e *engine.Device) any { return newDevice(e) }
	bridge.Engine = func(d any) *engine.Device { return d.(*Device).engine }
	bridge.Caps = func(c any) (caps.Caps, error) { return c.(*Capabilities).internal() }
}

// Open starts a device.
func Open(options Options) (*Device, error) {
	c, err := options.Capabilities.internal()
	if err != nil {
		return nil, err
	}
	e, err := engine.Open(engine.Config{
		Caps: &c, Addr: options.Addr, UDPPort: options.UDPPort, Link: string(options.Link),
		SocketBuffer: options.SocketBuffer, Explain: options.Explain,
	})
	if err != nil {
		return nil, err
	}
	return newDevice(e), nil
}

func newDevice(e *engine.Device) *Device {
	e.Lock()
	defer e.Unlock()
	d := &Device{engine: e, addr: e.Info().Addr, open: map[uint64]ender{}}
	e.OnEvent = d.queueEvent
	return d
}

// do runs f with the device locked, unless it is closed.
func (d *Device) do(f func() error) error {
	d.engine.Lock()
	defer d.engine.Unlock()
	if d.engine.Closed() {
		return engine.ErrClosed
	}
	return f()
}

// get runs f with the device locked, for results that outlive it.
func get[T any](d *Device, f func() T) T {
	d.engine.Lock()
	defer d.engine.Unlock()
	return f()
}

// release runs f, which frees something, with the device locked. That works after Close too.
func (d *Device) release(f func() error) error { return get(d, f) }

func (d *Device) track(object ender) uint64 {
	d.lastOpen++
	d.open[d.lastOpen] = object
	return d.lastOpen
}

// Addr returns the device's address, which is its GID.
func (d *Device) Addr() netip.Addr { return d.addr }

// MTU returns the largest path MTU that fits the network interface: 256 to 4096.
func (d *Device) MTU() int { return get(d, d.engine.NIC.MTU) }

// Capabilities returns what the device can do.
func (d *Device) Capabilities() Capabilities { return convert[Capabilities](*d.engine.Caps) }

// Counters returns the device's counts of packets, losses and errors, by name.
func (d *Device) Counters() map[string]uint64 { return d.engine.Counters.Snapshot() }

// Close disconnects the device's connections, ends every call that waits on it, and stops it. It
// touches no memory afterwards.
func (d *Device) Close() error {
	_ = d.do(func() error {
		for _, id := range slices.Sorted(maps.Keys(d.open)) {
			if object := d.open[id]; object != nil {
				object.end(engine.ErrClosed)
			}
		}
		return nil
	})
	return d.engine.Close()
}

// await blocks, with the lock held, until ready. It is for things that take more than a round trip.
func (d *Device) await(ctx context.Context, signal *engine.Signal, ready func() bool) error {
	for w := d.engine.SlowWaiter(ctx, signal); !ready(); {
		if err := w.Wait(); err != nil {
			return err
		}
	}
	return nil
}
