package nvmf

import (
	"slices"

	"github.com/softverbs/softverbs/internal/nvme"
)

const model, firmware = "softverbs", "1"

// reply gives the host a result of fixed length.
func (r *request) reply(result []byte) nvme.Status {
	if len(r.data) != len(result) {
		return nvme.InvalidSGLLength
	}
	copy(r.data, result)
	return nvme.Success
}

func (c *controller) identify(r *request) nvme.Status {
	s := c.subsystem
	namespace := s.drive.inner.Namespace(r.NSID)
	switch cns := r.CNS(); {
	case cns == nvme.CNSController:
		return r.reply(nvme.Bytes(c.identity()))
	case s.isDiscovery() || cns > nvme.CNSDescriptors:
		return nvme.InvalidField
	case cns == nvme.CNSActiveNamespaces && r.NSID < nvme.AllNamespaces-1:
		var list nvme.NamespaceList
		copy(list[:], slices.DeleteFunc(s.drive.inner.IDs(), func(id uint32) bool { return id <= r.NSID }))
		return r.reply(nvme.Bytes(&list))
	case r.NSID == 0 || r.NSID > maxNamespaces || cns == nvme.CNSDescriptors && namespace == nil:
		return nvme.InvalidNamespace
	case cns == nvme.CNSDescriptors:
		list := make([]byte, nvme.IdentifySize)
		nvme.PutUUIDDescriptor(list, namespace.Info().UUID)
		return r.reply(list)
	}
	var id nvme.IdentifyNamespace
	if namespace != nil {
		id = namespace.Identify()
		if s.offloadOnly {
			id.Deallocation = 0
		}
	}
	return r.reply(nvme.Bytes(&id))
}

func (c *controller) identity() *nvme.IdentifyController {
	s := c.subsystem
	// Offloaded commands pass software by, so traffic can't stand in for Keep Alive.
	id := &nvme.IdentifyController{
		MaxTransferShift: transferShift, ControllerID: c.id, Version: nvme.Version13, ControllerType: nvme.ControllerDiscovery,
		AsyncEvents: c.events(), Attributes: nvme.AttributeHostID128, AsyncEventLimit0: maxAsyncEvents - 1,
		LogAttributes: nvme.LogHasOffsets, KeepAliveUnit: 1, MaxCommands: maxEntries,
		SGLSupport: nvme.HasSGLs | nvme.HasKeyedSGLs | nvme.HasInCapsule, Subsystem: nvme.MakeNQN(s.nqn),
	}
	nvme.PutText(id.Serial[:], s.serial)
	nvme.PutText(id.Model[:], model)
	nvme.PutText(id.Firmware[:], firmware)
	if s.isDiscovery() {
		return id
	}
	id.ControllerType = nvme.ControllerIO
	id.Multipath = nvme.MultipathControllers
	id.MaxNSID = maxNamespaces
	id.AbortLimit0 = 3
	id.ErrorEntries0 = maxErrors - 1
	id.FirmwareUpdates = nvme.FirmwareOneReadOnlySlot
	id.LogAttributes |= nvme.LogSMARTPerNamespace | nvme.LogHasEffects
	id.CommandSizes = nvme.StandardCommandSizes
	id.CompletionSizes = nvme.StandardCompletionSizes
	id.WriteCache = nvme.HasWriteCache
	id.CommandCapsule16 = capsuleSize / 16
	id.ReplyCapsule16 = nvme.CompletionSize / 16
	id.MaxDescriptors = 1
	if !s.offloadOnly {
		id.IOCommands = nvme.HasDatasetManagement | nvme.HasWriteZeroes
	}
	return id
}
