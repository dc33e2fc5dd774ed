package nvme

import "fmt"

// Port is the connection manager port of NVMe over RDMA.
const Port = 4420

// CMRequest is the private data of a host's connection request.
type CMRequest struct {
	RecordFormat   uint16 // 0
	QueueID        uint16
	ReceiveEntries uint16
	SendEntries0   uint16 // zero-based
	ControllerID   uint16
	_              [22]byte
}

// CMAccept is the private data with which a target accepts.
type CMAccept struct {
	RecordFormat   uint16
	ReceiveEntries uint16
	_              [28]byte
}

// CMReject is the private data with which a target rejects.
type CMReject struct {
	RecordFormat uint16
	Status       CMStatus
}

// CMStatus is the reason for a CMReject. It is an error.
type CMStatus uint16

// The reasons.
const (
	CMInvalidLength CMStatus = 1 + iota
	CMInvalidFormat
	CMInvalidQueueID
	CMInvalidSendSize
	CMInvalidReceiveSize
	CMNoResources
	CMInvalidIRD
	CMInvalidORD
	CMInvalidControllerID
)

var cmStatusTexts = [...]string{
	CMInvalidLength:       "the private data has the wrong length",
	CMInvalidFormat:       "the private data has an unknown format",
	CMInvalidQueueID:      "invalid queue ID",
	CMInvalidSendSize:     "invalid size for the host's send queue",
	CMInvalidReceiveSize:  "invalid size for the host's receive queue",
	CMNoResources:         "the target is out of resources",
	CMInvalidIRD:          "invalid inbound RDMA READ depth",
	CMInvalidORD:          "invalid outbound RDMA READ depth",
	CMInvalidControllerID: "invalid controller ID",
}

func (s CMStatus) Error() string {
	if s == 0 || int(s) >= len(cmStatusTexts) {
		return fmt.Sprintf("NVMe reject reason %d", uint16(s))
	}
	return cmStatusTexts[s]
}
