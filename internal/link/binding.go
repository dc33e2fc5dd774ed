package link

import (
	"net/netip"
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Binding is a connection manager's hold on a port, by the rules of Linux's rdma_cm.
type Binding struct {
	// Service is the port space and the port.
	Service uint64
	// Addr is an address, or the wildcard of an IP version.
	Addr netip.Addr
	// AFOnly keeps the binding to its own IP version.
	AFOnly bool
	// ReuseAddr lets it share the port with others that allow that. It then takes no requests.
	ReuseAddr bool
}

// Conflict returns why a binding can't be made while another exists, or nil. The errnos are those of
// Linux's cma_check_port.
func (b Binding) Conflict(other Binding) error {
	switch {
	case b.Service != other.Service, b.ReuseAddr && other.ReuseAddr, b.AFOnly && other.AFOnly && b.Addr.Is4() != other.Addr.Is4():
		return nil
	case b.Addr.IsUnspecified() || other.Addr.IsUnspecified():
		return errs.New(syscall.EADDRNOTAVAIL, "RDMA port %d is already in use, and a wildcard needs it on every address", uint16(b.Service))
	case b.Addr == other.Addr:
		return errs.New(syscall.EADDRINUSE, "RDMA port %d is already in use at that address", uint16(b.Service))
	}
	return nil
}

// Takes reports whether a request to an address is for the binding, as Linux's cma_match_private_data
// does.
func (b Binding) Takes(dest netip.Addr) bool {
	if b.Addr.IsUnspecified() {
		return !b.ReuseAddr && (!b.AFOnly || b.Addr.Is4() == dest.Is4())
	}
	return !b.ReuseAddr && b.Addr == dest
}

// Requested returns the address that a connection request is for. That is where it was sent, unless a
// device has asked itself: then the request's header may name a loopback address instead.
func Requested(from, to, named netip.Addr) netip.Addr {
	if from == to && named.IsLoopback() {
		return named
	}
	return to
}
