package settings

import (
	"context"
	"net/netip"

	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ListenAddr resolves a server's "host:port". A device has one address, so a wildcard stands for the
// device's own if that is set, and is otherwise refused.
func (d Device) ListenAddr(ctx context.Context, listen string) (netip.AddrPort, error) {
	host, port, err := hostaddr.Split(listen)
	if err != nil {
		return netip.AddrPort{}, err
	}
	c, err := d.Config()
	if err != nil {
		return netip.AddrPort{}, err
	}
	own := c.Addr.Unmap()
	addr, err := netip.ParseAddr(host)
	switch {
	case host == "" || err == nil && addr.IsUnspecified():
		addr = own
		if !own.IsValid() {
			return netip.AddrPort{}, errs.Invalid("can't listen on every address (%s): a device has one, so name it, such as 127.0.0.1:%d", listen, port)
		}
	case err != nil:
		if addr, err = lookUp(ctx, host, own); err != nil {
			return netip.AddrPort{}, err
		}
	}
	addr = addr.Unmap()
	if own.IsValid() && own != addr {
		return netip.AddrPort{}, errs.Invalid("can't listen on %s with a device at %v: leave out --addr, or give both the same address", listen, own)
	}
	return netip.AddrPortFrom(addr, port), nil
}

// lookUp prefers own, and then IPv4, as a client that dials the name does.
func lookUp(ctx context.Context, host string, own netip.Addr) (netip.Addr, error) {
	found, err := hostaddr.LookUp(ctx, host)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, addr := range found {
		if addr.Unmap() == own || !own.IsValid() && addr.Unmap().Is4() {
			return addr, nil
		}
	}
	return found[0], nil
}
