// Package settings is how users describe a device: by the commands' flags, or by environment
// variables, which also carry the description to child processes and to the C library.
package settings

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/softverbs/softverbs/internal/config"
	"github.com/softverbs/softverbs/internal/engine"
	"github.com/softverbs/softverbs/internal/errs"
)

// Device holds each setting as the user typed it; empty means the default.
type Device struct {
	Profile, Addr, UDPPort, Link, SocketBuffer string
	Faults, CheckFlush, Explain, Capture       string
}

// Setting is one of a Device's fields.
type Setting struct {
	// Flag is the name on the command line. Usage puts the value's name in back quotes.
	Flag, Usage string
	Value       *string
	// Switch says that the flag takes no value.
	Switch bool
}

// Variable returns the setting's environment variable.
func (s Setting) Variable() string {
	return "SOFTVERBS_" + strings.ToUpper(strings.ReplaceAll(s.Flag, "-", "_"))
}

// Settings lists the fields.
func (d *Device) Settings() []Setting {
	return []Setting{
		{Flag: "profile", Value: &d.Profile, Usage: "device `PROFILE`: a name from 'softverbs profiles', or a TOML file"},
		{Flag: "addr", Value: &d.Addr, Usage: "the device's own `IP` address (default 127.0.0.1, or the one that reaches the peer)"},
		{Flag: "udp-port", Value: &d.UDPPort, Usage: "UDP `PORT` of RoCEv2, the same on every peer (default 4791)"},
		{Flag: "link", Value: &d.Link, Usage: "`LINK` to peers: udp, shm, or auto for shm on this host and udp elsewhere (default auto)"},
		{Flag: "socket-buffer", Value: &d.SocketBuffer, Usage: "limit the socket's buffers to `SIZE`, as net.core.rmem_max does"},
		{Flag: "faults", Value: &d.Faults, Usage: "inject `FAULTS`, such as loss=1%,reorder=1%,delay=2ms,seed=7 ('softverbs help faults' lists them)"},
		{Flag: "check-flush", Value: &d.CheckFlush, Switch: true, Usage: "report persistent memory that is unflushed at an ATOMIC WRITE or a disconnect"},
		{Flag: "explain", Value: &d.Explain, Switch: true, Usage: "say why each request, call or packet fails, and the likely fix"},
		{Flag: "capture", Value: &d.Capture, Usage: "record the device's packets in `FILE`, for Wireshark"},
	}
}

// FromEnvironment reads the SOFTVERBS_ variables.
func FromEnvironment() Device {
	var d Device
	for _, s := range d.Settings() {
		*s.Value = os.Getenv(s.Variable())
	}
	return d
}

// Environ returns NAME=value for each setting that is not the default.
func (d Device) Environ() (variables []string) {
	for _, s := range d.Settings() {
		if *s.Value != "" {
			variables = append(variables, s.Variable()+"="+*s.Value)
		}
	}
	return variables
}

// Config checks the settings and translates them.
func (d Device) Config() (c engine.Config, err error) {
	c.Link = d.Link
	if d.Profile != "" {
		profile, err := config.LoadProfile(d.Profile)
		if err != nil {
			return c, err
		}
		c.Caps = &profile
	}
	if d.Addr != "" {
		if c.Addr, err = netip.ParseAddr(d.Addr); err != nil {
			return c, errs.Invalid("--addr %q is not an IP address: type one of this host's, such as 127.0.0.1 or ::1", d.Addr)
		}
	}
	if d.UDPPort != "" {
		port, err := strconv.ParseUint(d.UDPPort, 10, 16)
		if err != nil || port == 0 {
			return c, errs.Invalid("--udp-port %q is not a port: type a number from 1 to 65535", d.UDPPort)
		}
		c.UDPPort = uint16(port)
	}
	if d.SocketBuffer != "" {
		size, err := config.ParseSize(d.SocketBuffer)
		if err != nil {
			return c, fmt.Errorf("--socket-buffer: %w", err)
		}
		c.SocketBuffer = int(size)
	}
	return c, d.addInstruments(&c)
}

// Open starts the device.
func (d Device) Open() (*engine.Device, error) {
	c, err := d.Config()
	if err != nil {
		return nil, err
	}
	return engine.Open(c)
}
