package main

// #include "boundary.h"
import "C"

import (
	"net"
	"slices"
	"sync"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// The engine's locks, in the order in which they are taken:
//
//  1. engineLock.
//  2. Each open device's shards, in the order of openDevices.
//  3. The mutex of one thing that several shards reach, such as an eventQueue.
//
// Posting, polling and a shard's own progress take one shard's lock and no other of the first two
// kinds. Every other entry point takes "all locks", which are all of the first two kinds. Unless its
// declaration says otherwise, a variable or a field of this package is written only with all locks,
// so any one of them is enough to read it.
var engineLock sync.Mutex

// openDevices holds the devices that the program has used. They stay open until it exits.
var openDevices []*openDevice

// locked runs the body of an entry point with all locks.
func locked(body func() error) C.int {
	lockAll()
	defer unlockAll((*device.Device).Unlock)
	return errno(body())
}

// lockedQuietly is locked for a body that sends nothing.
func lockedQuietly(body func() error) C.int {
	lockAll()
	defer unlockAll((*device.Device).UnlockQuietly)
	return errno(body())
}

func lockAll() {
	engineLock.Lock()
	for _, dev := range openDevices {
		dev.Lock()
	}
}

func unlockAll(unlock func(*device.Device)) {
	for _, dev := range slices.Backward(openDevices) {
		unlock(dev.Device)
	}
	engineLock.Unlock()
}

// openDevice is the Go half of an ibv_device. All of a process's contexts on the device share it.
type openDevice struct {
	*device.Device
	c    *C.struct_sv_device
	caps *verbs.Caps
	port *device.Port
	// nic is the first shard's. It makes every object but a QP, whose shard is chosen for it.
	nic      *transport.NIC
	contexts map[*C.struct_ibv_context]*verbsContext
	// cmDomain is the protection domain of the rdma_cm_ids that are given none.
	cmDomain *domain
}

// listedDevices returns the C library's list, which holds the devices that aren't open too.
func listedDevices() []C.struct_sv_device { return unsafe.Slice(process.devices, process.device_count) }

// settingsOf returns the settings of a listed device, unless its interface has gone.
func settingsOf(c *C.struct_sv_device) (settings.Device, error) {
	chosen := settings.FromEnvironment()
	chosen.Addr = C.GoString(c.addrs)
	if c.interface_index != 0 {
		if _, err := net.InterfaceByIndex(int(c.interface_index)); err != nil {
			return chosen, device.ErrRemoved
		}
	}
	return chosen, nil
}

// deviceFor returns a listed device's Go half, opening the device if need be. A failure is not
// remembered, since its cause may pass. The caller has all locks, and then has the new device's too.
func deviceFor(c *C.struct_sv_device) (*openDevice, error) {
	for _, dev := range openDevices {
		if dev.c == c {
			return dev, nil
		}
	}
	chosen, err := settingsOf(c)
	if err != nil {
		return nil, err
	}
	opened, err := chosen.Open(process.device_count > 1)
	if err != nil {
		return nil, warnOnce(err)
	}
	opened.Lock()
	first := opened.First()
	dev := &openDevice{
		Device: opened, c: c, caps: first.Caps, nic: first.NIC, port: first.Port,
		contexts: map[*C.struct_ibv_context]*verbsContext{},
	}
	connectToReaper(opened)
	first.NIC.Keys.AddressSpace = addressSpace
	opened.ListObjects = dev.listObjects
	opened.OnEvent(dev.routeAsyncEvent)
	openDevices = append(openDevices, dev)
	return dev, nil
}
