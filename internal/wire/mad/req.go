package mad

import "github.com/softverbs/softverbs/internal/wire"

// Transport is the kind of QP that a REQ asks for.
type Transport uint8

// The transports that softverbs connects. The other two values are RD and XRC.
const (
	RC Transport = 0
	UC Transport = 1
)

// REQ asks for a connection. Timeouts are five-bit codes, as wire.Timeout decodes them. There is
// never an alternate path.
type REQ struct {
	LocalID   uint32
	Service   uint64
	GUID      uint64
	QPN       wire.QPN
	PSN       wire.PSN // the first that the sender expects to receive
	Transport Transport

	ResponderResources, InitiatorDepth uint8
	RetryCount                         uint8 // for both QPs
	RNRRetryCount                      uint8 // for the receiver's QP
	FlowControl, SRQ                   bool

	// How long the receiver and the sender may take to answer, and how often to ask again.
	RemoteResponseTimeout, LocalResponseTimeout, MaxRetries uint8

	PKey                   uint16
	MTU                    int // 0 for a code that names none
	LocalGID, RemoteGID    [16]byte
	FlowLabel              uint32
	TrafficClass, HopLimit uint8
	AckTimeout             uint8

	Private [92]byte
}

const permissiveLID = 0xffff

func (*REQ) attribute() uint16 { return attrREQ }

func (m *REQ) encode(b []byte) {
	be.PutUint32(b, m.LocalID)
	be.PutUint64(b[8:], m.Service)
	be.PutUint64(b[16:], m.GUID)
	put24(b[32:], m.QPN)
	b[35] = m.ResponderResources
	b[39] = m.InitiatorDepth
	b[43] = m.RemoteResponseTimeout<<3 | uint8(m.Transport&3)<<1 | bit(m.FlowControl)
	put24(b[44:], m.PSN)
	b[47] = m.LocalResponseTimeout<<3 | m.RetryCount&7
	be.PutUint16(b[48:], m.PKey)
	b[50] = wire.MTUCode(m.MTU)<<4 | m.RNRRetryCount&7
	b[51] = m.MaxRetries<<4 | bit(m.SRQ)<<3
	if m.HopLimit > 1 {
		be.PutUint16(b[52:], permissiveLID)
		be.PutUint16(b[54:], permissiveLID)
	}
	copy(b[56:], m.LocalGID[:])
	copy(b[72:], m.RemoteGID[:])
	be.PutUint32(b[88:], m.FlowLabel<<12)
	b[92] = m.TrafficClass
	b[93] = m.HopLimit
	b[94] = bit(m.HopLimit <= 1) << 3 // "subnet local"
	b[95] = m.AckTimeout << 3
	copy(b[140:], m.Private[:])
}

func (m *REQ) decode(b []byte) {
	m.LocalID = be.Uint32(b)
	m.Service = be.Uint64(b[8:])
	m.GUID = be.Uint64(b[16:])
	m.QPN = get24[wire.QPN](b[32:])
	m.ResponderResources = b[35]
	m.InitiatorDepth = b[39]
	m.RemoteResponseTimeout = b[43] >> 3
	m.Transport = Transport(b[43] >> 1 & 3)
	m.FlowControl = b[43]&1 != 0
	m.PSN = get24[wire.PSN](b[44:])
	m.LocalResponseTimeout = b[47] >> 3
	m.RetryCount = b[47] & 7
	m.PKey = be.Uint16(b[48:])
	m.MTU = wire.MTUBytes(b[50] >> 4)
	m.RNRRetryCount = b[50] & 7
	m.MaxRetries = b[51] >> 4
	m.SRQ = b[51]&8 != 0
	m.LocalGID = [16]byte(b[56:])
	m.RemoteGID = [16]byte(b[72:])
	m.FlowLabel = be.Uint32(b[88:]) >> 12
	m.TrafficClass = b[92]
	m.HopLimit = b[93]
	m.AckTimeout = b[95] >> 3
	copy(m.Private[:], b[140:])
}
