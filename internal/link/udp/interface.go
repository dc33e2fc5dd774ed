package udp

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

const (
	mtuLifetime = time.Second
	// mtuOverhead is what Linux allows for headers on either family, XRC's four bytes included.
	// Allowing the same gives both ends of a wire the same MTU.
	mtuOverhead = wire.IPv6HeaderSize + wire.UDPHeaderSize + wire.MaxHeaderSize + 4 + wire.ICRCSize
)

// networkInterface is the interface that has the link's address.
type networkInterface struct {
	name   string
	index  int
	mtu    int
	readAt time.Time
}

func findInterface(addr netip.Addr) (networkInterface, error) {
	all, err := net.Interfaces()
	if err != nil {
		return networkInterface{}, fmt.Errorf("listing network interfaces: %w", err)
	}
	for _, candidate := range all {
		if zone := addr.Zone(); zone != "" && zone != candidate.Name && zone != strconv.Itoa(candidate.Index) {
			continue
		}
		if hasAddress(&candidate, addr) {
			return networkInterface{candidate.Name, candidate.Index, candidate.MTU, time.Now()}, nil
		}
	}
	return networkInterface{}, errs.New(unix.EADDRNOTAVAIL, "no network interface has the address %v", addr)
}

func hasAddress(candidate *net.Interface, addr netip.Addr) bool {
	assigned, _ := candidate.Addrs() // an interface that has just gone has none
	for _, entry := range assigned {
		network, ok := entry.(*net.IPNet)
		// A loopback interface answers to the whole of an IPv4 network.
		whole := addr.Is4() && candidate.Flags&net.FlagLoopback != 0
		if ok && (network.IP.Equal(addr.AsSlice()) || whole && network.Contains(addr.AsSlice())) {
			return true
		}
	}
	return false
}

// roceMTU returns the largest RoCE MTU that fits. It may ask the kernel, through any socket.
func (n *networkInterface) roceMTU(socket int) int {
	if time.Since(n.readAt) > mtuLifetime {
		n.readAt = time.Now()
		if request, err := unix.NewIfreq(n.name); err == nil && unix.IoctlIfreq(socket, unix.SIOCGIFMTU, request) == nil {
			n.mtu = int(request.Uint32())
		}
	}
	mtu := wire.MaxMTU
	for mtu > wire.MinMTU && mtu+mtuOverhead > n.mtu {
		mtu /= 2
	}
	return mtu
}
