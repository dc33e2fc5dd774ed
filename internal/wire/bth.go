package wire

import (
	"encoding/binary"
	"slices"
)

var be = binary.BigEndian

// BTHSize is the length of a BTH.
const BTHSize = 12

// BTH is the base transport header, which starts every packet.
type BTH []byte

// BTHFields is what a sender chooses in a BTH.
type BTHFields struct {
	Opcode     Opcode
	Solicited  bool
	AckRequest bool
	Pad        uint8
	DestQP     QPN
	PSN        PSN
	// SegmentMTU is set only on a link that carries one packet for a run of MTU-sized ones.
	SegmentMTU int
}

const (
	solicitedBit   = 0x80
	migratedBit    = 0x40
	backwardECN    = 0x40
	ackRequestBit  = 0x80
	segmentMTUBits = 0x07
)

// Opcode says what the packet is.
func (h BTH) Opcode() Opcode { return Opcode(h[0]) }

// Solicited says that the receive completion should raise an event.
func (h BTH) Solicited() bool { return h[1]&solicitedBit != 0 }

// Migrated is the MigReq bit, which cards and softverbs set and rxe does not.
func (h BTH) Migrated() bool { return h[1]&migratedBit != 0 }

// Pad is the number of bytes that follow the payload.
func (h BTH) Pad() int { return int(h[1] >> 4 & 3) }

// Version is the transport header's version; only 0 exists.
func (h BTH) Version() uint8 { return h[1] & 0xf }

// PKey names the partition.
func (h BTH) PKey() uint16 { return be.Uint16(h[2:]) }

// DestQP is the queue pair that the packet is for.
func (h BTH) DestQP() QPN { return QPN(be.Uint32(h[4:]) & mask24) }

// AckRequest says that the requester wants an acknowledgement.
func (h BTH) AckRequest() bool { return h[8]&ackRequestBit != 0 }

// SegmentMTU is the sender's path MTU, or 0 if it doesn't say. This is softverbs' own use of three
// reserved bits, for packets that stand for a run of MTU-sized ones. On a wire the bits mean nothing.
func (h BTH) SegmentMTU() int { return MTUBytes(h[8] & segmentMTUBits) }

// PSN is the packet sequence number.
func (h BTH) PSN() PSN { return NewPSN(be.Uint32(h[8:])) }

// Append encodes the header onto b.
func (f BTHFields) Append(b []byte) []byte {
	flags, congestion, ack := migratedBit|f.Pad<<4, uint32(0), uint32(MTUCode(f.SegmentMTU))
	if f.Solicited {
		flags |= solicitedBit
	}
	if f.Opcode == CNP {
		flags = 0
		congestion = backwardECN
	}
	if f.AckRequest {
		ack |= ackRequestBit
	}
	b = slices.Grow(b, BTHSize)[:len(b)+BTHSize]
	h := (*[BTHSize]byte)(b[len(b)-BTHSize:])
	be.PutUint32(h[0:], uint32(f.Opcode)<<24|uint32(flags)<<16|DefaultPKey)
	be.PutUint32(h[4:], congestion<<24|uint32(f.DestQP)&mask24)
	be.PutUint32(h[8:], ack<<24|uint32(f.PSN)&mask24)
	return b
}
