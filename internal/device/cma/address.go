package cma

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

var errClosed = errs.Invalid("the connection ID is closed")

// SetReuseAddr lets the ID share its port with others that allow that, until one of them listens. As
// in Linux's rdma_set_reuseaddr, it can't be taken back once the ID is bound.
func (id *ID) SetReuseAddr(reuse bool) error {
	if id.listening || !reuse && id.local.IsValid() {
		return errs.Invalid("REUSEADDR can't be set on a listener, nor cleared once the ID is bound")
	}
	return id.setOptions(cm.BindOptions{AFOnly: id.options.AFOnly, ReuseAddr: reuse})
}

// SetAFOnly says whether a wildcard keeps to its own IP version.
func (id *ID) SetAFOnly(only bool) error {
	if id.listening || id.remote.IsValid() {
		return errs.Invalid("AFONLY must be set before the ID listens or resolves")
	}
	id.afOnlySet = true
	return id.setOptions(cm.BindOptions{AFOnly: only, ReuseAddr: id.options.ReuseAddr})
}

func (id *ID) setOptions(options cm.BindOptions) error {
	if !id.remote.IsValid() {
		for _, p := range id.parts {
			if err := p.id.SetBindOptions(options); err != nil {
				return err
			}
		}
	}
	id.options = options
	return nil
}

// defaultAFOnly is that of Linux's rdma_bind_addr_dst.
func defaultAFOnly(addr netip.Addr) bool {
	if addr.Is4() {
		return true
	}
	setting, _ := os.ReadFile("/proc/sys/net/ipv6/bindv6only") // Without it, the default is 0.
	return strings.TrimSpace(string(setting)) == "1"
}

// usable returns the devices that still exist, as they are now.
func (id *ID) usable() ([]*device.Shard, error) {
	if id.closed {
		return nil, errClosed
	}
	all, err := id.devices()
	if err != nil {
		return nil, err
	}
	var shards []*device.Shard
	for _, shard := range all {
		shard.Refresh()
		if !shard.Port.Removed {
			shards = append(shards, shard)
		}
	}
	if len(shards) == 0 {
		return nil, device.ErrRemoved
	}
	return shards, nil
}

// Bind reserves a port on the device that has an address, or on all for a wildcard. Port 0 picks one.
func (id *ID) Bind(local netip.AddrPort) error {
	if id.local.IsValid() {
		return errs.Invalid("can't bind: the connection ID already has the address %v", id.local)
	}
	shards, err := id.usable()
	if err != nil {
		return err
	}
	addr := local.Addr().Unmap()
	if !addr.IsUnspecified() {
		owner, err := ownerOf(shards, addr)
		if err != nil {
			return err
		}
		shards = []*device.Shard{owner}
	}
	if !id.afOnlySet {
		id.options.AFOnly = defaultAFOnly(addr)
	}
	// A port that is free on the first device may be taken on a later one.
	const attempts = 16
	for range attempts {
		err = id.bindOn(shards, netip.AddrPortFrom(addr.WithZone(""), local.Port()))
		if local.Port() != 0 || len(shards) == 1 || !cm.IsPortInUse(err) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("bind to %v: %w", local, err)
	}
	id.onDevice = !addr.IsUnspecified()
	id.local = netip.AddrPortFrom(local.Addr(), id.parts[0].id.Local().Port())
	return nil
}

// ownerOf prefers the device that has an address to one that takes it as a name for this host. The
// errnos are those of Linux's rdma_translate_ip and cma_acquire_dev_by_src_ip.
func ownerOf(shards []*device.Shard, addr netip.Addr) (*device.Shard, error) {
	var named *device.Shard
	for _, shard := range shards {
		switch port := shard.Port; {
		case !port.Binds(addr):
		case port.Index(addr) >= 0:
			return shard, nil
		default:
			named = cmp.Or(named, shard)
		}
	}
	switch {
	case named != nil:
		return named, nil
	case shards[0].Port.IsLocal(addr):
		return nil, errs.New(syscall.ENODEV, "can't bind to %v: no device has that address of this host, since --addr doesn't name it", addr)
	}
	return nil, errs.New(syscall.EADDRNOTAVAIL, "can't bind to %v: no network interface has that address", addr)
}

