// Package allow limits which addresses may talk to a device, whatever its link.
package allow

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
)

// List holds the networks whose packets a device takes. An empty one allows all.
type List []netip.Prefix

// ErrRefused is why a packet or a stream from any other address is dropped.
var ErrRefused = errors.New("--allow doesn't name that address")

// Parse reads networks and single addresses, with commas between them.
func Parse(text string) (list List, err error) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		prefix, err := netip.ParsePrefix(item)
		if addr, addrErr := netip.ParseAddr(item); addrErr == nil && addr.Zone() == "" {
			prefix = netip.PrefixFrom(addr, addr.BitLen())
		} else if err != nil {
			return nil, fmt.Errorf("%q is not a network: type an address with its prefix length, such as 10.0.0.0/24, or an address alone", item)
		}
		list = append(list, prefix)
	}
	return list, nil
}

// Has reports whether an address may talk to the device.
func (l List) Has(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	// A GID shows an IPv4 address in its mapped form, so users may well type that.
	mapped := netip.AddrFrom16(addr.As16())
	return len(l) == 0 || slices.ContainsFunc(l, func(p netip.Prefix) bool {
		return p.Contains(addr) || p.Addr().Is4In6() && p.Contains(mapped)
	})
}

// filtered is a link that delivers only what its list allows.
type filtered struct {
	link.Base
	list     List
	counters *stats.Counters
	receiver link.Receiver
}

// Filter returns a link that drops the packets of other addresses than the list's, unanswered.
func (l List) Filter(inner link.Base, counters *stats.Counters) link.Base {
	if len(l) == 0 {
		return inner
	}
	return &filtered{Base: inner, list: l, counters: counters}
}

func (f *filtered) Receive(r link.Receiver) int {
	f.receiver = r
	return f.Base.Receive(f)
}

func (f *filtered) Deliver(p *link.Packet) {
	if f.list.Has(p.Source) {
		f.receiver.Deliver(p)
		return
	}
	f.counters.Inc(stats.DroppedNotAllowed)
	f.receiver.Dropped(p.Source, ErrRefused)
}

func (f *filtered) Dropped(from netip.Addr, cause error) { f.receiver.Dropped(from, cause) }
