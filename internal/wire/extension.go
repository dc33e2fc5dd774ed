package wire

// Lengths of the extension headers.
const (
	DETHSize      = 8
	XRCETHSize    = 4
	FETHSize      = 4
	RETHSize      = 16
	AtomicETHSize = 28
	AETHSize      = 4
	AtomicAckSize = 8
	ImmediateSize = 4 // also that of the key in a SEND with invalidate
	CNPPadSize    = 16
)

// RETH names the remote memory of a WRITE, READ, FLUSH or ATOMIC WRITE.
type RETH []byte

// Address is where the range starts.
func (h RETH) Address() uint64 { return be.Uint64(h) }

// RKey grants the access.
func (h RETH) RKey() Key { return Key(be.Uint32(h[8:])) }

// Length is that of the whole message.
func (h RETH) Length() uint32 { return be.Uint32(h[12:]) }

// AppendRETH encodes a RETH onto b.
func AppendRETH(b []byte, address uint64, rkey Key, length uint32) []byte {
	return be.AppendUint32(be.AppendUint32(be.AppendUint64(b, address), uint32(rkey)), length)
}

// AtomicETH carries a compare-and-swap or a fetch-and-add.
type AtomicETH []byte

// Address is that of the word.
func (h AtomicETH) Address() uint64 { return be.Uint64(h) }

// RKey grants the access.
func (h AtomicETH) RKey() Key { return Key(be.Uint32(h[8:])) }

// SwapOrAdd is the value to store or to add.
func (h AtomicETH) SwapOrAdd() uint64 { return be.Uint64(h[12:]) }

// Compare is the value that a compare-and-swap expects.
func (h AtomicETH) Compare() uint64 { return be.Uint64(h[20:]) }

// AppendAtomicETH encodes an AtomicETH onto b.
func AppendAtomicETH(b []byte, address uint64, rkey Key, swapOrAdd, compare uint64) []byte {
	b = be.AppendUint32(be.AppendUint64(b, address), uint32(rkey))
	return be.AppendUint64(be.AppendUint64(b, swapOrAdd), compare)
}

// Placement is a set of FLUSH placement types.
type Placement uint8

// The placement types.
const (
	PlaceGlobal     Placement = 1
	PlacePersistent Placement = 2
)

// Selectivity says how much a FLUSH covers.
type Selectivity uint8

// The selectivity levels.
const (
	SelectRange  Selectivity = 0
	SelectRegion Selectivity = 1
)

// FETH carries a FLUSH's options.
type FETH []byte

// Placement is where the data must have arrived.
func (h FETH) Placement() Placement { return Placement(h[3] & 0xf) }

// Selectivity is how much the FLUSH covers.
func (h FETH) Selectivity() Selectivity { return Selectivity(h[3] >> 4 & 3) }

// AppendFETH encodes a FETH onto b.
func AppendFETH(b []byte, placement Placement, selectivity Selectivity) []byte {
	return be.AppendUint32(b, uint32(selectivity&3)<<4|uint32(placement&0xf))
}

// XRCETH follows the BTH in every packet of an XRC request.
type XRCETH []byte

// SRQ is the shared receive queue that the request is for.
func (h XRCETH) SRQ() SRQN { return SRQN(be.Uint32(h) & mask24) }

// AppendXRCETH encodes an XRCETH onto b.
func AppendXRCETH(b []byte, srq SRQN) []byte { return be.AppendUint32(b, uint32(srq)&mask24) }

// DETH follows the BTH of a datagram.
type DETH []byte

// QKey must match the receiving queue pair's.
func (h DETH) QKey() uint32 { return be.Uint32(h) }

// SourceQP is the sending queue pair.
func (h DETH) SourceQP() QPN { return QPN(be.Uint32(h[4:]) & mask24) }

// AppendDETH encodes a DETH onto b.
func AppendDETH(b []byte, qkey uint32, sourceQP QPN) []byte {
	return be.AppendUint32(be.AppendUint32(b, qkey), uint32(sourceQP)&mask24)
}
