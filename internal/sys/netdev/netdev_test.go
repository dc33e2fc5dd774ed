package netdev

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestTheHostIsReadWithItsChanges(t *testing.T) {
	if !local.InNamespace(t, "link set lo up", "link add near type veth peer name far", "link set near addrgenmode none mtu 2000 up",
		"addr add fe80::1/64 dev near nodad", "addr add fd00::1/64 dev near nodad", "addr add fd00::2/64 dev near", "addr add 10.0.0.1 peer 10.0.0.2 dev near") {
		return
	}
	host := must.Get(Read())
	// Without a carrier, duplicate address detection can't pass the second IPv6 address.
	if near := host.Named("near"); near.Up || near.MTU != 2000 || fmt.Sprint(near.Addrs) != "[10.0.0.1/32 fd00::1/64 fe80::1/64]" {
		t.Errorf("got %+v", near)
	}
	for addr, want := range map[string]*Interface{"127.9.9.9": host.Named("lo"), "fe80::1%near": host.Named("near"), "fe80::1%far": nil, "10.0.0.2": nil} {
		if got := host.Owner(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s belongs to %+v", addr, got)
		}
	}
	if source := must.Get(host.Source(netip.MustParseAddr("10.0.0.2"))); source.String() != "10.0.0.1" {
		t.Errorf("the route's source is %v", source)
	}

	changes := must.Get(Subscribe())
	defer fds.Close(int(changes))
	local.IP(t, "link set lo down")
	local.IP(t, "link set lo up")
	states, changed := changes.Take()
	var ups []bool
	for _, state := range states {
		if state.Loopback {
			ups = append(ups, state.Up)
		}
	}
	if !changed || fmt.Sprint(ups) != "[false true]" {
		t.Errorf("a brief outage gave %v, %v", ups, changed)
	}
}

func FuzzMessages(f *testing.F) {
	for _, kind := range []int{unix.RTM_GETLINK, unix.RTM_GETADDR} {
		batch, _ := syscall.NetlinkRIB(kind, unix.AF_UNSPEC)
		f.Add(batch)
	}
	f.Fuzz(func(t *testing.T, batch []byte) {
		host := append(Host{{Index: 1}}, parseLinks(batch)...)
		host.addAddrs(batch)
		for _, assigned := range host[0].Addrs {
			if !assigned.Addr().IsValid() {
				t.Errorf("got %v", assigned)
			}
		}
	})
}
