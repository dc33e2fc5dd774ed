package rdma

import (
	"context"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var twoInterfaces = []string{
	"link set lo up", "link add one type veth peer name two", "link set one addrgenmode none up", "link set two addrgenmode none up",
	"addr add 10.1.0.1/24 dev one", "addr add fd01::1/64 dev one nodad", "addr add 10.2.0.1/24 dev two",
}

func openDevice(t *testing.T, addrs ...string) *Device {
	d := must.Get(Open(Options{Addrs: addrs}))
	t.Cleanup(func() { must.Do(d.Close()) })
	return d
}

func limited(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// reach connects to a listener at one of its addresses, writes to it, and returns the listener's end.
func reach(t *testing.T, from *Device, listener *Listener, host string) *Conn {
	t.Helper()
	ctx, accepted := limited(t), make(chan *Conn)
	go func() { accepted <- must.Get(listener.Accept(ctx, ConnOptions{})) }()
	dest := netip.AddrPortFrom(netip.MustParseAddr(host), listener.Addr().Port())
	client := must.Get(from.Dial(ctx, dest.String(), ConnOptions{}))
	server, memory := <-accepted, make([]byte, 2)
	target := must.Get(server.Register(memory, LocalWrite|RemoteWrite))
	must.Do(client.Do(ctx, Write(must.Get(client.Register([]byte("hi"), 0)).All(), target.Remote())))
	if server.Err() != nil || string(memory) != "hi" || server.LocalAddr() != dest || server.RemoteAddr() != client.LocalAddr() {
		t.Errorf("at %v: %q came from %v to %v", dest, memory, server.RemoteAddr(), server.LocalAddr())
	}
	return server
}

func TestTheDefaultDeviceIsReachedAtEveryAddressOfItsHost(t *testing.T) {
	if !local.InNamespace(t, twoInterfaces...) {
		return
	}
	listener, client := must.Get(Listen(":0")), openDevice(t)
	for _, host := range []string{"127.0.0.1", "::1", "10.1.0.1", "fd01::1", "10.2.0.1"} {
		reach(t, client, listener, host)
	}
	reach(t, openDevice(t, "one"), listener, "10.1.0.1")
	_, err := client.Listen(listener.Addr().Port())
	must.FailWith(t, "a second listener", err, syscall.EADDRINUSE)
	_, err = client.Dial(limited(t), "10.1.0.1:1", ConnOptions{})
	must.FailWith(t, "dialling nobody", err, syscall.ECONNREFUSED)
	_, err = client.Dial(limited(t), "10.1.0.2:1", ConnOptions{})
	must.FailWith(t, "dialling another host", err, syscall.ENETUNREACH)
}

func TestADeviceFollowsTheInterfaceThatNamesIt(t *testing.T) {
	if !local.InNamespace(t, twoInterfaces...) {
		return
	}
	both := must.Get(openDevice(t, "all").Listen(0))
	reach(t, openDevice(t, "10.1.0.1"), both, "10.1.0.1")
	reach(t, openDevice(t, "10.2.0.1"), both, "10.2.0.1")

	d := openDevice(t, "two")
	await := func(want EventType) {
		t.Helper()
		if got := must.Get(d.NextEvent(limited(t))).Type; got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
	listener := must.Get(d.Listen(0))
	local.IP(t, "addr add 10.3.0.1/24 dev two")
	await(EventGIDChange)
	if got := d.Addrs(); !slices.Equal(got, []netip.Addr{netip.MustParseAddr("10.2.0.1"), netip.MustParseAddr("10.3.0.1")}) {
		t.Errorf("the device has %v", got)
	}
	conn := reach(t, d, listener, "10.3.0.1")
	local.IP(t, "link set one down") // The other end loses its carrier.
	await(EventPortError)
	local.IP(t, "link del two")
	must.FailWith(t, "the connection", conn.Wait(limited(t)), syscall.ENODEV)
}

func TestOpenRefusesNamesThatAreNotThisHosts(t *testing.T) {
	for name, want := range map[string]syscall.Errno{
		"": syscall.EINVAL, "nonesuch0": syscall.EINVAL, "0.0.0.0": syscall.EADDRNOTAVAIL, "203.0.113.99": syscall.EADDRNOTAVAIL,
	} {
		_, err := Open(Options{Addrs: []string{name}})
		must.FailWith(t, name, err, want)
	}
}
