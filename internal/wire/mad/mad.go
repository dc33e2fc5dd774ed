// Package mad holds the formats of the connection manager's management datagrams (MADs), and the
// IP addressing that rdma_cm adds to them. It knows nothing of a connection's state.
//
// A MAD is 256 bytes: a common header, whose attribute names the message, and a body. Each side
// names a connection by a communication ID; "local" always means the sender's.
package mad

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Sizes of a MAD and of its common header.
const (
	Size       = 256
	HeaderSize = 24
)

const (
	baseVersion  = 1
	classCM      = 7
	classVersion = 2
	methodSend   = 3
)

// The attribute IDs.
const (
	attrREQ = 0x10 + iota
	attrMRA
	attrREJ
	attrREP
	attrRTU
	attrDREQ
	attrDREP
	attrSIDRREQ
	attrSIDRREP
)

var be = binary.BigEndian

// ErrUnsupported marks a well-formed MAD of another class, method or attribute.
var ErrUnsupported = errors.New("not a supported connection manager message")

// Message is a pointer to one of this package's message types.
type Message interface {
	attribute() uint16
	encode(body []byte)
	decode(body []byte)
}

// Marshal encodes a message. An answer repeats the transaction ID of what it answers.
func Marshal(transaction uint64, m Message) []byte {
	b := make([]byte, Size)
	b[0] = baseVersion
	b[1] = classCM
	b[2] = classVersion
	b[3] = methodSend
	be.PutUint64(b[8:], transaction)
	be.PutUint16(b[16:], m.attribute())
	m.encode(b[HeaderSize:])
	return b
}

// Parse decodes a MAD into a message that shares no memory with b.
func Parse(b []byte) (transaction uint64, m Message, err error) {
	if len(b) != Size {
		return 0, nil, fmt.Errorf("a management datagram has %d bytes, not %d", len(b), Size)
	}
	if b[0] != baseVersion || b[1] != classCM || b[2] != classVersion || b[3] != methodSend {
		return 0, nil, fmt.Errorf("%w: base version %d, class %#x version %d, method %#x", ErrUnsupported, b[0], b[1], b[2], b[3])
	}
	body := b[HeaderSize:]
	switch attribute := be.Uint16(b[16:]); attribute {
	case attrREQ:
		m = new(REQ)
	case attrMRA:
		m = new(MRA)
		if isKeepalive(body) {
			m = new(Keepalive)
		}
	case attrREJ:
		m = new(REJ)
	case attrREP:
		m = new(REP)
	case attrRTU:
		m = new(RTU)
	case attrDREQ:
		m = new(DREQ)
	case attrDREP:
		m = new(DREP)
	case attrSIDRREQ:
		m = new(SIDRREQ)
	case attrSIDRREP:
		m = new(SIDRREP)
	default:
		return 0, nil, fmt.Errorf("%w: attribute %#x", ErrUnsupported, attribute)
	}
	m.decode(body)
	return be.Uint64(b[8:]), m, nil
}

// IDs are the two communication IDs that start most messages.
type IDs struct{ Local, Remote uint32 }

// Swapped returns the IDs for an answer.
func (ids IDs) Swapped() IDs { return IDs{Local: ids.Remote, Remote: ids.Local} }

func (ids *IDs) encode(b []byte) {
	be.PutUint32(b, ids.Local)
	be.PutUint32(b[4:], ids.Remote)
}

func (ids *IDs) decode(b []byte) {
	ids.Local = be.Uint32(b)
	ids.Remote = be.Uint32(b[4:])
}

func get24[T ~uint32](b []byte) T { return T(b[0])<<16 | T(b[1])<<8 | T(b[2]) }

func put24[T ~uint32](b []byte, v T) {
	b[0] = byte(v >> 16)
	b[1] = byte(v >> 8)
	b[2] = byte(v)
}

func bit(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}
