package main

// #include "boundary.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/preload/nldev"
	"github.com/softverbs/softverbs/internal/preload/sysfs"
	"github.com/softverbs/softverbs/internal/verbs"
)

// deviceView is a listed device at one moment. It needs no lock, so whoever has it can ask this
// process's own devices for their counters along with the others'.
type deviceView struct {
	c    *C.struct_sv_device
	caps *verbs.Caps
	port device.Port
}

// viewDevices opens no device, so a tool that only looks takes no address and starts no capture.
func viewDevices() (views []deviceView, err error) {
	listed := listedDevices()
	for i := range listed {
		view, err := viewDevice(&listed[i])
		if err != nil && !errors.Is(err, device.ErrRemoved) {
			return nil, err
		}
		if err == nil && !view.port.Removed {
			views = append(views, view)
		}
	}
	return views, nil
}

func viewDevice(c *C.struct_sv_device) (view deviceView, err error) {
	locked(func() error {
		for _, dev := range openDevices {
			if dev.c == c {
				dev.Refresh()
				view = deviceView{c, dev.caps, *dev.port}
				view.port.Up = dev.First().Active()
			}
		}
		return nil
	})
	if view.c != nil {
		return view, nil
	}
	chosen, err := settingsOf(c)
	if err != nil {
		return view, err
	}
	config, err := chosen.Config()
	if err != nil {
		return view, err
	}
	config.OneOfSeveral = process.device_count > 1
	port, err := device.Survey(config)
	if err != nil {
		return view, err
	}
	return deviceView{c, cmp.Or(config.Caps, new(verbs.Default())), *port}, nil
}

func (v *deviceView) name() string      { return C.GoString(&v.c.device.name[0]) }
func (v *deviceView) verbsName() string { return C.GoString(&v.c.device.dev_name[0]) }

// totals returns the counters of all processes that use the device, or have used it.
func (v *deviceView) totals() (map[string]uint64, error) {
	directory, err := sysfs.Directory()
	if err != nil {
		return nil, err
	}
	byAddr, err := monitor.Totals(directory)
	sums := map[string]uint64{}
	for addr, counts := range byAddr {
		if !v.port.Covers(addr) {
			continue
		}
		for name, count := range counts {
			sums[name] += count
		}
	}
	return sums, err
}

// keepCounters lets the device's counts outlast the process. Nothing depends on it, so it may fail.
func (dev *openDevice) keepCounters() {
	if counts := dev.Counters(); counts["packets_sent"]+counts["packets_received"] == 0 {
		return
	}
	if directory, err := sysfs.Directory(); err == nil {
		_ = dev.RecordCounters(directory)
	}
}

func (v *deviceView) inSysfs() sysfs.Device {
	d := sysfs.Device{
		Name: v.name(), VerbsName: v.verbsName(), Firmware: firmware, Profile: v.caps.Profile, Interface: v.port.Interfaces()[0].Name,
		Vendor: vendorID, PortCapabilities: portCapabilities, GUID: nodeGUID(v.c), Up: v.port.Up,
	}
	for index, addr := range v.port.GIDs {
		entry := sysfs.GID{Addr: addr, RoCEv1: v.port.IsRoCEv1(index)}
		if owner := v.port.Interface(addr); owner != nil {
			entry.Interface = owner.Name
		}
		d.GIDs = append(d.GIDs, entry)
	}
	return d
}

func presentFiles(withCounters bool) (root string, err error) {
	views, err := viewDevices()
	if err != nil {
		return "", err
	}
	var shown []sysfs.Device
	for _, view := range views {
		shown = append(shown, view.inSysfs())
	}
	root, err = sysfs.Present(shown)
	if err != nil || !withCounters {
		return root, err
	}
	for _, view := range views {
		totals, err := view.totals()
		if err == nil {
			err = sysfs.ShowCounters(root, view.name(), totals)
		}
		if err != nil {
			return "", err
		}
	}
	return root, nil
}

//export sv_present_files
func sv_present_files(root *C.char, size C.size_t, counters C.bool) C.int {
	path, err := presentFiles(bool(counters))
	return locked(func() error {
		if err == nil && len(path) >= int(size) {
			err = fmt.Errorf("TMPDIR: %w", syscall.ENAMETOOLONG)
		}
		if err != nil {
			return warnOnce(fmt.Errorf("can't show the devices in /sys: %w", err))
		}
		copy(unsafe.Slice(as[byte](root), size), path+"\x00")
		return nil
	})
}

func (v *deviceView) inNetlink() nldev.Device {
	netdev := v.port.Interfaces()[0]
	return nldev.Device{
		Index: uint32(v.c.index), Name: v.name(), VerbsName: v.verbsName(), Firmware: firmware, GUID: nodeGUID(v.c),
		Capabilities: uint64(capabilityFlags(v.caps)), Up: v.port.Up, Interface: netdev.Name, InterfaceIndex: uint32(netdev.Index),
		Counters: func() (map[string]uint64, error) {
			totals, err := v.totals()
			return sysfs.HardwareCounters(totals), err
		},
		Resources: func() ([]monitor.Resource, error) { return monitor.Resources(v.port.Covers) },
	}
}

//export sv_answer_netlink
func sv_answer_netlink(port C.uint32_t, request unsafe.Pointer, length C.size_t) C.int {
	views, err := viewDevices()
	if err != nil {
		return locked(func() error { return warnOnce(err) })
	}
	var devices []nldev.Device
	for _, view := range views {
		devices = append(devices, view.inNetlink())
	}
	return errno(nldev.Deliver(uint32(port), nldev.Answer(devices, uint32(port), C.GoBytes(request, C.int(length)))))
}
