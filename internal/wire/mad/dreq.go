package mad

import "github.com/softverbs/softverbs/internal/wire"

// DREQ ends a connection. rdma_cm gives it no private data.
type DREQ struct {
	IDs
	RemoteQPN wire.QPN
}

func (*DREQ) attribute() uint16 { return attrDREQ }

func (m *DREQ) encode(b []byte) {
	m.IDs.encode(b)
	put24(b[8:], m.RemoteQPN)
}

func (m *DREQ) decode(b []byte) {
	m.IDs.decode(b)
	m.RemoteQPN = get24[wire.QPN](b[8:])
}

// DREP answers a DREQ.
type DREP struct{ IDs }

func (*DREP) attribute() uint16 { return attrDREP }
