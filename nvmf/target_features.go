package nvmf

import (
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
)

// fixedFeatures have one value. The write cache is the kernel's, and is always on.
var fixedFeatures = map[nvme.Feature]uint32{
	nvme.FeatureArbitration: 7, nvme.FeaturePowerManagement: 0, nvme.FeatureTemperature: 0xFFFF,
	nvme.FeatureErrorRecovery: 0, nvme.FeatureWriteCache: 1, nvme.FeatureWriteAtomicity: 0,
}

// hasFeature leaves a discovery controller the two that it needs.
func (c *controller) hasFeature(f nvme.Feature) bool {
	return !c.subsystem.isDiscovery() || f == nvme.FeatureKeepAlive || f == nvme.FeatureAsyncEvents
}

func (c *controller) getFeature(r *request) (uint64, nvme.Status) {
	const selectMask, longHostID = 7 << 8, 1
	feature, _ := r.Feature()
	switch value, fixed := fixedFeatures[feature]; {
	case !c.hasFeature(feature) || r.CDW10&selectMask != 0:
	case fixed:
		return uint64(value), nvme.Success
	case feature == nvme.FeatureQueues:
		return uint64(nvme.QueueCounts(c.queueCount)), nvme.Success
	case feature == nvme.FeatureAsyncEvents:
		return uint64(c.eventMask), nvme.Success
	case feature == nvme.FeatureKeepAlive:
		return uint64(c.keepAlive.Milliseconds()), nvme.Success
	case feature == nvme.FeatureHostID && r.CDW11&longHostID != 0:
		return 0, r.reply(c.hostID[:])
	}
	return 0, nvme.InvalidField
}

func (c *controller) setFeature(r *request) (uint64, nvme.Status) {
	// A host may enable these events, though the health log never changes for the worse.
	const healthEvents = 0xFF
	feature, save := r.Feature()
	switch value, fixed := fixedFeatures[feature]; {
	case !c.hasFeature(feature):
	case save:
		return 0, nvme.FeatureNotSaveable
	case fixed && value == r.CDW11:
		return 0, nvme.Success
	case fixed:
		return 0, nvme.FeatureNotChangeable
	case feature == nvme.FeatureHostID, feature == nvme.FeatureQueues && len(c.queues) > 0:
		return 0, nvme.CommandSequence
	case feature == nvme.FeatureQueues && uint16(r.CDW11) != 0xFFFF && r.CDW11>>16 != 0xFFFF:
		c.queueCount = min(nvme.QueuePairs(r.CDW11), maxIOQueues)
		return uint64(nvme.QueueCounts(c.queueCount)), nvme.Success
	case feature == nvme.FeatureAsyncEvents && r.CDW11&^(healthEvents|c.events()) == 0:
		c.eventMask = r.CDW11
		c.reportEvent()
		return 0, nvme.Success
	case feature == nvme.FeatureKeepAlive:
		c.setKeepAlive(time.Duration(r.CDW11) * time.Millisecond)
		return 0, nvme.Success
	}
	return 0, nvme.InvalidField
}

// events returns the optional events that the controller has. The discovery log never changes.
func (c *controller) events() uint32 {
	if c.subsystem.isDiscovery() {
		return 0
	}
	return nvme.NotifyNamespaces
}