func (id *ID) bindOn(shards []*device.Shard, local netip.AddrPort) error {
	var parts []part
	for _, shard := range shards {
		p := id.newPart(shard)
		parts = append(parts, p)
		if err := p.id.Bind(local, id.options); err != nil {
			for _, p := range parts {
				p.close()
			}
			return err
		}
		local = p.id.Local()
	}
	id.parts = parts
	return nil
}

// Listen makes the ID take requests. One that isn't bound gets a port of the IPv4 wildcard first. A
// device keeps cm.MaxHalfOpen requests at most, whether or not the program has seen them.
func (id *ID) Listen() error {
	if !id.local.IsValid() {
		if err := id.Bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
			return err
		}
	}
	for i, p := range id.parts {
		if p.shard.Port.Removed && !id.onDevice {
			continue
		}
		if err := p.id.Listen(cm.MaxHalfOpen); err != nil {
			for _, earlier := range id.parts[:i] {
				earlier.id.StopListening()
			}
			return fmt.Errorf("listen on %v: %w", id.local, err)
		}
	}
	if first := id.parts[0].shard; first.Port.LocalOnly && !id.listening && !id.local.Addr().IsLoopback() {
		first.Explain(fmt.Errorf("the listener on port %d takes connections from this host only: for other hosts, name an address, an interface or all with --addr", id.local.Port()))
	}
	id.listening = true
	return nil
}

// RouteError says that no device reaches an address. Linux reports that as an event, not from the call.
type RouteError struct{ error }

func (e RouteError) Unwrap() error { return e.error }

// Resolve sets the destination, and puts the ID on the device that reaches it. The wildcard means this
// host. An ID that isn't bound sends from source, if that is valid and the device has it.
func (id *ID) Resolve(source netip.Addr, dest netip.AddrPort) error {
	switch {
	case id.listening || id.remote.IsValid():
		return errs.Invalid("can't resolve %v: the connection ID listens, or has a destination already", dest)
	case id.local.IsValid() && id.local.Addr().Is4() != dest.Addr().Is4():
		return errs.Invalid("can't reach %v from %v: one is IPv4 and the other IPv6", dest.Addr(), id.local.Addr())
	}
	shards, err := id.usable()
	if err != nil {
		return err
	}
	if id.onDevice {
		shards = []*device.Shard{id.Shard()}
		source = id.parts[0].id.Local().Addr()
	}
	shown := dest.Addr()
	if shown == netip.IPv6Unspecified() {
		shown = netip.IPv6Loopback()
	} else if shown.IsUnspecified() {
		shown = link.Loopback
	}
	shard, route, err := routeFrom(shards, source, shown.Unmap())
	if err != nil {
		return RouteError{err}
	}
	if err := id.settleOn(shard, route, dest.Port()); err != nil {
		return err
	}
	local := id.parts[0].id.Local()
	if shown.Is4In6() {
		local = netip.AddrPortFrom(netip.AddrFrom16(local.Addr().As16()), local.Port())
	}
	id.local = local
	id.remote = netip.AddrPortFrom(shown, dest.Port())
	return nil
}

// routeFrom returns the device that the routing table picks, or else the first that may reach dest,
// preferring those whose port is up.
func routeFrom(shards []*device.Shard, source, dest netip.Addr) (best *device.Shard, bestRoute cm.Route, failure error) {
	for _, shard := range shards {
		switch route, chosen, err := shard.Port.Route(source, dest); {
		case err != nil:
			failure = cmp.Or(failure, err)
		case chosen:
			return shard, route, nil
		case best == nil || shard.Active() && !best.Active():
			best = shard
			bestRoute = route
		}
	}
	if best == nil {
		return nil, cm.Route{}, failure
	}
	return best, bestRoute, nil
}

// settleOn resolves the ID's part on one device, and closes those on the others.
func (id *ID) settleOn(shard *device.Shard, route cm.Route, port uint16) error {
	var kept part
	i := slices.IndexFunc(id.parts, func(p part) bool { return p.shard == shard })
	if i >= 0 {
		kept = id.parts[i]
	} else {
		kept = id.newPart(shard)
	}
	if err := kept.id.Resolve(route, port); err != nil {
		if i < 0 {
			kept.close()
		}
		return err
	}
	for _, p := range id.parts {
		if p != kept {
			p.close()
		}
	}
	id.parts = []part{kept}
	id.onDevice = true
	return nil
}
