package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/link"
)

// resolve turns "host:port" into an address. An empty host means own, and a name means its first
// address of own's IP version.
func resolve(ctx context.Context, address string, own netip.Addr) (netip.AddrPort, error) {
	host, port, err := hostaddr.Split(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	addr, err := netip.ParseAddr(host)
	switch {
	case host == "" || err == nil && addr.IsUnspecified():
		addr = own
	case err != nil:
		found, err := hostaddr.LookUp(ctx, host)
		if err != nil {
			return netip.AddrPort{}, err
		}
		addr = found[0]
		for _, candidate := range found {
			if candidate.Unmap().Is4() == own.Is4() {
				addr = candidate
				break
			}
		}
	}
	return netip.AddrPortFrom(addr.Unmap(), port), nil
}

// LocalAddr returns the address of this host from which "host:port" is reached: the one to open a
// device on. For one of this host's own addresses it is that address. Nothing is sent.
func LocalAddr(ctx context.Context, address string) (netip.Addr, error) {
	peer, err := resolve(ctx, address, link.Loopback)
	if err != nil {
		return netip.Addr{}, err
	}
	return localAddr(peer.Addr())
}

func localAddr(peer netip.Addr) (netip.Addr, error) {
	if peer.IsLoopback() {
		return peer, nil
	}
	const anyPort = 9
	route, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(peer, anyPort)))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("find a route to %v: %w", peer, errors.Unwrap(err))
	}
	defer route.Close()
	return route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}

// shared holds the devices that Dial and Listen open, one for each address. Like a card, they stay
// for the life of the process: what was made on them may outlive any one connection.
var shared struct {
	sync.Mutex
	devices map[netip.Addr]*Device
}

func sharedDevice(addr netip.Addr) (*Device, error) {
	shared.Lock()
	defer shared.Unlock()
	if d := shared.devices[addr]; d != nil && !get(d, d.shard.Closed) {
		return d, nil
	}
	d, err := Open(Options{Addr: addr})
	if err != nil {
		return nil, err
	}
	if shared.devices == nil {
		shared.devices = map[netip.Addr]*Device{}
	}
	shared.devices[addr] = d
	return d, nil
}

// Dial connects to "host:port", with the default options, on a device that the process shares.
func Dial(ctx context.Context, address string) (*Conn, error) {
	peer, err := resolve(ctx, address, link.Loopback)
	if err != nil {
		return nil, err
	}
	local, err := localAddr(peer.Addr())
	if err != nil {
		return nil, err
	}
	d, err := sharedDevice(local)
	if err != nil {
		return nil, err
	}
	return d.Dial(ctx, peer.String(), ConnOptions{})
}

// Listen takes connections at "host:port", on a device that the process shares. Port 0 picks a free
// one. An empty or wildcard host means every address of this host, for its own programs only: to take
// connections from other hosts, name an address, or [Open] a device with [Options].Addrs.
func Listen(address string) (*Listener, error) {
	wildcard := netip.IPv4Unspecified()
	local, err := resolve(context.Background(), address, wildcard)
	if err != nil {
		return nil, err
	}
	deviceAddr := local.Addr()
	if deviceAddr == wildcard {
		deviceAddr = link.Loopback
	}
	d, err := sharedDevice(deviceAddr)
	if err != nil {
		return nil, err
	}
	return d.listenAt(local)
}
