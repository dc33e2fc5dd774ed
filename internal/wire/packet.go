package wire

import "errors"

// Packet is a packet without its ICRC. Its accessors are safe once Validate has passed, each for
// the opcodes that have that header.
type Packet []byte

// Why Validate refuses a packet.
var (
	ErrTruncated = errors.New("the packet is shorter than its headers")
	ErrVersion   = errors.New("the transport header's version is not 0")
	ErrPartition = errors.New("the packet belongs to another partition")
	ErrPayload   = errors.New("the packet has a payload that its opcode does not allow")
	// ErrOpcode leaves the BTH readable, so that a responder can send a NAK.
	ErrOpcode = errors.New("the opcode is unknown")
)

// Validate checks what can be checked without knowing the connection.
func (p Packet) Validate() error {
	const partitionMask = 0x7fff // the top bit is membership
	if len(p) < BTHSize {
		return ErrTruncated
	}
	bth := BTH(p)
	headers := bth.Opcode().HeaderSize()
	switch {
	case bth.Version() != 0:
		return ErrVersion
	case bth.PKey()&partitionMask != partitionMask:
		return ErrPartition
	case headers == 0:
		return ErrOpcode
	case len(p) < headers+bth.Pad():
		return ErrTruncated
	case len(p) > headers && bth.Opcode().Traits()&HasPayload == 0:
		return ErrPayload
	}
	return nil
}

// BTH returns the base transport header.
func (p Packet) BTH() BTH { return BTH(p) }

// DETH returns the datagram header.
func (p Packet) DETH() DETH { return DETH(p[BTHSize:]) }

// XRCETH returns the header of an XRC request.
func (p Packet) XRCETH() XRCETH { return XRCETH(p[BTHSize:]) }

// afterXRCETH returns what follows a request's BTH, and its XRCETH if it has one.
func (p Packet) afterXRCETH() []byte {
	if p.BTH().Opcode().Service() == XRC {
		return p[BTHSize+XRCETHSize:]
	}
	return p[BTHSize:]
}

// FETH returns the FLUSH header.
func (p Packet) FETH() FETH { return FETH(p[BTHSize:]) }

// RETH returns the RDMA header.
func (p Packet) RETH() RETH {
	if p.BTH().Opcode() == Flush {
		return RETH(p[BTHSize+FETHSize:])
	}
	return RETH(p.afterXRCETH())
}

// AtomicETH returns the atomic request's header.
func (p Packet) AtomicETH() AtomicETH { return AtomicETH(p.afterXRCETH()) }

// AETH returns the acknowledgement header.
func (p Packet) AETH() AETH { return AETH(p[BTHSize:]) }

// AtomicAck returns what the remote word held before an atomic.
func (p Packet) AtomicAck() uint64 { return be.Uint64(p[BTHSize+AETHSize:]) }

// Immediate returns the immediate data, or the key to invalidate: either is the last header.
func (p Packet) Immediate() uint32 {
	return be.Uint32(p[p.BTH().Opcode().HeaderSize()-ImmediateSize:])
}

// Payload returns the data, without its padding.
func (p Packet) Payload() []byte { return p[p.BTH().Opcode().HeaderSize() : len(p)-p.BTH().Pad()] }
