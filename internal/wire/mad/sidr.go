package mad

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/wire"
)

// SIDRREQ, a service ID resolution request, asks which UD QP serves a port.
type SIDRREQ struct {
	RequestID uint32
	PKey      uint16
	Service   uint64
	Private   [216]byte
}

func (*SIDRREQ) attribute() uint16 { return attrSIDRREQ }

func (m *SIDRREQ) encode(b []byte) {
	be.PutUint32(b, m.RequestID)
	be.PutUint16(b[4:], m.PKey)
	be.PutUint64(b[8:], m.Service)
	copy(b[16:], m.Private[:])
}

func (m *SIDRREQ) decode(b []byte) {
	m.RequestID = be.Uint32(b)
	m.PKey = be.Uint16(b[4:])
	m.Service = be.Uint64(b[8:])
	copy(m.Private[:], b[16:])
}

// SIDRREP answers a SIDRREQ.
type SIDRREP struct {
	RequestID uint32
	Status    SIDRStatus
	QPN       wire.QPN
	QKey      uint32
	Service   uint64
	Private   [136]byte
}

func (*SIDRREP) attribute() uint16 { return attrSIDRREP }

func (m *SIDRREP) encode(b []byte) {
	be.PutUint32(b, m.RequestID)
	b[4] = uint8(m.Status)
	put24(b[8:], m.QPN)
	be.PutUint64(b[12:], m.Service)
	be.PutUint32(b[20:], m.QKey)
	copy(b[96:], m.Private[:])
}

func (m *SIDRREP) decode(b []byte) {
	m.RequestID = be.Uint32(b)
	m.Status = SIDRStatus(b[4])
	m.QPN = get24[wire.QPN](b[8:])
	m.Service = be.Uint64(b[12:])
	m.QKey = be.Uint32(b[20:])
	copy(m.Private[:], b[96:])
}

// SIDRStatus is a SIDRREP's verdict.
type SIDRStatus uint8

// The statuses that softverbs gives.
const (
	SIDRSuccess SIDRStatus = iota
	SIDRNoListener
	SIDRRejected
	SIDRNoQP
)

var statusText = [...]string{
	"success", "nobody is listening on that port", "refused by the application",
	"no queue pair is available", "redirected", "the class version is not supported",
}

func (s SIDRStatus) String() string {
	if int(s) < len(statusText) {
		return fmt.Sprintf("%s (status %d)", statusText[s], uint8(s))
	}
	return fmt.Sprintf("status %d", uint8(s))
}
