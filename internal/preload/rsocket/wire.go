// Package rsocket speaks the stream protocol of librdmacm's rsockets: a byte stream carried by RDMA
// WRITEs into a ring at the receiver, who hands out its halves and credits as it reads. No call
// waits; each needs the locks that package cma asks for. The package knows nothing of C.
package rsocket

import (
	"encoding/binary"

	"github.com/softverbs/softverbs/internal/wire"
)

// Every message is a WRITE with immediate data: a kind in the top three bits, and a value.
const (
	valueBits = 29

	kindData    = 0 // the value is a length
	kindCredits = 4 // the value is a message count; the WRITE may carry a span of the ring
	kindMapping = 6 // the WRITE carries an entry of the table of mappings
	kindControl = 7

	controlDisconnect = 0
	controlShutdown   = 2
)

// span is remote memory.
type span struct {
	address uint64
	key     wire.Key
	length  uint32
}

// A side's table, which its peer writes, has two spans and then the mappings: each an offset and a
// span. It is in its owner's byte order.
const (
	spanSize    = 16
	tableSpans  = 2
	mappingSize = 8 + spanSize
)

func (s span) append(b []byte, order binary.AppendByteOrder) []byte {
	return order.AppendUint32(order.AppendUint32(order.AppendUint64(b, s.address), uint32(s.key)), s.length)
}

func parseSpan(b []byte, order binary.ByteOrder) span {
	return span{order.Uint64(b), wire.Key(order.Uint32(b[8:])), order.Uint32(b[12:])}
}

// hello is the private data of a connection request and of its reply.
type hello struct {
	bigEndian bool
	credits   uint16
	mappings  int
	// table's length counts spans.
	table, ring span
}

const (
	helloVersion                = 1
	helloSize                   = 8 + 2*spanSize
	flagBigEndian, flagMappings = 1, 2
	// A count of mappings above this is sent in units of 256.
	exactMappings = 128
)

func (h hello) marshal() []byte {
	b := binary.BigEndian.AppendUint16([]byte{helloVersion, flagMappings}, h.credits)
	b = append(b, 0, 0, 0, uint8(min(h.mappings, exactMappings)))
	return h.ring.append(h.table.append(b, binary.BigEndian), binary.BigEndian)
}

func parseHello(b []byte) (h hello, ok bool) {
	if len(b) < helloSize || b[0] != helloVersion {
		return h, false
	}
	h = hello{
		bigEndian: b[1]&flagBigEndian != 0, credits: binary.BigEndian.Uint16(b[2:]),
		table: parseSpan(b[8:], binary.BigEndian), ring: parseSpan(b[8+spanSize:], binary.BigEndian),
	}
	if b[1]&flagMappings != 0 {
		h.mappings = int(b[7])
		if h.mappings > exactMappings {
			h.mappings = (h.mappings - exactMappings) << 8
		}
	}
	return h, h.table.length > 0
}

func (h hello) order() binary.AppendByteOrder {
	if h.bigEndian {
		return binary.BigEndian
	}
	return binary.LittleEndian
}
