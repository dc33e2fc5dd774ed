package main

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/rdma"
)

// deviceFlags gives a command the flags that describe its device.
func deviceFlags(cmd *cobra.Command) *settings.Device {
	return settingFlags(cmd, func(s settings.Setting) bool { return !s.Programs })
}

// programFlags is deviceFlags for a command that gives the device to other programs.
func programFlags(cmd *cobra.Command) *settings.Device {
	return settingFlags(cmd, func(settings.Setting) bool { return true })
}

// settingFlags gives a command a flag for each setting that it takes. They default to the environment.
func settingFlags(cmd *cobra.Command, takes func(settings.Setting) bool) *settings.Device {
	device := settings.FromEnvironment()
	for _, s := range device.Settings() {
		if takes(s) {
			addSetting(cmd, s)
		}
	}
	return &device
}

func addSetting(cmd *cobra.Command, s settings.Setting) {
	flag := cmd.Flags().VarPF(&settingValue{Setting: s}, s.Flag, "", s.Usage)
	// The usage text gives the default, and the variable's value is not a second one.
	flag.DefValue = ""
	if s.Switch {
		flag.NoOptDefVal = "true"
	}
}

// settingValue is a setting as a flag.
type settingValue struct {
	settings.Setting
	given bool
}

func (v *settingValue) String() string { return *v.Value }

func (v *settingValue) Set(text string) error {
	if v.List && v.given {
		text = *v.Value + "," + text
	}
	*v.Value = text
	v.given = true
	return nil
}

func (v *settingValue) Type() string {
	if v.Switch {
		return "bool"
	}
	return "string"
}

// openDevice starts the device, at addr unless --addr names another. An invalid addr means the default.
func openDevice(device *settings.Device, addr netip.Addr) (*rdma.Device, error) {
	if device.Addr == "" && addr.IsValid() {
		device.Addr = addr.String()
	}
	shard, err := device.OpenShard()
	if err != nil {
		return nil, err
	}
	return bridge.Wrap(shard).(*rdma.Device), nil
}

// openClient starts a device that reaches the peer at "host:port".
func openClient(ctx context.Context, device *settings.Device, peer string) (*rdma.Device, error) {
	local, err := rdma.LocalAddr(ctx, peer)
	if err != nil {
		return nil, err
	}
	return openDevice(device, local)
}

// openServerDevice starts a device at a server's address alone, or for a wildcard at all that --addr names.
func openServerDevice(device *settings.Device, addr netip.Addr) (*rdma.Device, error) {
	if !addr.IsUnspecified() {
		device.Addr = ""
	}
	return openDevice(device, addr)
}

// listenFlag gives a server the flag that says where it listens, and returns what gives its value.
func listenFlag(cmd *cobra.Command, port string) func(*settings.Device) string {
	listen := cmd.Flags().String("listen", "", "`HOST:PORT` to serve at (default port "+port+" of 127.0.0.1, or of all that --addr names)")
	return func(device *settings.Device) string {
		if cmd.Flags().Changed("listen") {
			return *listen
		}
		return net.JoinHostPort(device.DefaultHost(), port)
	}
}

// openServer starts a device at "host:port" and listens there. Closing the device closes both.
func openServer(ctx context.Context, device *settings.Device, listen string) (*rdma.Listener, error) {
	addr, err := device.ListenAddr(ctx, listen)
	if err != nil {
		return nil, err
	}
	d, err := openServerDevice(device, addr.Addr())
	if err != nil {
		return nil, err
	}
	listener, err := d.Listen(addr.Port())
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return listener, nil
}
