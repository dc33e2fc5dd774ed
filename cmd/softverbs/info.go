package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/verbs"
)

func init() { commands = append(commands, newInfo) }

type deviceInfo struct {
	Profile   string     `json:"profile"`
	Addr      netip.Addr `json:"addr"`
	GID       string     `json:"gid"`
	UDPPort   uint16     `json:"udp_port"`
	Interface string     `json:"interface"`
	MTU       int        `json:"mtu"`
	Link      string     `json:"link"`
	// HostAddrs are the addresses that a device can be opened on.
	HostAddrs []string `json:"host_addrs"`
	// Devices are those that a program under run or env gets.
	Devices      []listedDevice `json:"devices"`
	Capabilities map[string]any `json:"capabilities"`
}

type listedDevice struct {
	Name      string       `json:"name"`
	Interface string       `json:"interface"`
	Up        bool         `json:"up"`
	Addrs     []netip.Addr `json:"addrs"`
	// LocalOnly says that no other host can reach the device.
	LocalOnly bool `json:"local_only"`
}

func (d listedDevice) String() string {
	text := d.Interface
	if !d.Up {
		text += " (down)"
	}
	if d.LocalOnly {
		text += " (this host only)"
	}
	return text + ": " + strings.Trim(fmt.Sprint(d.Addrs), "[]")
}

// listDevices divides a port's addresses by interface, as the C library does.
func listDevices(port *device.Port) (devices []listedDevice) {
	for i, own := range port.Interfaces() {
		addrs := slices.DeleteFunc(port.Addrs(), func(addr netip.Addr) bool { return !port.LocalOnly && port.Interface(addr) != own })
		devices = append(devices, listedDevice{fmt.Sprint("softverbs", i), own.Name, own.Up, addrs, port.LocalOnly})
	}
	return devices
}

func newInfo() *cobra.Command {
	cmd := &cobra.Command{
		Use: "info", Short: "Show the device, addresses and capabilities", Args: cobra.NoArgs,
		Example: "  softverbs info\n  softverbs info --profile cx7 --json",
	}
	chosen := settingFlags(cmd, func(s settings.Setting) bool { return !s.Traffic })
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		shard, err := chosen.OpenShard()
		if err != nil {
			return err
		}
		defer shard.Close()
		shard.Lock()
		link := shard.Info()
		mtu := shard.NIC.MTU()
		devices := listDevices(shard.Port)
		shard.Unlock()
		info := deviceInfo{
			Profile: shard.Caps.Profile, Addr: link.Addr, GID: netip.AddrFrom16(link.Addr.As16()).String(), UDPPort: link.Port,
			Interface: link.Interface, MTU: mtu, Link: cmp.Or(chosen.Link, "auto"),
			Devices: devices, HostAddrs: hostaddr.Usable(), Capabilities: capabilityValues(shard.Caps),
		}
		heading := [][]string{
			{"profile", info.Profile},
			{"address", fmt.Sprintf("%v on %s, UDP port %d", info.Addr, info.Interface, info.UDPPort)},
			{"GID", info.GID + " (RoCEv2)"},
			{"MTU", strconv.Itoa(info.MTU)},
			{"link", info.Link},
			{"--addr takes", strings.Join(info.HostAddrs, ", ") + ", an interface's name, or all"},
		}
		for _, listed := range devices {
			heading = append(heading, []string{listed.Name, listed.String()})
		}
		var rows [][]string
		for _, field := range verbs.Fields() {
			rows = append(rows, []string{field.Key, field.Description, capabilityText(field, shard.Caps)})
		}
		return report(cmd, *asJSON, info, table(heading)+"\n\n"+table(rows))
	}
	return cmd
}
