package tcp

import (
	"errors"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// After the handshake a stream carries frames both ways. Each starts with this prefix:
//
//	kind (1 byte), header's length (1), traffic class (1), hop limit (1), number (4)
//
// In a packet's frame the number is the length of the padded payload. The transport headers and the
// payload follow, with no ICRC. A ping and its pong have the same number, and nothing else.
const (
	prefixSize = 8

	kindPacket = 1
	kindPing   = 2
	kindPong   = 3

	// maxSegment is the longest payload. Over loopback it is a third faster than networkSegment, which a
	// slow network carries well within the time that a frame may take.
	maxSegment     = 1 << 20
	networkSegment = 256 << 10
	// shortPayload is the longest that is copied, to share a system call with others.
	shortPayload = 8 << 10
)

var errMalformed = errors.New("the peer's TCP stream is corrupt, and has been closed")

type prefix []byte

func (p prefix) kind() uint8         { return p[0] }
func (p prefix) header() int         { return int(p[1]) }
func (p prefix) trafficClass() uint8 { return p[2] }
func (p prefix) hopLimit() uint8     { return p[3] }
func (p prefix) number() uint32      { return be.Uint32(p[4:]) }

func (p prefix) valid() bool {
	if p.kind() == kindPacket {
		return p.header() >= wire.BTHSize && p.header() <= wire.MaxHeaderSize && p.number() <= maxSegment
	}
	return (p.kind() == kindPing || p.kind() == kindPong) && p.header() == 0
}

// appendHeaders starts a packet's frame.
func appendHeaders(b []byte, to *link.Route, header []byte, padded int) []byte {
	b = append(b, kindPacket, uint8(len(header)), to.TrafficClass, to.HopLimit)
	return append(be.AppendUint32(b, uint32(padded)), header...)
}

func appendControl(b []byte, kind uint8, number uint32) []byte {
	return be.AppendUint32(append(b, kind, 0, 0, 0), number)
}
