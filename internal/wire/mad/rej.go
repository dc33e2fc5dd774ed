package mad

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/wire"
)

// REJ rejects a connection, or abandons one that is not yet established.
type REJ struct {
	IDs
	Subject Subject
	Reason  Reason
	// The additional reject information (ARI), which only two reasons carry here.
	GUID uint64 // with ReasonTimeout: the sender's, as it may not know the receiver's ID
	MTU  int    // with ReasonInvalidMTU: the largest acceptable, or 0

	Private [148]byte
}

func (*REJ) attribute() uint16 { return attrREJ }

func (m *REJ) encode(b []byte) {
	m.IDs.encode(b)
	b[8] = uint8(m.Subject) << 6
	be.PutUint16(b[10:], uint16(m.Reason))
	switch {
	case m.Reason == ReasonTimeout:
		b[9] = 8 << 1
		be.PutUint64(b[12:], m.GUID)
	case m.Reason == ReasonInvalidMTU && m.MTU != 0:
		b[9] = 1 << 1
		b[12] = wire.MTUCode(m.MTU) << 4
	}
	copy(b[84:], m.Private[:])
}

func (m *REJ) decode(b []byte) {
	m.IDs.decode(b)
	m.Subject = Subject(b[8] >> 6)
	m.Reason = Reason(be.Uint16(b[10:]))
	switch {
	case m.Reason == ReasonTimeout:
		m.GUID = be.Uint64(b[12:])
	case m.Reason == ReasonInvalidMTU && b[9]>>1 != 0:
		m.MTU = wire.MTUBytes(b[12] >> 4)
	}
	copy(m.Private[:], b[84:])
}

// Reason is why a connection was rejected.
type Reason uint16

// The reasons that softverbs gives.
const (
	ReasonNoQP             Reason = 1
	ReasonNoResources      Reason = 3
	ReasonTimeout          Reason = 4
	ReasonUnsupported      Reason = 5
	ReasonInvalidCommID    Reason = 6
	ReasonNoListener       Reason = 8
	ReasonInvalidTransport Reason = 9
	ReasonStale            Reason = 10
	ReasonInvalidGID       Reason = 12
	ReasonInvalidMTU       Reason = 26
	ReasonConsumer         Reason = 28
)

var reasonText = [...]string{
	1: "no queue pair is available", 2: "no end-to-end context is available",
	3: "too many connections are waiting, or resources ran out", 4: "the peer gave up waiting",
	5: "the request is not supported", 6: "the peer doesn't know this connection",
	7: "the communication instance is invalid", 8: "nobody is listening on that port",
	9: "the transport type is not accepted", 10: "the connection is stale",
	11: "the reliable datagram channel doesn't exist", 12: "the GID is not accepted",
	13: "the LID is not accepted", 14: "the service level is not accepted",
	15: "the traffic class is not accepted", 16: "the hop limit is not accepted",
	17: "the packet rate is not accepted", 18: "the alternate GID is not accepted",
	19: "the alternate LID is not accepted", 20: "the alternate service level is not accepted",
	21: "the alternate traffic class is not accepted", 22: "the alternate hop limit is not accepted",
	23: "the alternate packet rate is not accepted", 24: "redirected to another port and manager",
	25: "redirected to another port", 26: "the path MTU is not accepted",
	27: "too few responder resources", 28: "refused by the application",
	29: "the RNR retry count is not accepted", 30: "the communication ID is in use",
	31: "the class version is not supported", 32: "the flow label is not accepted",
	33: "the alternate flow label is not accepted", 35: "a vendor option is not supported",
}

func (r Reason) String() string {
	if int(r) < len(reasonText) && reasonText[r] != "" {
		return fmt.Sprintf("%s (reason %d)", reasonText[r], uint16(r))
	}
	return fmt.Sprintf("reason %d", uint16(r))
}
