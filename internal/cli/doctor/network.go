package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/sys/kernel"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/wire"
)

func checkLoopback() Finding {
	const check = "loopback"
	host, err := netdev.Read()
	if err != nil {
		return Finding{check, Fault, err.Error(), "let the sandbox open NETLINK_ROUTE sockets"}
	}
	if !slices.ContainsFunc(host, func(i netdev.Interface) bool { return i.Loopback && i.Up }) {
		return Finding{check, Fault, "the loopback interface is down", "ip link set lo up"}
	}
	return fine(check, "the loopback interface is up")
}

// checkDevice opens the device, as a program would, and looks at its interfaces.
func checkDevice(device settings.Device) []Finding {
	shard, err := device.OpenShard()
	if err != nil {
		return []Finding{failedToOpen(err)}
	}
	defer shard.Close()
	shard.Lock()
	defer shard.Unlock()
	reach := "other hosts too"
	if shard.Port.LocalOnly {
		reach = "this host only; --addr lets others in"
	}
	info := shard.Info()
	findings := []Finding{fine("port", "a device opens on %v, UDP port %d, for %s", info.Addr, info.Port, reach)}
	for _, own := range shard.Port.Interfaces() {
		findings = append(findings, checkInterface(own))
	}
	return findings
}

func failedToOpen(err error) Finding {
	finding := Finding{"port", Fault, "no device opens: " + err.Error(), "mend the other faults first, or choose another --addr"}
	// The error of a port that is taken ends with its own advice.
	if cause, advice, found := strings.Cut(finding.Found, ": use "); found && errors.Is(err, unix.EADDRINUSE) {
		finding.Found = cause
		finding.Fix = "use " + advice
	}
	return finding
}

func checkInterface(own *netdev.Interface) Finding {
	const check = "mtu"
	mtu := udp.MTUWithin(own.MTU)
	found := fmt.Sprintf("%s has an MTU of %d, which gives RDMA packets of %d bytes", own.Name, own.MTU, mtu)
	switch {
	case !own.Up:
		return Finding{check, Fault, own.Name + " is down or has no carrier", "ip link set " + own.Name + " up, and check its cable"}
	case mtu < wire.MaxMTU:
		return Finding{check, Warning, found, "for speed, if the whole network carries jumbo frames: ip link set " + own.Name + " mtu 9000"}
	}
	return fine(check, "%s", found)
}

func checkBuffers() Finding {
	const wanted = udp.DefaultSocketBuffer
	return judgeBuffers(kernel.BufferLimit(unix.SO_RCVBUF, wanted), kernel.BufferLimit(unix.SO_SNDBUF, wanted))
}

func judgeBuffers(receive, send int) Finding {
	const check, wanted = "buffers", udp.DefaultSocketBuffer
	found := fmt.Sprintf("a socket may hold %s to receive and %s to send", humanize.IBytes(uint64(receive)), humanize.IBytes(uint64(send)))
	if min(receive, send) < wanted {
		return Finding{check, Warning, found + ", which slows UDP", fmt.Sprintf("on the host: sysctl -w net.core.rmem_max=%d net.core.wmem_max=%[1]d", wanted)}
	}
	return fine(check, "%s", found)
}
