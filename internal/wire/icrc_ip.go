package wire

import "net/netip"

// Lengths of the network headers around a packet.
const (
	IPv4HeaderSize = 20
	IPv6HeaderSize = 40
	UDPHeaderSize  = 8
)

const (
	protocolUDP  = 17
	dontFragment = 0x4000
)

// AppendIP encodes onto b the IPv4 or IPv6 header of a datagram whose UDP header and payload take
// udpLength bytes. IPv6 has no id.
func AppendIP(b []byte, src, dst netip.Addr, trafficClass, hopLimit uint8, id uint16, udpLength int) []byte {
	from, to := src.As16(), dst.As16()
	if !src.Unmap().Is4() {
		b = be.AppendUint32(b, 6<<28|uint32(trafficClass)<<20)
		b = append(be.AppendUint16(b, uint16(udpLength)), protocolUDP, hopLimit)
		return append(append(b, from[:]...), to[:]...)
	}
	b = be.AppendUint16(append(b, 0x45, trafficClass), uint16(IPv4HeaderSize+udpLength))
	b = be.AppendUint16(be.AppendUint16(b, id), dontFragment)
	b = append(b, hopLimit, protocolUDP, 0, 0)
	b = append(append(b, from[12:]...), to[12:]...)

	header, sum := b[len(b)-IPv4HeaderSize:], uint32(0)
	for i := 0; i < IPv4HeaderSize; i += 2 {
		sum += uint32(be.Uint16(header[i:]))
	}
	sum = sum&0xffff + sum>>16
	be.PutUint16(header[10:], ^uint16(sum+sum>>16))
	return b
}

// AppendUDP encodes a UDP header, with no checksum, onto b. udpLength includes the header.
func AppendUDP(b []byte, srcPort, dstPort uint16, udpLength int) []byte {
	b = be.AppendUint16(be.AppendUint16(b, srcPort), dstPort)
	return append(be.AppendUint16(b, uint16(udpLength)), 0, 0)
}
