// Package wire holds RoCEv2's packet formats: views of the headers, one table of opcodes, and
// the invariant CRC (ICRC) that ends each packet.
//
// A packet is a UDP datagram: a base transport header (BTH), the extension headers that its
// opcode calls for, a payload padded to four bytes, and the ICRC. Nothing here allocates or
// knows the state of a connection.
package wire

// Numbers that RoCEv2 and InfiniBand fix.
const (
	UDPPort     = 4791
	ICRCSize    = 4
	GRHSize     = 40 // the network header that starts each UD receive
	DefaultPKey = 0xffff
	// ManagementQKey is the Q_Key of all traffic to ManagementQP.
	ManagementQKey = 0x80010000
	// MaxHeaderSize is the longest run of transport headers: an XRC atomic's.
	MaxHeaderSize = BTHSize + XRCETHSize + AtomicETHSize
	MinMTU        = 256
	MaxMTU        = 4096
)

// Padding returns how many bytes round a payload up to a multiple of four.
func Padding(payload int) int { return -payload & 3 }
