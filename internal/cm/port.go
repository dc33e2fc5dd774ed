package cm

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Linux's default range of ephemeral ports.
const (
	firstEphemeral = 32768
	ephemeralPorts = 60999 - firstEphemeral + 1
)

// BindOptions are the options of link.Binding.
type BindOptions struct{ AFOnly, ReuseAddr bool }

// Bind reserves a port, at an address or a wildcard, among all devices that share it. Port 0 picks a
// free one. The caller checks that the address suits the device.
func (id *ID) Bind(local netip.AddrPort, options BindOptions) error {
	if id.state != idle {
		return id.wrongState("bind")
	}
	if id.local.IsValid() {
		return errs.Invalid("can't bind: the connection ID already has the address %v", id.local)
	}
	binding := link.Binding{Service: id.space.Service(local.Port()), Addr: local.Addr(), AFOnly: options.AFOnly, ReuseAddr: options.ReuseAddr}
	if local.Port() != 0 {
		return id.claim(binding)
	}
	// A port that is picked is shared with nobody, whatever the options allow later.
	alone := link.Binding{Addr: netip.IPv6Unspecified()}
	start := id.manager.config.Rand.IntN(ephemeralPorts)
	for i := range ephemeralPorts {
		alone.Service = id.space.Service(uint16(firstEphemeral + (start+i)%ephemeralPorts))
		if id.manager.bound[alone.Service] != nil {
			continue
		}
		err := id.claim(alone)
		if err == nil {
			binding.Service = alone.Service
			return id.claim(binding)
		}
		if !IsPortInUse(err) {
			return err
		}
	}
	return errs.New(syscall.EADDRNOTAVAIL, "every ephemeral RDMA port of %v is in use", local.Addr())
}

// IsPortInUse reports whether an error of Bind or Listen means that another ID is in the way.
func IsPortInUse(err error) bool {
	return errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL)
}

// SetBindOptions changes the options of an ID that is bound and doesn't listen.
func (id *ID) SetBindOptions(options BindOptions) error {
	if id.state != idle || !id.binding.Addr.IsValid() {
		return id.wrongState("change how the port is shared")
	}
	binding := id.binding
	binding.AFOnly = options.AFOnly
	binding.ReuseAddr = options.ReuseAddr
	return id.claim(binding)
}

// claim gives the ID a binding, in place of any that it has to the same port.
func (id *ID) claim(binding link.Binding) error {
	m := id.manager
	for _, other := range m.bound[binding.Service] {
		if err := binding.Conflict(other.binding); err != nil && other != id {
			return err
		}
	}
	if err := m.config.Host.Claim(binding); err != nil {
		return err
	}
	id.releasePort()
	id.binding = binding
	id.local = netip.AddrPortFrom(binding.Addr, uint16(binding.Service))
	m.bound[binding.Service] = append(m.bound[binding.Service], id)
	return nil
}

// Listen makes a bound ID take requests. At most backlog of them may be half-open at once; 0 or less
// means MaxHalfOpen. A second call changes the backlog.
func (id *ID) Listen(backlog int) error {
	switch {
	case id.state != idle && id.state != listening:
		return id.wrongState("listen")
	case id.remote.IsValid():
		return errs.Invalid("can't listen: the connection ID has the destination %v", id.remote)
	case !id.local.IsValid():
		return errs.Invalid("can't listen: the connection ID is not bound")
	}
	// As in Linux's rdma_listen, a listener must have its address to itself.
	if id.binding.ReuseAddr {
		if err := id.SetBindOptions(BindOptions{AFOnly: id.binding.AFOnly}); err != nil {
			return err
		}
	}
	if backlog <= 0 {
		backlog = MaxHalfOpen
	}
	id.state = listening
	id.backlog = backlog
	return nil
}

// StopListening undoes a Listen, before any request has come.
func (id *ID) StopListening() {
	if id.state == listening {
		id.state = idle
	}
}

// Resolve sets the destination, and picks the source port of an ID that isn't bound.
func (id *ID) Resolve(route Route, port uint16) error {
	switch {
	case id.state != idle:
		return id.wrongState("resolve")
	case len(route.Ways) == 0:
		return errs.Invalid("can't connect: there is no destination address")
	case route.Local.Is4() != route.Remote.Is4():
		return errs.Invalid("can't reach %v from %v: one is IPv4 and the other IPv6", route.Remote, route.Local)
	}
	if !id.local.IsValid() {
		id.pickSourcePort(route.Local)
	}
	id.local = netip.AddrPortFrom(route.Local, id.local.Port())
	id.remote = netip.AddrPortFrom(route.Remote, port)
	id.search.ways = route.Ways
	id.path.Way = route.Ways[0]
	return nil
}

// pickSourcePort needs no claim, because no message is routed by a source port. For the same
// reason, IDs may share one when free ones get scarce.
func (id *ID) pickSourcePort(addr netip.Addr) {
	const tries = 32
	m := id.manager
	for range tries {
		port := uint16(firstEphemeral + m.config.Rand.IntN(ephemeralPorts))
		id.local = netip.AddrPortFrom(addr, port)
		if service := id.service(); !m.sourcePorts[service] && m.bound[service] == nil {
			m.sourcePorts[service] = true
			id.ownsSourcePort = true
			return
		}
	}
}

func (id *ID) service() uint64 { return id.space.Service(id.local.Port()) }

func (id *ID) releasePort() {
	m, service := id.manager, id.service()
	if id.ownsSourcePort {
		delete(m.sourcePorts, service)
	}
	if !id.binding.Addr.IsValid() {
		return
	}
	m.bound[service] = slices.DeleteFunc(m.bound[service], func(other *ID) bool { return other == id })
	if len(m.bound[service]) == 0 {
		delete(m.bound, service)
	}
	m.config.Host.Release(id.binding)
}

// listenerFor returns the listener that takes a request, or nil.
func (m *Manager) listenerFor(in arrival, service uint64, named netip.Addr) *ID {
	gids := m.config.Host.GIDs()
	if !slices.Contains(gids, in.to) {
		return nil
	}
	listener := m.listenerAt(service, link.Requested(in.from, in.to, named))
	// On a device without IPv4, its wildcard stands for the other, since most programs know no other.
	if listener == nil && !slices.ContainsFunc(gids, netip.Addr.Is4) {
		return m.listenerAt(service, netip.IPv4Unspecified())
	}
	return listener
}

func (m *Manager) listenerAt(service uint64, addr netip.Addr) *ID {
	for _, id := range m.bound[service] {
		if id.state == listening && id.binding.Takes(addr) {
			return id
		}
	}
	return nil
}
