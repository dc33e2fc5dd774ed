package device

import (
	"net/netip"
	"slices"

	"github.com/softverbs/softverbs/internal/sys/netdev"
)

const (
	// GIDTableSize is the length of a port's GID table. Addresses that find no room are left out.
	GIDTableSize = 32
	// firstGIDCopies is how many entries hold the first address. Programs assume that it is at index
	// 0, or at Soft-RoCE's 1, or at a ConnectX's 3.
	firstGIDCopies = 4
)

// Port is a device's one port. Its shards share it, and it changes only under all of their locks.
type Port struct {
	// GIDs is the GID table, in which an empty entry is invalid. An address keeps its index.
	GIDs [GIDTableSize]netip.Addr
	// Up says that a network interface of the device is up, and Removed that none exists any more.
	Up, Removed bool
	// LocalOnly says that the device takes nothing from other hosts, though its GID table has
	// every address of this one.
	LocalOnly bool

	// host is nil on a simulated network.
	host netdev.Host
	// bound holds the GIDs that have sockets, without zones.
	bound      []netip.Addr
	interfaces []*netdev.Interface
}

// fixedPort returns a port whose one address never changes.
func fixedPort(addr netip.Addr) *Port {
	p := &Port{Up: true, bound: []netip.Addr{addr}}
	p.setGIDs(p.bound)
	return p
}

// Index returns the first index of an address in the GID table, or -1.
func (p *Port) Index(addr netip.Addr) int {
	if !addr.IsValid() {
		return -1
	}
	return slices.Index(p.GIDs[:], addr.Unmap().WithZone(""))
}

// Addrs returns each address in the GID table once.
func (p *Port) Addrs() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(p.GIDs[firstGIDCopies-1:]), func(addr netip.Addr) bool { return !addr.IsValid() })
}

// Addr returns the first address in the GID table, which is invalid if the table is empty.
func (p *Port) Addr() netip.Addr { return p.first(func(netip.Addr) bool { return true }) }

func (p *Port) first(matches func(netip.Addr) bool) netip.Addr {
	for _, addr := range p.GIDs {
		if addr.IsValid() && matches(addr) {
			return addr
		}
	}
	return netip.Addr{}
}

// Interfaces returns the network interfaces that the device is on.
func (p *Port) Interfaces() []*netdev.Interface { return p.interfaces }

// Interface returns the network interface that has one of the port's addresses, or nil.
func (p *Port) Interface(addr netip.Addr) *netdev.Interface {
	for _, own := range p.interfaces {
		if own.Has(addr) {
			return own
		}
	}
	return p.host.Owner(addr)
}

// Covers reports whether an address is in the GID table or on one of the port's interfaces.
func (p *Port) Covers(addr netip.Addr) bool {
	return p.Index(addr) >= 0 || slices.Contains(p.interfaces, p.host.Owner(addr))
}

// setGIDs makes the table hold these addresses, and returns those that have left it.
func (p *Port) setGIDs(addrs []netip.Addr) (removed []netip.Addr) {
	for _, old := range p.Addrs() {
		if !slices.Contains(addrs, old) {
			removed = append(removed, old)
		}
	}
	for i, old := range p.GIDs {
		if slices.Contains(removed, old) {
			p.GIDs[i] = netip.Addr{}
		}
	}
	for _, addr := range addrs {
		switch free := slices.Index(p.GIDs[:], netip.Addr{}); {
		case free < 0 || p.Index(addr) >= 0:
		case free == 0:
			copy(p.GIDs[:], slices.Repeat([]netip.Addr{addr}, firstGIDCopies))
		default:
			p.GIDs[free] = addr
		}
	}
	return removed
}

// update takes in the host's state and the addresses that the links have sockets at. It returns the
// addresses that have left the GID table.
func (p *Port) update(host netdev.Host, interfaces []*netdev.Interface, bound []netip.Addr) (removed []netip.Addr) {
	p.host = host
	p.interfaces = interfaces
	p.bound = bound
	p.Removed = len(interfaces) == 0
	addrs := slices.Clone(bound)
	if p.LocalOnly {
		// Link-local addresses come last, since a host with containers has one for each.
		for _, linkLocal := range []bool{false, true} {
			for _, i := range host {
				for _, assigned := range i.Addrs {
					if assigned.Addr().IsLinkLocalUnicast() == linkLocal {
						addrs = append(addrs, assigned.Addr())
					}
				}
			}
		}
	}
	return p.setGIDs(addrs)
}

// announced returns the part of a GID table whose changes raise an event. UCX prints a warning at each,
// and the default device gains a link-local address whenever a container starts.
func (p *Port) announced(table [GIDTableSize]netip.Addr) [GIDTableSize]netip.Addr {
	for i, addr := range table {
		if p.LocalOnly && addr.IsLinkLocalUnicast() {
			table[i] = netip.Addr{}
		}
	}
	return table
}

func anyUp(interfaces []*netdev.Interface) bool {
	return slices.ContainsFunc(interfaces, func(i *netdev.Interface) bool { return i.Up })
}
