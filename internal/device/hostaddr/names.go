package hostaddr

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Split parses "host:port".
func Split(address string) (host string, port uint16, err error) {
	host, portText, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, errs.Invalid("%q is not an address: type HOST:PORT, such as 127.0.0.1:7471 or [::1]:7471", address)
	}
	return host, uint16(number), nil
}

// LookUp returns the addresses of a host name. It knows localhost without asking, since a minimal
// container has no /etc/hosts.
func LookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	if strings.EqualFold(host, "localhost") {
		return []netip.Addr{link.Loopback, netip.IPv6Loopback()}, nil
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, fmt.Errorf("find host %q: %w", host, err)
	}
	return found, nil
}

// Usable returns the addresses that a device can be opened on.
func Usable() []string {
	usable := []string{}
	all, _ := net.InterfaceAddrs() // a sandbox may hide them
	for _, addr := range all {
		if network, ok := addr.(*net.IPNet); ok && !network.IP.IsLinkLocalUnicast() {
			usable = append(usable, network.IP.String())
		}
	}
	return usable
}
