package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// endpoint is a link's sockets at one address.
type endpoint struct {
	reuseport.Endpoint
	link *Link
	// member is nil for an endpoint that only sends.
	member  *reuseport.Member
	sources sources
	router  router
	// cleanups holds what close must do first, in reverse.
	cleanups []func()
}

func (l *Link) newEndpoint(addr netip.Addr) (*endpoint, error) {
	owner := l.addresses.Load().Host.Owner(addr)
	if owner == nil {
		return nil, errs.New(unix.EADDRNOTAVAIL, "no network interface has the address %v", addr)
	}
	return &endpoint{Endpoint: reuseport.Endpoint{AddrPort: netip.AddrPortFrom(addr.WithZone(""), l.port), Interface: owner.Index}, link: l}, nil
}

// join returns an endpoint that has yet to take a slot and start.
func (l *Link) join(addr netip.Addr) (*endpoint, error) {
	e, err := l.newEndpoint(addr)
	if err != nil {
		return nil, err
	}
	e.member, err = reuseport.Join(e.Endpoint, l.group)
	return e, err
}

func (e *endpoint) start() error {
	l, socket := e.link, e.member.Socket
	l.in.discard(socket)
	_ = configure(socket, setting{unix.SOL_UDP, unix.UDP_GRO, flag(l.offload)}) // Without it, packets come singly.
	err := errors.Join(e.prepareToReceive(socket, l.hopLimits), e.openSource(), l.poll(socket))
	if err == nil {
		err = e.startRouter()
	}
	if err == nil {
		// Questions that wait for a stopped peer count against this buffer.
		_ = configure(e.member.Mailbox, setting{unix.SOL_SOCKET, unix.SO_SNDBUF, DefaultSocketBuffer})
		err = e.watch(e.member.Mailbox, e.readMailbox)
	}
	if err != nil {
		return fmt.Errorf("setting up UDP on %v: %w", e.AddrPort, err)
	}
	return nil
}

// watch calls step whenever a socket is readable, until the endpoint closes.
func (e *endpoint) watch(socket int, step func()) error {
	stop, err := fds.WatchShared(socket, step)
	if err == nil {
		e.cleanups = append(e.cleanups, stop)
	}
	return err
}

func (e *endpoint) close() {
	for _, cleanup := range slices.Backward(e.cleanups) {
		cleanup()
	}
	for _, source := range e.sources.open {
		fds.Close(source.fd)
	}
	if e.member != nil {
		_ = e.link.unpoll(e.member.Socket) // It may not be in the set.
		e.member.Leave()
	}
}

// endpointAt returns the endpoint with an address, or nil.
func (l *Link) endpointAt(addr netip.Addr) *endpoint {
	for _, e := range l.endpoints {
		if e.Addr() == addr {
			return e
		}
	}
	return nil
}

// endpointLike returns the first endpoint of an address's IP version, or nil.
func (l *Link) endpointLike(addr netip.Addr) *endpoint {
	for _, e := range l.endpoints {
		if e.Addr().Is4() == addr.Is4() {
			return e
		}
	}
	return nil
}

// Bound implements link.Addressed.
func (l *Link) Bound() (addrs []netip.Addr) {
	for _, e := range l.endpoints {
		addrs = append(addrs, e.Addr())
	}
	return addrs
}

// SetAddresses implements link.Addressed.
func (l *Link) SetAddresses(addresses link.Addresses) (err error) {
	l.Flush()
	l.Park() // The first endpoint may change, and it alone is ever out of the epoll set.
	l.unparked = false
	l.addresses.Store(&addresses)
	clear(l.located)
	l.endpoints = slices.DeleteFunc(l.endpoints, func(e *endpoint) bool {
		stays := slices.ContainsFunc(addresses.Bound, func(addr netip.Addr) bool { return addr.WithZone("") == e.Addr() })
		if !stays {
			e.close()
		}
		return !stays
	})
	for _, addr := range addresses.Bound {
		if l.endpointAt(addr.WithZone("")) == nil {
			err = errors.Join(err, l.addEndpoint(addr))
		}
	}
	return err
}

func (l *Link) addEndpoint(addr netip.Addr) error {
	e, err := l.join(addr)
	if err != nil {
		return err
	}
	err = e.member.TakeSlot(l.slot)
	if err == nil {
		err = e.start()
	}
	if err != nil {
		e.close()
		return err
	}
	l.endpoints = append(l.endpoints, e)
	for _, binding := range l.bindings {
		if l.publishesAt(e, binding) {
			_ = e.claim(binding) // A device that was here first keeps its port.
		}
	}
	return nil
}

// OpenSender returns a link that sends from some of this host's addresses and receives nothing. It
// takes no place among the devices there. Addresses that have gone are left out.
func OpenSender(config Config, from []netip.Addr) (*Link, error) {
	l, err := Open(config)
	if err != nil {
		return nil, err
	}
	for _, addr := range from {
		if l.endpointAt(addr) != nil {
			continue
		}
		if e, err := l.newEndpoint(addr); err == nil && e.openSource() == nil {
			l.endpoints = append(l.endpoints, e)
		}
	}
	return l, nil
}
