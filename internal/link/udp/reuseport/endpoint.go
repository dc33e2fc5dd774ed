package reuseport

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Endpoint is an address and port on this host.
type Endpoint struct {
	netip.AddrPort
	// Interface is the index of the network interface, which link-local addresses need.
	Interface int
}

// Sockaddr returns the endpoint as system calls take it.
func (e Endpoint) Sockaddr() unix.Sockaddr {
	if e.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: e.Addr().As4(), Port: int(e.Port())}
	}
	return &unix.SockaddrInet6{Addr: e.Addr().As16(), Port: int(e.Port()), ZoneId: uint32(e.Interface)}
}

// Socket opens a tracked, non-blocking UDP socket of the endpoint's family.
func (e Endpoint) Socket() (int, error) { return e.socket(unix.SOCK_DGRAM) }

// StreamSocket is Socket for TCP.
func (e Endpoint) StreamSocket() (int, error) { return e.socket(unix.SOCK_STREAM) }

func (e Endpoint) socket(socketType int) (int, error) {
	family := unix.AF_INET6
	if e.Addr().Is4() {
		family = unix.AF_INET
	}
	return fds.Socket(family, socketType|unix.SOCK_NONBLOCK, 0)
}

// name returns an abstract name that belongs to the endpoint. The join socket's name has no version
// or user in it, so that processes that can't share the endpoint still meet there and can say why.
func (e Endpoint) name(part any) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: fmt.Sprintf("@softverbs/%v/%v", e.AddrPort, part)}
}

func (e Endpoint) inUse(why string) error {
	other := "another address"
	if e.Addr().Is4() && e.Addr().IsLoopback() {
		next := e.Addr().As4()
		next[3] = next[3]%254 + 1
		other += ", such as " + netip.AddrFrom4(next).String() + ","
	}
	return errs.New(unix.EADDRINUSE, "UDP port %d on %v is %s: use %s or another --udp-port", e.Port(), e.Addr(), why, other)
}

// tryBind fails unless the endpoint is entirely free.
func (e Endpoint) tryBind() error {
	fd, err := e.Socket()
	if err != nil {
		return err
	}
	defer fds.Close(fd)
	return unix.Bind(fd, e.Sockaddr())
}
