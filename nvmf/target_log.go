package nvmf

import (
	"slices"
	"strconv"

	"github.com/softverbs/softverbs/internal/nvme"
)

func (c *controller) logPage(r *request) nvme.Status {
	asked := r.GetLog()
	if asked.Length != uint64(len(r.data)) {
		return nvme.InvalidSGLLength
	}
	page, status := c.page(asked.Page, r.NSID)
	switch {
	case status != nvme.Success:
		return status
	case asked.Offset%4 != 0 || asked.Offset > uint64(len(page)):
		return nvme.InvalidField
	case asked.Page == nvme.LogChangedNamespaces && !asked.RetainEvent:
		c.changed = nil
		c.reported = false
	}
	copy(r.data, page[asked.Offset:])
	return nvme.Success
}

func (c *controller) page(which nvme.LogPage, nsid uint32) ([]byte, nvme.Status) {
	if c.subsystem.isDiscovery() != (which == nvme.LogDiscovery) {
		return nil, nvme.InvalidLogPage
	}
	switch which {
	case nvme.LogDiscovery:
		return c.discoveryLog(), nvme.Success
	case nvme.LogErrors:
		var entries [maxErrors]nvme.ErrorEntry
		var page []byte
		copy(entries[:], c.errors)
		for i := range entries {
			page = append(page, nvme.Bytes(&entries[i])...)
		}
		return page, nvme.Success
	case nvme.LogSMART:
		return c.healthLog(nsid)
	case nvme.LogFirmware:
		log := nvme.FirmwareLog{ActiveSlot: 1}
		nvme.PutText(log.Revisions[0][:], firmware)
		return nvme.Bytes(&log), nvme.Success
	case nvme.LogChangedNamespaces:
		var list nvme.NamespaceList
		copy(list[:], slices.Sorted(slices.Values(c.changed)))
		return nvme.Bytes(&list), nvme.Success
	case nvme.LogEffects:
		return c.effectsLog(), nvme.Success
	}
	return nil, nvme.InvalidLogPage
}

// discoveryLog lists the subsystems that the host may connect to.
func (c *controller) discoveryLog() []byte {
	t := c.admin.target
	entry := nvme.DiscoveryEntry{
		Transport: nvme.TransportRDMA, AddressFamily: nvme.FamilyIPv4, SubsystemType: nvme.SubsystemNVM, PortID: 1,
		ControllerID: nvme.AnyController, AdminEntries: adminEntries,
		QPType: nvme.QPConnected, Provider: nvme.ProviderRoCEv2, CMService: nvme.CMServiceRDMACM,
	}
	// Of the target's addresses, the host is known to reach this one.
	addr := c.admin.local
	if addr.Is6() {
		entry.AddressFamily = nvme.FamilyIPv6
	}
	nvme.PutText(entry.Address[:], addr.String())
	nvme.PutText(entry.Service[:], strconv.Itoa(int(t.Addr().Port())))
	header := nvme.DiscoveryHeader{Generation: 1}
	page := make([]byte, nvme.DiscoveryRecordSize)
	for _, s := range t.subsystems {
		if s.allows(c.host) {
			entry.Subsystem = nvme.MakeNQN(s.nqn)
			page = append(page, nvme.Bytes(&entry)...)
			header.Entries++
		}
	}
	copy(page, nvme.Bytes(&header))
	return page
}

func (c *controller) healthLog(nsid uint32) ([]byte, nvme.Status) {
	d := c.subsystem.drive.inner
	ids := d.IDs()
	if nsid != 0 && nsid != nvme.AllNamespaces {
		ids = []uint32{nsid}
		if d.Namespace(nsid) == nil {
			return nil, nvme.InvalidNamespace
		}
	}
	log := nvme.SMARTLog{Spare: 100, Errors: nvme.Counter{Low: c.errorCount}}
	var read, written uint64
	for _, id := range ids {
		usage := d.Namespace(id).Usage()
		read += usage.BytesRead
		written += usage.BytesWritten
		log.Reads.Low += usage.Reads
		log.Writes.Low += usage.Writes
		log.MediaErrors.Low += usage.MediaErrors
	}
	log.UnitsRead.Low = (read + nvme.DataUnit - 1) / nvme.DataUnit
	log.UnitsWritten.Low = (written + nvme.DataUnit - 1) / nvme.DataUnit
	return nvme.Bytes(&log), nvme.Success
}

func (c *controller) effectsLog() []byte {
	var log nvme.EffectsLog
	for _, opcode := range []nvme.Opcode{
		nvme.OpGetLogPage, nvme.OpIdentify, nvme.OpAbort, nvme.OpSetFeatures, nvme.OpGetFeatures, nvme.OpAsyncEvent, nvme.OpKeepAlive,
	} {
		log.Admin[opcode] = nvme.EffectSupported
	}
	for i := range log.IO {
		switch opcode := nvme.Opcode(i); {
		case opcode == nvme.OpRead, opcode == nvme.OpFlush:
			log.IO[i] = nvme.EffectSupported
		case c.subsystem.serves(opcode):
			log.IO[i] = nvme.EffectSupported | nvme.EffectChangesBlocks
		}
	}
	return nvme.Bytes(&log)
}
