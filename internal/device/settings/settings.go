// Package settings is how users describe a device: by the commands' flags, or by environment
// variables, which also carry the description to child processes and to the C library.
package settings

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/fault"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Device holds each setting as the user typed it; empty means the default.
type Device struct {
	Profile, Addr, Group, UDPPort, Link, SocketBuffer string
	Faults, CheckFlush, Explain, Capture, Shards      string
	Fabric, Trace, Allow, PeerTimeout, NoFastPath     string
}

// Setting is one of a Device's fields.
type Setting struct {
	// Flag is the name on the command line. Usage puts the value's name in back quotes.
	Flag, Usage string
	Value       *string
	// Switch says that the flag takes no value, and List that it adds up when it is repeated.
	Switch, List bool
	// Traffic says that the setting matters only once packets flow.
	Traffic bool
	// Programs says that only the C library takes the setting.
	Programs bool

	parse func(p *parsed, text string) error
}

// Variable returns the setting's environment variable.
func (s Setting) Variable() string {
	return prefix + strings.ToUpper(strings.ReplaceAll(s.Flag, "-", "_"))
}

// source names what the user typed to set the value.
func (s Setting) source() string {
	if os.Getenv(s.Variable()) == *s.Value {
		return s.Variable()
	}
	return "--" + s.Flag
}

// Settings lists the fields.
func (d *Device) Settings() []Setting {
	return []Setting{{
		Flag: "profile", Value: &d.Profile, parse: (*parsed).profile,
		Usage: "device `PROFILE`: a name from 'softverbs profiles', or a TOML file",
	}, {
		Flag: "addr", Value: &d.Addr, parse: (*parsed).addrs, List: true,
		Usage: "take traffic from other hosts at `ADDR`: an IP address, an interface's name or all; may be repeated (default this host only, or the address that reaches the peer)",
	}, {
		Flag: "allow", Value: &d.Allow, parse: (*parsed).allow, List: true, Traffic: true,
		Usage: "take traffic only from `CIDR`, a network or an address; may be repeated (default any)",
	}, {
		Flag: "group", Value: &d.Group, parse: (*parsed).group,
		Usage: "share addresses with root and the users in `GROUP`, if they name it too",
	}, {
		Flag: "udp-port", Value: &d.UDPPort, parse: (*parsed).udpPort,
		Usage: "UDP `PORT` of RoCEv2, and TCP port of the tcp link, the same on every peer (default 4791)",
	}, {
		Flag: "link", Value: &d.Link, parse: (*parsed).link,
		Usage: "`LINK` to peers: udp, shm, tcp, or auto for shm on this host and udp elsewhere (default auto)",
	}, {
		Flag: "peer-timeout", Value: &d.PeerTimeout, parse: (*parsed).peerTimeout, Traffic: true,
		Usage: "wait at least `TIME` for a silent peer, such as 10m for one in a debugger on another host",
	}, {
		Flag: "socket-buffer", Value: &d.SocketBuffer, parse: (*parsed).socketBuffer, Traffic: true,
		Usage: "limit the socket's buffers to `SIZE`, as net.core.rmem_max does",
	}, {
		Flag: "faults", Value: &d.Faults, parse: (*parsed).faultList, Traffic: true, List: true,
		Usage: "inject `FAULTS`, such as loss=1%,reorder=1%,delay=2ms,seed=7 ('softverbs help faults' lists them)",
	}, {
		Flag: "check-flush", Value: &d.CheckFlush, parse: (*parsed).checkFlushSwitch, Traffic: true, Switch: true,
		Usage: "report persistent memory that is unflushed at an ATOMIC WRITE or a disconnect",
	}, {
		Flag: "explain", Value: &d.Explain, parse: (*parsed).explainSwitch, Traffic: true, Switch: true,
		Usage: "say why each request, call or packet fails, and the likely fix",
	}, {
		Flag: "capture", Value: &d.Capture, parse: (*parsed).captureFile, Traffic: true,
		Usage: "record the device's packets in `FILE`, for Wireshark",
	}, {
		Flag: "fabric", Value: &d.Fabric, parse: (*parsed).anyPath, Traffic: true,
		Usage: "join the fabric in `DIR`, which 'softverbs fabric' can partition and cut the power of",
	}, {
		Flag: "trace", Value: &d.Trace, parse: (*parsed).anyPath, Traffic: true,
		Usage: "append a timeline of requests, packets and faults to `FILE`, for Perfetto",
	}, {
		Flag: "shards", Value: &d.Shards, parse: (*parsed).shards, Traffic: true, Programs: true,
		Usage: "spread each process's queues over `N` cores, for a program with threads (default 1)",
	}, {
		Flag: "no-fast-path", Value: &d.NoFastPath, parse: (*parsed).noFastPathSwitch, Traffic: true, Programs: true, Switch: true,
		Usage: "leave short messages on this host to the general code, to see whether the fast path is at fault",
	}}
}

// OpenShard starts the device with one shard.
func (d Device) OpenShard() (*device.Shard, error) {
	d.Shards = ""
	faults, _ := fault.ParseFaults(d.Faults) // Open reports the error.
	if i := slices.IndexFunc(faults.Failures, fault.Failure.NeedsLibrary); i >= 0 {
		return nil, errs.Invalid("%v works only under 'softverbs run', since this command makes no such call", faults.Failures[i])
	}
	dev, err := d.Open(false)
	if err != nil {
		return nil, err
	}
	return dev.First(), nil
}

// Addrs returns the items of the Addr setting.
func (d Device) Addrs() []string {
	if d.Addr == "" {
		return nil
	}
	return strings.Split(d.Addr, ",")
}

// pointOutSlips tells the user of mistyped variables, which would do nothing.
var pointOutSlips = sync.OnceFunc(func() {
	for _, slip := range mistyped(os.Environ()) {
		fmt.Fprintln(os.Stderr, "softverbs:", slip)
	}
})

// Open starts one device with all the addresses that the settings name. oneOfSeveral is that of
// device.Config.
func (d Device) Open(oneOfSeveral bool) (*device.Device, error) {
	pointOutSlips()
	c, err := d.Config()
	if err != nil {
		return nil, err
	}
	c.OneOfSeveral = oneOfSeveral
	dev, err := device.Open(c)
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		if usable := hostaddr.Usable(); len(usable) > 0 {
			err = fmt.Errorf("%w: this host has %s", err, strings.Join(usable, ", "))
		}
	}
	return dev, err
}
