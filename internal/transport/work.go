package transport

import (
	"net/netip"
	"structs"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

type opInfo struct {
	completion verbs.CompletionKind
	kinds      uint16 // bit per QPKind
	// packets has the opcodes of a message with a payload: first, middle, last and only.
	packets [4]wire.Opcode
	class   opClass
}

type opClass uint8

const (
	carriesData  opClass = iota // completed by an ACK
	returnsData                 // READ and atomics: completed only by their own response
	returnsEmpty                // FLUSH and ATOMIC WRITE: by their response, or by any later one
	local                       // sends nothing
)

const (
	onRC        = 1 << verbs.RC
	onReliable  = onRC | 1<<verbs.XRCSend
	onConnected = onReliable | 1<<verbs.UC
	onAll       = onConnected | 1<<verbs.UD
)

func sendPackets(last, only wire.Opcode) [4]wire.Opcode {
	return [4]wire.Opcode{wire.SendFirst, wire.SendMiddle, last, only}
}

func writePackets(last, only wire.Opcode) [4]wire.Opcode {
	return [4]wire.Opcode{wire.WriteFirst, wire.WriteMiddle, last, only}
}

var ops = [256]opInfo{
	verbs.OpWrite:          {verbs.CompletedWrite, onConnected, writePackets(wire.WriteLast, wire.WriteOnly), carriesData},
	verbs.OpWriteImmediate: {verbs.CompletedWrite, onConnected, writePackets(wire.WriteLastImmediate, wire.WriteOnlyImmediate), carriesData},
	verbs.OpSend:           {verbs.CompletedSend, onAll, sendPackets(wire.SendLast, wire.SendOnly), carriesData},
	verbs.OpSendImmediate:  {verbs.CompletedSend, onAll, sendPackets(wire.SendLastImmediate, wire.SendOnlyImmediate), carriesData},
	verbs.OpSendInvalidate: {verbs.CompletedSend, onReliable, sendPackets(wire.SendLastInvalidate, wire.SendOnlyInvalidate), carriesData},
	verbs.OpRead:           {completion: verbs.CompletedRead, kinds: onReliable, class: returnsData},
	verbs.OpCompareSwap:    {completion: verbs.CompletedCompareSwap, kinds: onReliable, class: returnsData},
	verbs.OpFetchAdd:       {completion: verbs.CompletedFetchAdd, kinds: onReliable, class: returnsData},
	verbs.OpFlush:          {completion: verbs.CompletedFlush, kinds: onRC, class: returnsEmpty},
	verbs.OpAtomicWrite:    {completion: verbs.CompletedAtomicWrite, kinds: onRC, class: returnsEmpty},
	verbs.OpInvalidate:     {completion: verbs.CompletedInvalidate, kinds: onConnected, class: local},
	verbs.OpBind:           {completion: verbs.CompletedBind, kinds: onConnected, class: local},
	verbs.OpConfigure:      {completion: verbs.CompletedConfigure, kinds: onRC, class: local},
	verbs.OpRegister:       {completion: verbs.CompletedRegister, kinds: onConnected, class: local},
}

// position indexes opInfo.packets.
func position(first, last bool) int {
	switch {
	case first && last:
		return 3
	case last:
		return 2
	case first:
		return 0
	}
	return 1
}

// SGE is an entry of a scatter list, laid out as struct ibv_sge.
type SGE struct {
	Address uint64
	Length  uint32
	Key     wire.Key
}

// Address is where a QP's or a datagram's packets go.
type Address struct {
	// GID is an IPv6 address, or an IPv4 address mapped into one.
	GID          [16]byte
	TrafficClass uint8
	HopLimit     uint8
	// SourceIndex is the index of this side's GID, or AnySource.
	SourceIndex uint8
}

// AnySource stands for the first GID of the destination's IP version.
const AnySource = 0xff

// IP returns the GID as an IP address.
func (a Address) IP() netip.Addr { return netip.AddrFrom16(a.GID).Unmap() }

// WorkRequest is a request for a send queue, without its scatter list. It holds no pointer.
type WorkRequest struct {
	_           structs.HostLayout
	ID          uint64
	Op          verbs.Op
	Flags       verbs.Flags
	Placement   wire.Placement   // FLUSH
	Selectivity wire.Selectivity // FLUSH
	// Immediate is the immediate data, in host order, or the key to invalidate.
	Immediate uint32
	// Address, Length and Key name remote memory; Length is for FLUSH alone. For a bind they name
	// the part of a local region.
	Address, Length uint64
	Key             wire.Key
	// NewKey and Access are what a bind or a fast registration gives its key.
	NewKey wire.Key
	Access verbs.Access
	// DestQP, QKey and Dest say where a datagram goes.
	DestQP   wire.QPN
	QKey     uint32
	Dest     Address
	Ordering mr.Ordering // fast registration
	// SRQ is the SRQ at the peer that an XRC request is for.
	SRQ wire.SRQN
	// Operand is the value to swap in, to add or, in the host's byte order, to write atomically.
	Operand, Compare uint64
}

func (w *WorkRequest) registration() mr.Registration {
	return mr.Registration{Key: w.NewKey, Access: w.Access, Ordering: w.Ordering}
}
