// Package hostaddr relates the addresses that a program uses to its device's one address. A program
// that names this host, by a wildcard or as localhost in either IP version, means its own device.
// It also reads the addresses and host names that users type.
package hostaddr

import (
	"net/netip"
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

var localhost4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// meansOwn leaves the rest of 127.0.0.0/8 to other devices when this one is there too.
func meansOwn(own, addr netip.Addr) bool {
	addr = addr.Unmap()
	neighbours := own.IsLoopback() && own.Is4() && addr.Is4()
	return addr == own || addr.IsUnspecified() || addr == localhost4 || addr.IsLoopback() && !neighbours
}

// CheckLocal says whether a program may bind to an address.
func CheckLocal(own, addr netip.Addr) error {
	if !meansOwn(own, addr) {
		return errs.New(syscall.EADDRNOTAVAIL, "the program binds to %v, but its device is at %v: run it with --addr %[1]v", addr.Unmap(), own)
	}
	return nil
}

// Route is how a destination is reached.
type Route struct {
	To netip.Addr
	// Fallback, if valid, is another device to ask when nothing listens at To.
	Fallback netip.Addr
	// ShownSource and ShownDest are the two ends as the program sees them, in its IP version.
	ShownSource, ShownDest netip.Addr
}

// RouteTo finds the way from a device to an address.
func RouteTo(own, dest netip.Addr) (Route, error) {
	r, plain := Route{To: dest.Unmap(), ShownSource: own, ShownDest: dest}, dest.Unmap()
	switch {
	case meansOwn(own, dest):
		if plain == localhost4 && own != localhost4 && own.Is4() && own.IsLoopback() {
			r.Fallback = localhost4
		}
		if dest == netip.IPv6Unspecified() {
			r.ShownDest = netip.IPv6Loopback()
		} else if plain.IsUnspecified() {
			r.ShownDest = localhost4
		}
		r.To = own
		r.ShownSource = r.ShownDest
	case plain.Is4() != own.Is4():
		return r, errs.New(syscall.ENETUNREACH, "the device at %v can't reach %v, of the other IP version: run the program with another --addr", own, plain)
	case own.IsLoopback() && !plain.IsLoopback() && !plain.IsMulticast():
		return r, errs.New(syscall.ENETUNREACH, "the device at %v can't reach %v: run the program with --addr and this host's address on that network", own, plain)
	case dest.Is4In6():
		r.ShownSource = netip.AddrFrom16(own.As16())
	}
	return r, nil
}

// Accepted returns the two ends of a connection as a listener that is bound to an address sees them.
func Accepted(own, bound, peer netip.Addr) (shownLocal, shownPeer netip.Addr) {
	if peer == own && !bound.IsUnspecified() {
		return bound, bound
	}
	return own, peer
}
