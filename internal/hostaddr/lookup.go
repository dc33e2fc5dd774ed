package hostaddr

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// LookUp returns the addresses of a host name. It knows localhost without asking, since a minimal
// container has no /etc/hosts.
func LookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	if strings.EqualFold(host, "localhost") {
		return []netip.Addr{localhost4, netip.IPv6Loopback()}, nil
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, fmt.Errorf("find host %q: %w", host, err)
	}
	return found, nil
}
