package nvme

// Feature is a controller setting. Its value is CDW11 of a Set Features, and the result of a Get.
type Feature uint8

// The features.
const (
	FeatureArbitration     Feature = 0x01
	FeaturePowerManagement Feature = 0x02
	FeatureTemperature     Feature = 0x04
	FeatureErrorRecovery   Feature = 0x05
	FeatureWriteCache      Feature = 0x06
	FeatureQueues          Feature = 0x07 // see QueueCounts
	FeatureWriteAtomicity  Feature = 0x0A
	FeatureAsyncEvents     Feature = 0x0B
	FeatureKeepAlive       Feature = 0x0F // in milliseconds
	FeatureHostID          Feature = 0x81 // in the command's data
)

// GetFeature returns the command that reads a feature's current value.
func GetFeature(f Feature) Command {
	c := NewCommand(OpGetFeatures, 0)
	c.CDW10 = uint32(f)
	return c
}

// SetFeature returns the command that changes a feature.
func SetFeature(f Feature, value uint32) Command {
	c := NewCommand(OpSetFeatures, 0)
	c.CDW10 = uint32(f)
	c.CDW11 = value
	return c
}

// Feature returns the feature of a Get or Set Features, and whether a Set asks to save it.
func (c *Command) Feature() (f Feature, save bool) { return Feature(c.CDW10), c.CDW10>>31 != 0 }

// QueueCounts returns the value of FeatureQueues for this many I/O queue pairs.
func QueueCounts(pairs int) uint32 { return uint32(uint16(pairs-1)) * 0x10001 }

// QueuePairs returns how many I/O queue pairs a value of FeatureQueues allows.
func QueuePairs(value uint32) int { return int(min(value>>16, value&0xFFFF)) + 1 }
