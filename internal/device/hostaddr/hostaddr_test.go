package hostaddr

import (
	"net/netip"
	"testing"
)

func TestLocalhostMeansTheOwnDevice(t *testing.T) {
	for _, c := range []struct{ own, dest, to, fallback string }{
		{"192.0.2.1", "127.0.0.1", "192.0.2.1", ""},
		{"127.0.0.1", "::1", "127.0.0.1", ""},
		{"::1", "0.0.0.0", "::1", ""},
		{"127.0.0.1", "127.0.0.2", "127.0.0.2", ""},
		{"127.0.0.2", "127.0.0.1", "127.0.0.2", "127.0.0.1"},
		{"192.0.2.1", "::ffff:192.0.2.2", "192.0.2.2", ""},
		{"127.0.0.1", "192.0.2.2", "", ""},
		{"192.0.2.1", "2001:db8::1", "", ""},
	} {
		route, err := RouteTo(netip.MustParseAddr(c.own), netip.MustParseAddr(c.dest))
		to, _ := netip.ParseAddr(c.to)
		fallback, _ := netip.ParseAddr(c.fallback)
		if (err == nil) != to.IsValid() || err == nil && (route.To != to || route.Fallback != fallback) {
			t.Errorf("%+v: got %+v, %v", c, route, err)
		}
	}
}
