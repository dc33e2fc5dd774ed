package nvme

// The bits of FeatureAsyncEvents and IdentifyController.AsyncEvents.
const (
	NotifyNamespaces = 1 << 8
)

// The results of an Asynchronous Event Request: the log page to read, the event, and its type.
const (
	EventNamespacesChanged = uint64(LogChangedNamespaces)<<16 | 0x00<<8 | eventNotice

	eventNotice = 2
)

// NotAborted is the result of an Abort that left its command running.
const NotAborted = 1

// Abort returns the command that asks to abort another.
func Abort(queueID, commandID uint16) Command {
	c := NewCommand(OpAbort, 0)
	c.CDW10 = uint32(commandID)<<16 | uint32(queueID)
	return c
}

// Abort returns the command that an Abort names.
func (c *Command) Abort() (queueID, commandID uint16) { return uint16(c.CDW10), uint16(c.CDW10 >> 16) }
