package device

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ErrNeedsAddr is part of an error that naming another address for the device would cure.
var ErrNeedsAddr = errors.New("run the program with --addr")

// Binds reports whether an ID on the port may have a local address. Besides the port's own, that may
// be a name for this host, since a program that connects to one means its own device.
func (p *Port) Binds(addr netip.Addr) bool {
	if addr.Zone() != "" && p.host != nil && p.host.Owner(addr) == nil {
		return false
	}
	return p.Index(addr) >= 0 || p.isLocalhost(addr)
}

// isLocalhost leaves the rest of 127.0.0.0/8 to other devices when this one is there too.
func (p *Port) isLocalhost(addr netip.Addr) bool {
	own := p.Addr()
	neighbours := own.IsLoopback() && own.Is4() && addr.Is4() && addr != link.Loopback
	return own.IsValid() && addr.IsLoopback() && !neighbours
}

// IsLocal reports whether an address is this host's.
func (p *Port) IsLocal(addr netip.Addr) bool { return p.host.Owner(addr) != nil }

// Route finds the way from the port to an address. A source that the port doesn't have leaves the
// choice to it. chosen says that the host's routing table would pick this port too.
func (p *Port) Route(source, dest netip.Addr) (route cm.Route, chosen bool, err error) {
	if p.Index(source) < 0 {
		source = netip.Addr{}
	}
	plain := dest.WithZone("")
	switch {
	case p.Index(dest) >= 0 && p.Binds(dest):
		route = directRoute(cmp.Or(source, plain), plain)
		if p.LocalOnly && dest.IsLoopback() {
			// A server that names another address of this host takes localhost for its own device.
			for _, other := range p.Addrs() {
				if !other.IsLoopback() {
					route.Ways = append(route.Ways, cm.Way{Source: other, Dest: other})
				}
			}
		}
		return route, true, nil
	case p.isLocalhost(dest):
		return p.localhostRoute(source, plain), false, nil
	}
	picked, chosen, err := p.pickSource(dest)
	if err != nil {
		return cm.Route{}, false, err
	}
	return directRoute(cmp.Or(source, picked), plain), chosen, nil
}

func directRoute(source, dest netip.Addr) cm.Route {
	return cm.Route{Local: source, Remote: dest, Ways: []cm.Way{{Source: source, Dest: dest}}}
}

// localhostRoute leads to the port's own address, and to any device that really is at dest. That one
// comes first for a program that has named its source.
func (p *Port) localhostRoute(source, dest netip.Addr) cm.Route {
	own := cmp.Or(source, p.Addr())
	route := cm.Route{Local: dest, Remote: dest, Ways: []cm.Way{{Source: own, Dest: own}}}
	if own.Is4() == dest.Is4() {
		route.Ways = append(route.Ways, cm.Way{Source: own, Dest: dest})
		if source.IsValid() {
			route.Local = source
			slices.Reverse(route.Ways)
		}
	}
	return route
}

// pickSource prefers the routing table's choice, then an address on the same interface, then any
// that may work, since a host need not answer from the interface that it sends by.
func (p *Port) pickSource(dest netip.Addr) (source netip.Addr, chosen bool, err error) {
	remote := p.host != nil && !dest.IsMulticast() && !p.IsLocal(dest)
	fits := func(addr netip.Addr) bool {
		return addr.Is4() == dest.Is4() && (!remote || slices.Contains(p.bound, addr) && !addr.IsLoopback())
	}
	fitsScope := func(addr netip.Addr) bool {
		return fits(addr) && addr.IsLinkLocalUnicast() == dest.IsLinkLocalUnicast()
	}
	source = cmp.Or(p.first(fitsScope), p.first(fits))

	routed, routeErr := netip.Addr{}, error(nil)
	if p.host != nil {
		routed, routeErr = p.host.Source(dest)
	}
	switch {
	case routeErr != nil && remote:
		return source, false, errs.New(syscall.ENETUNREACH, "this host has no route to %v: %v", dest, routeErr)
	case !source.IsValid() && routed.IsValid():
		return source, false, fmt.Errorf("%w: %w %v", errs.New(syscall.ENETUNREACH, "the device at %v can't reach %v", p.Addr(), dest), ErrNeedsAddr, routed)
	case !source.IsValid():
		return source, false, errs.New(syscall.ENETUNREACH, "the device at %v has no address of the same IP version as %v", p.Addr(), dest)
	case !routed.IsValid():
		return source, false, nil
	case slices.Contains(p.bound, routed):
		return routed, true, nil
	}
	beside := p.first(func(addr netip.Addr) bool {
		return fitsScope(addr) && slices.Contains(p.bound, addr) && p.Interface(addr) == p.host.Owner(routed)
	})
	return cmp.Or(beside, source), beside.IsValid(), nil
}
