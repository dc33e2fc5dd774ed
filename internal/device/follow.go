package device

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// network is what a device needs in order to follow its network interfaces. It needs every lock.
type network struct {
	selection        hostaddr.Selection
	keepsToInterface bool
	cardOrder        bool
	changes          netdev.Changes
	watcher          *fds.Watcher
	// links has each shard's, beneath any instrument.
	links []link.Addressed
}

// openNetwork reads the host, and the part of it that a device is to have.
func openNetwork(config Config) (*network, netdev.Host, error) {
	changes, err := netdev.Subscribe()
	if err != nil {
		return nil, nil, err
	}
	n := &network{changes: changes, cardOrder: config.Caps != nil && config.Caps.Behavior.CardGIDOrder}
	host, err := netdev.Read()
	if err == nil {
		n.selection, err = hostaddr.Select(host, config.Addrs)
	}
	n.selection.Default = n.selection.Default && !config.OneOfSeveral
	// One address alone may be on an interface that carries nothing, such as a dummy.
	n.keepsToInterface = config.OneOfSeveral || n.selection.NamesInterface() || len(n.selection.Interfaces(host)) > 1
	if err != nil {
		n.close()
		return nil, nil, err
	}
	return n, host, nil
}

func (n *network) close() {
	if n.watcher != nil {
		n.watcher.Close()
	} else {
		fds.Close(int(n.changes))
	}
}

// addresses returns where the links should be.
func (n *network) addresses(host netdev.Host) link.Addresses {
	bound := n.selection.Follow(host)
	a := link.Addresses{Host: host, Bound: bound[:min(len(bound), GIDTableSize-firstGIDCopies+1)], Carries: n.selection.Default}
	a.KeepsToInterface = n.keepsToInterface
	for _, i := range n.selection.Interfaces(host) {
		if a.Interface == "" || i.MTU < a.MTU {
			a.Interface = i.Name
			a.MTU = i.MTU
		}
	}
	return a
}

// newPort returns the port of a device that has just been opened.
func (n *network) newPort(host netdev.Host) *Port {
	addresses, interfaces := n.addresses(host), n.selection.Interfaces(host)
	port := &Port{LocalOnly: addresses.Carries, Up: anyUp(interfaces), cardOrder: n.cardOrder}
	var bound []netip.Addr
	for _, addr := range addresses.Bound {
		bound = append(bound, addr.WithZone(""))
	}
	port.update(host, interfaces, bound)
	return port
}

// Survey returns the port that a device would have if it were opened now. It claims no address.
func Survey(config Config) (*Port, error) {
	n, host, err := openNetwork(config)
	if err != nil {
		return nil, err
	}
	defer n.close()
	return n.newPort(host), nil
}

// bound returns the addresses at which every shard has sockets.
func (n *network) bound() []netip.Addr {
	bound := n.links[0].Bound()
	for _, other := range n.links[1:] {
		bound = slices.DeleteFunc(bound, func(addr netip.Addr) bool { return !slices.Contains(other.Bound(), addr) })
	}
	return bound
}

// watchNetwork has a goroutine call Refresh whenever the host changes.
func (d *Device) watchNetwork() {
	d.network.watcher = fds.Watch(int(d.network.changes), func() bool {
		d.Lock()
		defer d.Unlock()
		return d.Refresh()
	})
}

// Refresh makes the port follow its interfaces, and reports whether the host had changed. That soon
// happens by itself, but a program that has just made a change expects to see it. It needs every lock.
func (d *Device) Refresh() (changed bool) {
	first, n := d.First(), d.network
	if first.closed {
		return false
	}
	states, changed := n.changes.Take()
	if !changed || first.Port.Removed {
		return changed
	}
	for _, state := range states {
		// With several interfaces, one that is briefly down leaves the port up.
		if own := first.Port.interfaces; len(own) == 1 && own[0].Index == state.Index {
			d.setUp(state.Up)
		}
	}
	host, err := netdev.Read()
	if err != nil {
		first.Explain(fmt.Errorf("the device has missed a change of the network: %w", err))
		return true
	}
	d.follow(host)
	return true
}

func (d *Device) follow(host netdev.Host) {
	first, n := d.First(), d.network
	addresses := n.addresses(host)
	var err error
	for _, l := range n.links {
		err = errors.Join(err, l.SetAddresses(addresses))
	}
	if err != nil {
		first.Explain(fmt.Errorf("the device lacks an address of its interface: %w", err))
	}
	port, before := first.Port, first.Port.GIDs
	removed := port.update(host, n.selection.Interfaces(host), n.bound())
	d.setUp(anyUp(port.interfaces))
	if port.Removed {
		d.remove()
		return
	}
	if port.announced(port.GIDs) != port.announced(before) {
		first.Raise(transport.Event{Type: verbs.EventGIDChange})
	}
	for _, addr := range removed {
		first.CM.AddressRemoved(addr)
	}
}

func (d *Device) setUp(up bool) {
	first := d.First()
	if first.Port.Up == up {
		return
	}
	first.Port.Up = up
	switch {
	case first.PortDown: // An injected fault keeps the port down regardless.
	case up:
		first.Raise(transport.Event{Type: verbs.EventPortActive})
	default:
		first.Raise(transport.Event{Type: verbs.EventPortError})
	}
}

// ErrRemoved is why things fail on a device whose network interface has been deleted.
var ErrRemoved = errs.New(syscall.ENODEV, "the device's network interface is gone")

// remove ends all that the device does. Its objects stay until their owners destroy them.
func (d *Device) remove() {
	first := d.First()
	first.Raise(transport.Event{Type: verbs.EventDeviceFatal})
	first.CM.DeviceRemoved(first.now, ErrRemoved)
	for _, shard := range d.shards {
		for _, qp := range shard.NIC.QPs() {
			qp.Fail(ErrRemoved)
		}
	}
}
