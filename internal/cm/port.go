package cm

import (
	"errors"
	"net/netip"
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Linux's default range of ephemeral ports.
const (
	firstEphemeral = 32768
	ephemeralPorts = 60999 - firstEphemeral + 1
)

// Bind reserves a port among all devices at this address. Port 0 picks a free one.
func (id *ID) Bind(port uint16) error {
	if id.state != idle {
		return id.wrongState("bind")
	}
	if id.local.Port() != 0 {
		return errs.Invalid("can't bind: the connection ID already has port %d", id.local.Port())
	}
	if port != 0 {
		return id.claim(port)
	}
	start := id.manager.config.Rand.IntN(ephemeralPorts)
	for i := range ephemeralPorts {
		port := uint16(firstEphemeral + (start+i)%ephemeralPorts)
		if id.manager.bound[id.space.Service(port)] != nil {
			continue
		}
		if err := id.claim(port); !errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
	}
	return errs.New(syscall.EADDRNOTAVAIL, "every ephemeral RDMA port of %v is in use", id.local.Addr())
}

func (id *ID) claim(port uint16) error {
	service, local := id.space.Service(port), netip.AddrPortFrom(id.local.Addr(), port)
	err := error(syscall.EADDRINUSE)
	if id.manager.bound[service] == nil {
		err = id.manager.config.Host.Claim(service)
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return errs.New(syscall.EADDRINUSE, "the RDMA address %v is already in use", local)
	} else if err != nil {
		return err
	}
	id.manager.bound[service] = id
	id.local = local
	return nil
}

// Listen makes the ID take requests, binding it first if need be. At most backlog of them may be
// half-open at once; 0 or less means MaxHalfOpen. A second call changes the backlog.
func (id *ID) Listen(backlog int) error {
	if id.state != idle && id.state != listening {
		return id.wrongState("listen")
	}
	if id.remote.IsValid() {
		return errs.Invalid("can't listen: the connection ID has the destination %v", id.remote)
	}
	if id.local.Port() == 0 {
		if err := id.Bind(0); err != nil {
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

// Resolve sets the destination and, if the ID isn't bound, picks its source port. Connect does the
// same, so this is only for showing both addresses earlier. An unspecified address means our own.
func (id *ID) Resolve(dest netip.AddrPort) error {
	if id.state != idle {
		return id.wrongState("connect")
	}
	own, addr := id.manager.config.Addr, dest.Addr().Unmap()
	switch {
	case addr.IsUnspecified():
		addr = own
	case !addr.IsValid():
		return errs.Invalid("can't connect: there is no destination address")
	case addr.Is4() != own.Is4():
		return errs.Invalid("can't reach %v from %v: one is IPv4 and the other IPv6", addr, own)
	}
	id.remote = netip.AddrPortFrom(addr, dest.Port())
	if id.local.Port() == 0 {
		id.pickSourcePort()
	}
	return nil
}

// pickSourcePort needs no claim, because no message is routed by a source port. For the same
// reason, IDs may share one when free ones get scarce.
func (id *ID) pickSourcePort() {
	const tries = 32
	m := id.manager
	for range tries {
		port := uint16(firstEphemeral + m.config.Rand.IntN(ephemeralPorts))
		id.local = netip.AddrPortFrom(m.config.Addr, port)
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
	} else if m.bound[service] == id {
		delete(m.bound, service)
		m.config.Host.Release(service)
	}
}

func (m *Manager) listenerFor(service uint64) *ID {
	if id := m.bound[service]; id != nil && id.state == listening {
		return id
	}
	return nil
}
