package wire

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"runtime/debug"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

var le = binary.LittleEndian

// The ICRC is Ethernet's CRC-32 of eight 0xff bytes, the IP and UDP headers and the packet, with
// the fields that routers change set to ones. The first four bytes take the CRC's register to 0,
// where leading zeros leave it, so all up to the end of the BTH fits one block for either family.
const (
	prefixSize = 64
	prefixBTH  = prefixSize - BTHSize
	prefixUDP  = prefixBTH - UDPHeaderSize
	prefixIPv4 = prefixUDP - IPv4HeaderSize
	prefixIPv6 = prefixUDP - IPv6HeaderSize
	prefixID   = prefixIPv4 + 4
)

// Flow seals and checks the ICRC of packets from one UDP endpoint to another. It is not for
// concurrent use.
type Flow struct {
	prefix   [prefixSize]byte
	src, dst netip.AddrPort
	ipv4     bool
}

// Set chooses the endpoints. It costs little when they are unchanged.
func (f *Flow) Set(src, dst netip.AddrPort) {
	if src == f.src && dst == f.dst {
		return
	}
	*f = Flow{src: src, dst: dst, ipv4: src.Addr().Unmap().Is4()}
	start := prefixIPv6
	if f.ipv4 {
		start = prefixIPv4
	}
	le.PutUint32(f.prefix[start-4:], ^uint32(0))
	ip := AppendIP(f.prefix[start:start], src.Addr(), dst.Addr(), 0xff, 0xff, 0, 0)
	if f.ipv4 {
		ip[10] = 0xff
		ip[11] = 0xff // the checksum
	} else {
		ip[1] = 0xff
		ip[2] = 0xff
		ip[3] = 0xff // the flow label
	}
	udp := AppendUDP(f.prefix[prefixUDP:prefixUDP], src.Port(), dst.Port(), 0)
	udp[6] = 0xff
	udp[7] = 0xff // the checksum
}

// begin returns the register after the BTH of a datagram of size bytes, its ICRC included.
func (f *Flow) begin(bth []byte, size int, id uint16) uint32 {
	udpLength := uint16(UDPHeaderSize + size)
	if f.ipv4 {
		be.PutUint16(f.prefix[prefixIPv4+2:], IPv4HeaderSize+udpLength)
		be.PutUint16(f.prefix[prefixID:], id)
	} else {
		be.PutUint16(f.prefix[prefixIPv6+4:], udpLength)
	}
	be.PutUint16(f.prefix[prefixUDP+4:], udpLength)
	*(*[BTHSize]byte)(f.prefix[prefixBTH:]) = [BTHSize]byte(bth)
	f.prefix[prefixBTH+4] = 0xff // the congestion bits
	return crcUpdate(0, f.prefix[:])
}

// ICRC returns the ICRC of a packet, at least a BTH long, that travels with the given IPv4 ID.
// On the wire it is little-endian.
func (f *Flow) ICRC(p Packet, id uint16) uint32 {
	return ^crcUpdate(f.begin(p, len(p)+ICRCSize, id), p[BTHSize:])
}

// SealedSize returns the length of the datagram that Seal makes.
func SealedSize(header []byte, payload [][]byte) int {
	size := len(header) + BTH(header).Pad() + ICRCSize
	for _, part := range payload {
		size += len(part)
	}
	return size
}

// Seal fills datagram, of SealedSize bytes, with the headers, payload, padding and ICRC. It reads
// the payload once and as package dma does, so the ICRC holds even if the payload is changing.
func (f *Flow) Seal(datagram, header []byte, payload [][]byte, id uint16) (err error) {
	if len(payload) > 0 {
		defer dma.Catch(debug.SetPanicOnFault(true), &err)
	}
	rest := datagram[copy(datagram, header):]
	crc := crcUpdate(f.begin(datagram, len(datagram), id), datagram[BTHSize:len(header)])
	for _, part := range payload {
		crc = crcCopy(crc, rest[:len(part)], part)
		rest = rest[len(part):]
	}
	pad := len(rest) - ICRCSize
	if pad > 0 {
		clear(rest[:pad])
		crc = crcUpdate(crc, rest[:pad])
	}
	le.PutUint32(rest[pad:], ^crc)
	return nil
}

// Reseal rewrites a datagram's ICRC for this flow and the given IPv4 ID.
func (f *Flow) Reseal(datagram []byte, id uint16) {
	end := len(datagram) - ICRCSize
	le.PutUint32(datagram[end:], f.ICRC(datagram[:end], id))
}

// Check reports whether a datagram's ICRC is right for some IPv4 ID, which a UDP socket does not
// show, and returns that ID. A right prediction saves solving for it. Since any ID is accepted,
// 16 of the 32 bits remain as a check on IPv4.
func (f *Flow) Check(datagram []byte, predicted uint16) (id uint16, ok bool) {
	end := len(datagram) - ICRCSize
	if end < BTHSize {
		return 0, false
	}
	difference := f.ICRC(datagram[:end], predicted) ^ le.Uint32(datagram[end:])
	if difference == 0 || !f.ipv4 {
		return predicted, difference == 0
	}
	// A CRC is linear: run backwards to the ID's place, the difference is that of the two IDs.
	difference = crcRewind(difference, prefixSize-prefixID+end-BTHSize)
	return predicted ^ bits.ReverseBytes16(uint16(difference)), difference>>16 == 0
}
