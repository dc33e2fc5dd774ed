package main

import (
	"sync"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/preload/reaper"
)

var (
	// reaperLock guards reaperTable among devices, which update it under their own locks alone.
	reaperLock sync.Mutex
	// reaperTable is nil until a device is open.
	reaperTable *reaper.Table
)

// connectToReaper has a new device leave what must be sent if the process dies. The caller has all locks.
func connectToReaper(opened *device.Device) {
	first := opened.First()
	if reaperTable == nil {
		reaperTable = reaper.NewTable(first.Info().Port)
		powercut.OnCut(abandonReaperTable)
	}
	first.OnConnection = updateDREQ
	opened.KeepAcksIn(newAckStore)
}

// abandonReaperTable keeps the reaper silent after an injected power cut.
func abandonReaperTable(uint64) {
	reaperLock.Lock()
	defer reaperLock.Unlock()
	reaperTable.Abandon()
}

func updateDREQ(id *cm.ID) {
	reaperLock.Lock()
	defer reaperLock.Unlock()
	reaperTable.Update(id)
}

func newAckStore() device.AckStore {
	reaperLock.Lock()
	defer reaperLock.Unlock()
	if entry := reaperTable.NewAckEntry(); entry != nil {
		return entry
	}
	return nil
}
