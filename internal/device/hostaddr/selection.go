// Package hostaddr reads what users type about addresses: host names, and the addresses and network
// interfaces that a device is to have.
package hostaddr

import (
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// All names every interface that is up and has an address. Loopback counts only if it is the only one.
const All = "all"

// Selection is the part of a host's network that a device has. It follows the host as that changes.
type Selection struct {
	// Default says that the user named nothing but 127.0.0.1. The device then also answers, to this
	// host alone, at the host's other addresses.
	Default bool
	items   []item
}

// item is an address or, if that is invalid, a whole interface.
type item struct {
	addr netip.Addr
	// index is the interface's. For an address, it is that of the interface that last had it.
	index int
}

// Select reads names, each an address, an interface's name or All. The C library's device_list.c
// must find the same interfaces, in the same order.
func Select(host netdev.Host, names []string) (Selection, error) {
	if len(names) == 0 {
		names = []string{link.Loopback.String()}
	}
	var s Selection
	for _, name := range names {
		items, err := itemsNamed(host, name)
		if err != nil {
			return Selection{}, err
		}
		s.items = append(s.items, items...)
	}
	s.Default = !slices.ContainsFunc(s.items, func(i item) bool { return i.addr != link.Loopback })
	return s, nil
}

// Check refuses a name that is no address and no interface. An address need not be this host's yet.
func Check(host netdev.Host, name string) error {
	if _, err := netip.ParseAddr(name); err != nil && name != All && host.Named(name) == nil {
		return errs.Invalid("%q is not an IP address: type one of this host's, such as 127.0.0.1 or ::1, an interface's name, or %s", name, All)
	}
	return nil
}

func itemsNamed(host netdev.Host, name string) ([]item, error) {
	if err := Check(host, name); err != nil {
		return nil, err
	}
	addr, err := netip.ParseAddr(name)
	addr = addr.Unmap()
	switch {
	case name == All:
		return allItems(host)
	case err != nil:
		return []item{{index: host.Named(name).Index}}, nil
	case addr.IsUnspecified() || addr.IsMulticast():
		return nil, errs.New(syscall.EADDRNOTAVAIL, "a device needs a unicast address, an interface's name or %s, not %v", All, addr)
	case host.Owner(addr) == nil:
		return nil, errs.New(syscall.EADDRNOTAVAIL, "no network interface has the address %v", addr)
	}
	return []item{{addr, host.Owner(addr).Index}}, nil
}

func allItems(host netdev.Host) (items []item, err error) {
	for _, loopback := range []bool{false, true} {
		for _, i := range host {
			if i.Loopback == loopback && i.Up && len(i.Addrs) > 0 {
				items = append(items, item{index: i.Index})
			}
		}
		if len(items) > 0 {
			return items, nil
		}
	}
	return nil, errs.New(syscall.EADDRNOTAVAIL, "no network interface is up with an address")
}

// NamesInterface reports whether any whole interface is selected.
func (s Selection) NamesInterface() bool {
	return slices.ContainsFunc(s.items, func(i item) bool { return !i.addr.IsValid() })
}

// Interfaces returns the selected interfaces that still exist, in the order in which they were named.
func (s Selection) Interfaces(host netdev.Host) (interfaces []*netdev.Interface) {
	for _, i := range s.items {
		if found := host.Indexed(i.index); found != nil && !slices.Contains(interfaces, found) {
			interfaces = append(interfaces, found)
		}
	}
	return interfaces
}

// Follow returns the selected addresses that the host has now, and notes any that has moved to
// another interface. A link-local address has its interface's index as its zone.
func (s Selection) Follow(host netdev.Host) (addrs []netip.Addr) {
	add := func(addr netip.Addr, owner *netdev.Interface) {
		addr = addr.WithZone("")
		if slices.ContainsFunc(addrs, func(other netip.Addr) bool { return other.WithZone("") == addr }) {
			return
		}
		if addr.IsLinkLocalUnicast() {
			addr = addr.WithZone(strconv.Itoa(owner.Index))
		}
		addrs = append(addrs, addr)
	}
	for n, i := range s.items {
		if i.addr.IsValid() {
			if owner := host.Owner(i.addr); owner != nil {
				s.items[n].index = owner.Index
				add(i.addr, owner)
			}
		} else if whole := host.Indexed(i.index); whole != nil {
			for _, assigned := range whole.Addrs {
				add(assigned.Addr(), whole)
			}
		}
	}
	return addrs
}
