// Package netdev reads the network interfaces, addresses and routes of this host, which is to say of
// its network namespace, and tells when they change. It knows nothing of RDMA.
package netdev

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Interface is a network interface.
type Interface struct {
	Name       string
	Index, MTU int
	Loopback   bool
	// Up says that the interface is up and has a carrier.
	Up bool
	// Addrs holds the addresses that can be bound, IPv4 first and link-local ones last.
	Addrs []netip.Prefix
}

// Has reports whether an address is assigned to the interface.
func (i *Interface) Has(addr netip.Addr) bool {
	return slices.ContainsFunc(i.Addrs, func(assigned netip.Prefix) bool { return assigned.Addr() == addr })
}

// answersTo is Has, but a loopback interface answers to the whole of an IPv4 network.
func (i *Interface) answersTo(addr netip.Addr) bool {
	return i.Has(addr) || i.Loopback && addr.Is4() &&
		slices.ContainsFunc(i.Addrs, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// Host is the interfaces at one moment, in the order of their indexes. It is never changed.
type Host []Interface

// Named returns the interface with a name, or nil.
func (h Host) Named(name string) *Interface {
	return h.find(func(i *Interface) bool { return i.Name == name })
}

// Indexed returns the interface with an index, or nil.
func (h Host) Indexed(index int) *Interface {
	return h.find(func(i *Interface) bool { return i.Index == index })
}

// Owner returns the interface that answers to an address, or nil. A zone is a name or an index.
func (h Host) Owner(addr netip.Addr) *Interface {
	zone, plain := addr.Zone(), addr.WithZone("")
	return h.find(func(i *Interface) bool {
		return i.answersTo(plain) && (zone == "" || zone == i.Name || zone == strconv.Itoa(i.Index))
	})
}

// Assigned reports whether an address is assigned to any interface.
func (h Host) Assigned(addr netip.Addr) bool {
	return h.find(func(i *Interface) bool { return i.Has(addr) }) != nil
}

func (h Host) find(matches func(*Interface) bool) *Interface {
	for i := range h {
		if matches(&h[i]) {
			return &h[i]
		}
	}
	return nil
}

func dump(request int) (messages []byte, err error) {
	fds.Briefly(func() { messages, err = syscall.NetlinkRIB(request, unix.AF_UNSPEC) })
	return messages, err
}

// Read asks the kernel for the interfaces.
func Read() (Host, error) {
	links, err := dump(unix.RTM_GETLINK)
	if err != nil {
		return nil, fmt.Errorf("list the network interfaces: %w", err)
	}
	addrs, err := dump(unix.RTM_GETADDR)
	if err != nil {
		return nil, fmt.Errorf("list the network addresses: %w", err)
	}
	host := Host(parseLinks(links))
	slices.SortFunc(host, func(a, b Interface) int { return a.Index - b.Index })
	host.addAddrs(addrs)
	for _, i := range host {
		slices.SortStableFunc(i.Addrs, func(a, b netip.Prefix) int { return rank(a.Addr()) - rank(b.Addr()) })
	}
	return host, nil
}

func rank(addr netip.Addr) int {
	switch {
	case addr.Is4():
		return 0
	case !addr.IsLinkLocalUnicast():
		return 1
	}
	return 2
}

var native = binary.NativeEndian

// parseLinks returns the interfaces that a batch of netlink messages describes.
func parseLinks(batch []byte) (interfaces []Interface) {
	messages, _ := syscall.ParseNetlinkMessage(batch) // The kernel's are well formed.
	for _, message := range messages {
		// A bridge describes its ports in messages of its own family.
		if message.Header.Type != unix.RTM_NEWLINK || len(message.Data) < unix.SizeofIfInfomsg || message.Data[0] != unix.AF_UNSPEC {
			continue
		}
		const up = unix.IFF_UP | unix.IFF_LOWER_UP
		flags := native.Uint32(message.Data[8:])
		i := Interface{Index: int(native.Uint32(message.Data[4:])), Up: flags&up == up, Loopback: flags&unix.IFF_LOOPBACK != 0}
		attributes, _ := syscall.ParseNetlinkRouteAttr(&message)
		for _, a := range attributes {
			switch {
			case a.Attr.Type == unix.IFLA_IFNAME:
				i.Name = strings.TrimRight(string(a.Value), "\x00")
			case a.Attr.Type == unix.IFLA_MTU && len(a.Value) == 4:
				i.MTU = int(native.Uint32(a.Value))
			}
		}
		interfaces = append(interfaces, i)
	}
	return interfaces
}

// addAddrs gives the interfaces the addresses in a batch of netlink messages.
func (h Host) addAddrs(batch []byte) {
	messages, _ := syscall.ParseNetlinkMessage(batch) // The kernel's are well formed.
	for _, message := range messages {
		if message.Header.Type != unix.RTM_NEWADDR || len(message.Data) < unix.SizeofIfAddrmsg {
			continue
		}
		bits, flags := int(message.Data[1]), message.Data[2]
		owner := h.Indexed(int(native.Uint32(message.Data[4:])))
		// An address can't be bound until duplicate address detection has passed it.
		if owner == nil || flags&unix.IFA_F_TENTATIVE != 0 && flags&unix.IFA_F_OPTIMISTIC == 0 {
			continue
		}
		var addr netip.Addr
		attributes, _ := syscall.ParseNetlinkRouteAttr(&message)
		for _, a := range attributes {
			// Where there are both, IFA_ADDRESS is the far end of a point-to-point link.
			if a.Attr.Type == unix.IFA_LOCAL || a.Attr.Type == unix.IFA_ADDRESS && !addr.IsValid() {
				addr, _ = netip.AddrFromSlice(a.Value)
			}
		}
		if addr.IsValid() && !owner.Has(addr) {
			owner.Addrs = append(owner.Addrs, netip.PrefixFrom(addr, bits))
		}
	}
}
