package settings

import (
	"context"
	"net/netip"
	"slices"

	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ListenAddr resolves a server's "host:port". A wildcard stands for all that the Addr setting names,
// and comes back as the one address if that is all. Without the setting a wildcard is refused, since
// whoever types one expects other hosts, which get in only where they are asked for.
func (d Device) ListenAddr(ctx context.Context, listen string) (netip.AddrPort, error) {
	host, port, err := hostaddr.Split(listen)
	if err != nil {
		return netip.AddrPort{}, err
	}
	if _, err := d.Config(); err != nil {
		return netip.AddrPort{}, err
	}
	own := d.ownAddrs()
	addr, err := netip.ParseAddr(host)
	switch {
	case host != "" && err != nil:
		addr, err = lookUp(ctx, host, own)
		if err != nil {
			return netip.AddrPort{}, err
		}
	case host != "" && !addr.IsUnspecified():
	case d.Addr == "":
		return netip.AddrPort{}, errs.Invalid("can't listen on every address (%s) without --addr all: by default a device has one, so name it, such as 127.0.0.1:%d", listen, port)
	default:
		if only, err := netip.ParseAddr(d.Addr); err == nil {
			return netip.AddrPortFrom(only.Unmap(), port), nil
		}
		return netip.AddrPortFrom(netip.IPv4Unspecified(), port), nil
	}
	addr = addr.Unmap()
	if d.Addr != "" && !slices.Contains(own, addr.WithZone("")) {
		return netip.AddrPort{}, errs.Invalid("can't listen on %s with a device at %s: leave out --addr, or give both the same address", listen, d.Addr)
	}
	return netip.AddrPortFrom(addr, port), nil
}

// ownAddrs returns the addresses that the Addr setting names, without zones.
func (d Device) ownAddrs() (addrs []netip.Addr) {
	host, _ := netdev.Read() // Opening the device reports the error.
	for _, name := range d.Addrs() {
		if addr, err := netip.ParseAddr(name); err == nil {
			addrs = append(addrs, addr.Unmap().WithZone(""))
		} else if selection, err := hostaddr.Select(host, []string{name}); err == nil {
			for _, addr := range selection.Follow(host) {
				addrs = append(addrs, addr.WithZone(""))
			}
		}
	}
	return addrs
}

// lookUp prefers one of own, and then IPv4, as a client that dials the name does.
func lookUp(ctx context.Context, host string, own []netip.Addr) (netip.Addr, error) {
	found, err := hostaddr.LookUp(ctx, host)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, addr := range found {
		if slices.Contains(own, addr.Unmap()) || len(own) == 0 && addr.Unmap().Is4() {
			return addr, nil
		}
	}
	return found[0], nil
}

// DefaultHost returns where a server listens unless told: at all that the Addr setting names, or else
// at 127.0.0.1.
func (d Device) DefaultHost() string {
	if d.Addr != "" {
		return "0.0.0.0"
	}
	return "127.0.0.1"
}
