package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/rdma"
)

const (
	// unusedPort is an RDMA port at which no program is likely to listen.
	unusedPort   = 9
	peerPatience = 3 * time.Second
)

// checkPeer asks a host for a connection. Any RoCE stack refuses it, which shows that packets pass
// both ways with their checksums intact.
func checkPeer(ctx context.Context, device settings.Device, name string) []Finding {
	const check = "peer"
	ctx, cancel := context.WithTimeout(ctx, peerPatience)
	defer cancel()
	addrs, err := hostaddr.LookUp(ctx, name)
	if err != nil {
		return []Finding{{check, Fault, err.Error(), "give the peer's IP address, with no port"}}
	}
	peer := addrs[0].Unmap()
	host, _ := netdev.Read() // The check of the loopback interface reports the error.
	if host.Owner(peer) != nil {
		return []Finding{fine(check, "%v is this host", peer)}
	}
	source, err := host.Source(peer)
	if err != nil {
		return []Finding{{check, Fault, fmt.Sprintf("there is no route to %v: %v", peer, err), "check the address, and ip route"}}
	}
	if device.Addr == "" {
		device.Addr = source.String()
	}
	shard, err := device.OpenShard()
	if err != nil {
		return []Finding{failedToOpen(err)}
	}
	own := bridge.Wrap(shard).(*rdma.Device)
	defer own.Close()
	return []Finding{knock(ctx, own, peer), checkRoute(host, peer, own.MTU())}
}

func knock(ctx context.Context, own *rdma.Device, peer netip.Addr) Finding {
	const check = "peer"
	// Closing the device ends a connection that is accepted after all.
	_, err := own.Dial(ctx, net.JoinHostPort(peer.String(), fmt.Sprint(unusedPort)), rdma.ConnOptions{})
	if _, rejected := errors.AsType[*rdma.RejectedError](err); rejected || err == nil {
		return fine(check, "an RDMA device at %v answers %v", peer, own.Addr())
	}
	return Finding{check, Fault, fmt.Sprintf("no RDMA device at %v answers: %v", peer, err),
		"keep a device open there, as with 'softverbs bench serve --addr all', and let the UDP port through both ways; across NAT, give both sides --link tcp"}
}

// checkRoute knows of a narrow link on the way only if the routing table does.
func checkRoute(host netdev.Host, peer netip.Addr, deviceMTU int) Finding {
	const check = "route"
	routeMTU, err := host.RouteMTU(peer)
	if err != nil {
		return Finding{check, Warning, fmt.Sprintf("the kernel doesn't tell the route's MTU: %v", err), "measure it with tracepath " + peer.String()}
	}
	if fits := udp.MTUWithin(routeMTU); fits < deviceMTU {
		return Finding{check, Warning, fmt.Sprintf("the route has an MTU of %d, too small for the device's packets of %d bytes", routeMTU, deviceMTU),
			fmt.Sprintf("lower the interface's MTU to %d, or have programs use a path MTU of %d", routeMTU, fits)}
	}
	return fine(check, "the route has an MTU of %d", routeMTU)
}
