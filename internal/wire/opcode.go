package wire

import "fmt"

// Opcode is a transport service in its top three bits and an operation in the rest.
type Opcode uint8

// The services, to be combined with an operation.
const (
	RC  Opcode = 0x00 // reliable connection
	UC  Opcode = 0x20 // unreliable connection
	UD  Opcode = 0x60 // unreliable datagram
	XRC Opcode = 0xa0 // extended reliable connection

	serviceMask Opcode = 0xe0
)

// The operations, numbered as on RC.
const (
	SendFirst Opcode = iota
	SendMiddle
	SendLast
	SendLastImmediate
	SendOnly
	SendOnlyImmediate
	WriteFirst
	WriteMiddle
	WriteLast
	WriteLastImmediate
	WriteOnly
	WriteOnlyImmediate
	ReadRequest
	ReadResponseFirst
	ReadResponseMiddle
	ReadResponseLast
	ReadResponseOnly
	Acknowledge
	AtomicAcknowledge
	CompareSwap
	FetchAdd
	SendLastInvalidate Opcode = 0x16
	SendOnlyInvalidate Opcode = 0x17
	Flush              Opcode = 0x1c
	AtomicWrite        Opcode = 0x1d

	// CNP is a congestion notification; it belongs to no service.
	CNP Opcode = 0x81
)

// Traits says which headers an opcode has and what part it plays.
type Traits uint32

// The traits. Headers follow the BTH in the order listed.
const (
	HasDETH Traits = 1 << iota
	HasXRCETH
	HasFETH
	HasRETH
	HasAtomicETH
	HasAETH
	HasAtomicAck
	HasImmediate
	HasInvalidate
	HasPayload
	Starts // the first packet of a message
	Ends   // the last
	IsSend
	IsWrite
	IsResponse

	only = Starts | Ends
)

type opcodeInfo struct {
	name       string
	traits     Traits
	headerSize uint8
}

var opcodes = buildOpcodeTable(map[Opcode]opcodeInfo{
	SendFirst:          {name: "SEND FIRST", traits: IsSend | HasPayload | Starts},
	SendMiddle:         {name: "SEND MIDDLE", traits: IsSend | HasPayload},
	SendLast:           {name: "SEND LAST", traits: IsSend | HasPayload | Ends},
	SendLastImmediate:  {name: "SEND LAST with immediate", traits: IsSend | HasPayload | Ends | HasImmediate},
	SendOnly:           {name: "SEND ONLY", traits: IsSend | HasPayload | only},
	SendOnlyImmediate:  {name: "SEND ONLY with immediate", traits: IsSend | HasPayload | only | HasImmediate},
	WriteFirst:         {name: "WRITE FIRST", traits: IsWrite | HasPayload | Starts | HasRETH},
	WriteMiddle:        {name: "WRITE MIDDLE", traits: IsWrite | HasPayload},
	WriteLast:          {name: "WRITE LAST", traits: IsWrite | HasPayload | Ends},
	WriteLastImmediate: {name: "WRITE LAST with immediate", traits: IsWrite | HasPayload | Ends | HasImmediate},
	WriteOnly:          {name: "WRITE ONLY", traits: IsWrite | HasPayload | only | HasRETH},
	WriteOnlyImmediate: {name: "WRITE ONLY with immediate", traits: IsWrite | HasPayload | only | HasRETH | HasImmediate},
	ReadRequest:        {name: "READ REQUEST", traits: only | HasRETH},
	ReadResponseFirst:  {name: "READ RESPONSE FIRST", traits: IsResponse | HasPayload | Starts | HasAETH},
	ReadResponseMiddle: {name: "READ RESPONSE MIDDLE", traits: IsResponse | HasPayload},
	ReadResponseLast:   {name: "READ RESPONSE LAST", traits: IsResponse | HasPayload | Ends | HasAETH},
	ReadResponseOnly:   {name: "READ RESPONSE ONLY", traits: IsResponse | HasPayload | only | HasAETH},
	Acknowledge:        {name: "ACKNOWLEDGE", traits: IsResponse | only | HasAETH},
	AtomicAcknowledge:  {name: "ATOMIC ACKNOWLEDGE", traits: IsResponse | only | HasAETH | HasAtomicAck},
	CompareSwap:        {name: "COMPARE AND SWAP", traits: only | HasAtomicETH},
	FetchAdd:           {name: "FETCH AND ADD", traits: only | HasAtomicETH},
	SendLastInvalidate: {name: "SEND LAST with invalidate", traits: IsSend | HasPayload | Ends | HasInvalidate},
	SendOnlyInvalidate: {name: "SEND ONLY with invalidate", traits: IsSend | HasPayload | only | HasInvalidate},
	Flush:              {name: "FLUSH", traits: only | HasFETH | HasRETH},
	AtomicWrite:        {name: "ATOMIC WRITE", traits: only | HasRETH | HasPayload},
})

func buildOpcodeTable(reliable map[Opcode]opcodeInfo) (table [256]opcodeInfo) {
	sizes := map[Traits]uint8{
		HasDETH: DETHSize, HasXRCETH: XRCETHSize, HasFETH: FETHSize, HasRETH: RETHSize, HasAtomicETH: AtomicETHSize, HasAETH: AETHSize,
		HasAtomicAck: AtomicAckSize, HasImmediate: ImmediateSize, HasInvalidate: ImmediateSize,
	}
	add := func(opcode Opcode, name string, traits Traits) {
		info := opcodeInfo{name, traits, BTHSize}
		for header, size := range sizes {
			if traits&header != 0 {
				info.headerSize += size
			}
		}
		table[opcode] = info
	}
	for operation, info := range reliable {
		add(RC|operation, "RC "+info.name, info.traits)
		switch {
		case info.traits&IsResponse != 0:
			add(XRC|operation, "XRC "+info.name, info.traits)
		case operation != Flush && operation != AtomicWrite:
			add(XRC|operation, "XRC "+info.name, info.traits|HasXRCETH)
		}
		if operation <= WriteOnlyImmediate {
			add(UC|operation, "UC "+info.name, info.traits)
		}
		if operation == SendOnly || operation == SendOnlyImmediate {
			add(UD|operation, "UD "+info.name, info.traits|HasDETH)
		}
	}
	add(CNP, "CNP", only|HasPayload)
	return table
}

// Service returns RC, UC, UD or XRC, or another value for a service that is not built.
func (o Opcode) Service() Opcode { return o & serviceMask }

// Operation returns the opcode without its service, and so as on RC.
func (o Opcode) Operation() Opcode { return o &^ serviceMask }

// Traits returns the opcode's traits; an unknown opcode has none.
func (o Opcode) Traits() Traits { return opcodes[o].traits }

// HeaderSize is the length of the BTH and the opcode's extension headers, or 0 if it is unknown.
func (o Opcode) HeaderSize() int { return int(opcodes[o].headerSize) }

func (o Opcode) String() string {
	if name := opcodes[o].name; name != "" {
		return name
	}
	return fmt.Sprintf("opcode %#02x", uint8(o))
}
