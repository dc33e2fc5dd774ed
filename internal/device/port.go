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
	// cardCopies is how many entries a card gives each address: one for RoCE v1 and then one for v2.
	// Its first two are for the default GID, which is link-local.
	cardCopies = 2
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
	// cardOrder is Behavior.CardGIDOrder.
	cardOrder bool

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

// Index returns the first RoCE v2 index of an address in the GID table, or -1.
func (p *Port) Index(addr netip.Addr) int {
	if !addr.IsValid() {
		return -1
	}
	index := slices.Index(p.GIDs[:], addr.Unmap().WithZone(""))
	if index >= 0 && p.IsRoCEv1(index) {
		return index + 1
	}
	return index
}

// IsRoCEv1 reports whether an entry of the GID table is listed as RoCE v1.
func (p *Port) IsRoCEv1(index int) bool { return p.cardOrder && index%cardCopies == 0 }

// Addrs returns each address in the GID table once. A card's default GID comes last.
func (p *Port) Addrs() []netip.Addr {
	addrs := slices.Clone(p.GIDs[:])
	if p.cardOrder {
		addrs = slices.Concat(addrs[cardCopies:], addrs[:cardCopies])
	}
	return slices.DeleteFunc(slices.Compact(addrs), func(addr netip.Addr) bool { return !addr.IsValid() })
}

// Addr returns the first of Addrs, which is invalid if the table is empty.
func (p *Port) Addr() netip.Addr { return p.first(func(netip.Addr) bool { return true }) }

// OfFamily returns the first address of the same IP version as another, if there is one.
func (p *Port) OfFamily(other netip.Addr) netip.Addr {
	return p.first(func(addr netip.Addr) bool { return addr.Is4() == other.Is4() })
}

func (p *Port) first(matches func(netip.Addr) bool) netip.Addr {
	for _, addr := range p.Addrs() {
		if matches(addr) {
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
		if p.Index(addr) < 0 {
			entries := p.freeEntriesFor(addr)
			copy(entries, slices.Repeat([]netip.Addr{addr}, len(entries)))
		}
	}
	return removed
}

// freeEntriesFor returns the part of the table that a new address takes, which is empty if there is no room.
func (p *Port) freeEntriesFor(addr netip.Addr) []netip.Addr {
	table, copies := p.GIDs[:], 1
	switch {
	case p.cardOrder && addr.Is6() && addr.IsLinkLocalUnicast():
		copies = cardCopies
	case p.cardOrder:
		table = table[cardCopies:]
		copies = cardCopies
	case !table[0].IsValid():
		copies = firstGIDCopies
	}
	free := slices.Index(table, netip.Addr{})
	if free < 0 {
		return nil
	}
	return table[free:][:copies]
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
