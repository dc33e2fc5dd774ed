package settings

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/softverbs/softverbs/internal/check"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/fault"
	"github.com/softverbs/softverbs/internal/fault/fabric"
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/fault/trace"
	"github.com/softverbs/softverbs/internal/link/allow"
	"github.com/softverbs/softverbs/internal/link/pcap"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// parsed is what the settings mean.
type parsed struct {
	config              device.Config
	faults              fault.Faults
	checkFlush, explain bool
	capture             string
}

func (d Device) parse() (p parsed, err error) {
	for _, s := range d.Settings() {
		if *s.Value == "" {
			continue
		}
		if err := s.parse(&p, *s.Value); err != nil {
			return parsed{}, errs.Invalid("%s: %v", s.source(), err)
		}
	}
	// Faults count operations, and the check follows memory, under one lock.
	if p.config.Shards > 1 && (d.Faults != "" || p.checkFlush) {
		return parsed{}, errs.Invalid("--faults and --check-flush need a single shard: leave out --shards")
	}
	return p, nil
}

// capture returns the instrument behind --capture.
func capture(path string, report func(error)) device.Instrument {
	return func(parts *device.Parts) (func(*device.Shard), error) {
		captured, err := pcap.Capture(parts.Link, path, report)
		if err != nil {
			return nil, err
		}
		parts.Link = captured
		return nil, nil
	}
}

// Config checks the settings and translates them.
func (d Device) Config() (device.Config, error) {
	p, err := d.parse()
	c, report := p.config, fault.NewReporter(os.Stderr).Report
	if p.explain {
		c.Explain = report
	}
	// The capture lies beneath the faults, and so shows what really left.
	if d.Capture != "" {
		c.Instruments = append(c.Instruments, capture(p.capture, report))
	}
	tracer := trace.New(d.Trace)
	if d.Fabric != "" {
		c.Instruments = append(c.Instruments, fabric.Join(d.Fabric, tracer.Fault))
	}
	var unflushed powercut.FlushReporter
	if p.checkFlush {
		unflushed = func(cause error, _ bool) { report(cause) }
	}
	checker, checkerErr := check.Process()
	if checker != nil && c.Shards <= 1 {
		unflushed = checker.Unflushed
	}
	if d.Faults != "" || unflushed != nil {
		c.Instruments = append(c.Instruments, fault.Inject(p.faults, unflushed, func(cause error) {
			report(cause)
			tracer.Fault(cause.Error())
		}))
	}
	// The trace lies above the faults, and so can mark the packets that they lose.
	if tracer != nil {
		c.Instruments = append(c.Instruments, tracer.Instrument)
	}
	if checker != nil {
		c.Instruments = append(c.Instruments, checker.Harshen)
	}
	return c, cmp.Or(err, checkerErr)
}

// Explainer returns a function that prints causes, or nil unless the user has asked for them.
func (d Device) Explainer() func(cause error) {
	if on, _ := config.ParseSwitch(d.Explain); !on { // Config reports the error
		return nil
	}
	return fault.NewReporter(os.Stderr).Report
}

// CutsPower says whether the faults or a fabric may cut the power.
func (d Device) CutsPower() bool {
	faults, _ := fault.ParseFaults(d.Faults) // Config reports the error
	return faults.PowerCut > 0 || d.Fabric != ""
}

func (p *parsed) profile(text string) error {
	profile, err := config.LoadProfile(text)
	p.config.Caps = &profile
	return err
}

func (p *parsed) addrs(text string) error {
	p.config.Addrs = Device{Addr: text}.Addrs()
	host, _ := netdev.Read() // Opening the device reports the error.
	for _, name := range p.config.Addrs {
		if err := hostaddr.Check(host, name); err != nil {
			return err
		}
	}
	return nil
}

func (p *parsed) allow(text string) (err error) {
	p.config.Allow, err = allow.Parse(text)
	return err
}

func (p *parsed) peerTimeout(text string) (err error) {
	p.config.PeerTimeout, err = time.ParseDuration(strings.TrimSpace(text))
	if err != nil || p.config.PeerTimeout < 0 {
		return fmt.Errorf("%q is not a time: type a number with its unit, such as 30s, 10m or 24h", text)
	}
	return nil
}

func (p *parsed) group(text string) error {
	p.config.Group = text
	_, err := unixsock.LookUpGroup(text)
	return err
}

func (p *parsed) udpPort(text string) error {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return fmt.Errorf("%q is not a port: type a number from 1 to 65535", text)
	}
	p.config.UDPPort = uint16(port)
	return nil
}

// link checks what opening a device will, since run and env open no device.
func (p *parsed) link(text string) error {
	p.config.Link = text
	return device.CheckLink(text)
}

func (p *parsed) shards(text string) (err error) {
	if p.config.Shards, err = strconv.Atoi(text); err != nil || p.config.Shards < 1 || p.config.Shards > device.MaxShards {
		return fmt.Errorf("%q is not a count of shards: type a number from 1 to %d", text, device.MaxShards)
	}
	return nil
}

func (p *parsed) socketBuffer(text string) error {
	size, err := config.ParseSize(text)
	p.config.SocketBuffer = int(size)
	return err
}

func (p *parsed) faultList(text string) (err error) {
	p.faults, err = fault.ParseFaults(text)
	return err
}

func (p *parsed) checkFlushSwitch(text string) (err error) {
	p.checkFlush, err = config.ParseSwitch(text)
	return err
}

func (p *parsed) explainSwitch(text string) (err error) {
	p.explain, err = config.ParseSwitch(text)
	return err
}

func (p *parsed) noFastPathSwitch(text string) (err error) {
	p.config.NoFastPath, err = config.ParseSwitch(text)
	return err
}

func (p *parsed) captureFile(text string) error {
	p.capture = text
	return nil
}

// anyPath leaves it to the opening of the device to find fault.
func (*parsed) anyPath(string) error { return nil }
