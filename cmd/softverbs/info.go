package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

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
	HostAddrs    []string       `json:"host_addrs"`
	Capabilities map[string]any `json:"capabilities"`
}

func newInfo() *cobra.Command {
	cmd := &cobra.Command{
		Use: "info", Short: "Show the device, addresses and capabilities", Args: cobra.NoArgs,
		Example: "  softverbs info\n  softverbs info --profile cx7 --json",
	}
	device := settingFlags(cmd, func(s settings.Setting) bool { return !s.Traffic })
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		shard, err := device.OpenShard()
		if err != nil {
			return err
		}
		defer shard.Close()
		shard.Lock()
		link := shard.Info()
		mtu := shard.NIC.MTU()
		shard.Unlock()
		info := deviceInfo{
			Profile: shard.Caps.Profile, Addr: link.Addr, GID: netip.AddrFrom16(link.Addr.As16()).String(), UDPPort: link.Port,
			Interface: link.Interface, MTU: mtu, Link: cmp.Or(device.Link, "auto"),
			HostAddrs: hostaddr.Usable(), Capabilities: capabilityValues(shard.Caps),
		}
		heading := table([][]string{
			{"profile", info.Profile},
			{"address", fmt.Sprintf("%v on %s, UDP port %d", info.Addr, info.Interface, info.UDPPort)},
			{"GID", info.GID + " (RoCEv2)"},
			{"MTU", strconv.Itoa(info.MTU)},
			{"link", info.Link},
			{"--addr takes", strings.Join(info.HostAddrs, ", ")},
		})
		var rows [][]string
		for _, field := range verbs.Fields() {
			rows = append(rows, []string{field.Key, field.Description, capabilityText(field, shard.Caps)})
		}
		return report(cmd, *asJSON, info, heading+"\n\n"+table(rows))
	}
	return cmd
}
