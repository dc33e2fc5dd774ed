package mad

import "github.com/softverbs/softverbs/internal/wire"

// REP accepts a REQ.
type REP struct {
	IDs
	GUID uint64
	QPN  wire.QPN
	PSN  wire.PSN // the first that the sender expects to receive

	ResponderResources, InitiatorDepth uint8
	AckDelay                           uint8 // a timeout code: how late the sender's ACKs may be
	RNRRetryCount                      uint8 // for the receiver's QP
	FlowControl, SRQ                   bool

	Private [196]byte
}

func (*REP) attribute() uint16 { return attrREP }

func (m *REP) encode(b []byte) {
	m.IDs.encode(b)
	put24(b[12:], m.QPN)
	put24(b[20:], m.PSN)
	b[24] = m.ResponderResources
	b[25] = m.InitiatorDepth
	b[26] = m.AckDelay<<3 | bit(m.FlowControl)
	b[27] = m.RNRRetryCount<<5 | bit(m.SRQ)<<4
	be.PutUint64(b[28:], m.GUID)
	copy(b[36:], m.Private[:])
}

func (m *REP) decode(b []byte) {
	m.IDs.decode(b)
	m.QPN = get24[wire.QPN](b[12:])
	m.PSN = get24[wire.PSN](b[20:])
	m.ResponderResources = b[24]
	m.InitiatorDepth = b[25]
	m.AckDelay = b[26] >> 3
	m.FlowControl = b[26]&1 != 0
	m.RNRRetryCount = b[27] >> 5
	m.SRQ = b[27]&0x10 != 0
	m.GUID = be.Uint64(b[28:])
	copy(m.Private[:], b[36:])
}

// RTU, "ready to use", answers a REP. rdma_cm gives it no private data.
type RTU struct{ IDs }

func (*RTU) attribute() uint16 { return attrRTU }
