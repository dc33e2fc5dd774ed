package mad

import (
	"fmt"
	"net/netip"
)

// PortSpace is one of rdma_cm's separate ranges of port numbers, with Linux's value.
type PortSpace uint16

// The port spaces.
const (
	SpaceIPoIB PortSpace = 0x0002
	SpaceTCP   PortSpace = 0x0106
	SpaceUDP   PortSpace = 0x0111
	SpaceIB    PortSpace = 0x013f
)

// Service returns the service ID of a port.
func (s PortSpace) Service(port uint16) uint64 { return uint64(s)<<16 | uint64(port) }

// GID returns an address's RoCEv2 GID: itself, with IPv4 mapped into IPv6.
func GID(addr netip.Addr) [16]byte { return addr.As16() }

// IPHeaderSize is how much of a request's private data the IPHeader takes.
const IPHeaderSize = 36

// IPHeader starts the private data of a REQ or SIDRREQ. The destination port is in the service ID.
type IPHeader struct {
	Source netip.AddrPort
	Dest   netip.Addr
}

// Put encodes the header into the first IPHeaderSize bytes of b. Both addresses are of one family.
func (h IPHeader) Put(b []byte) {
	clear(b[:IPHeaderSize])
	be.PutUint16(b[2:], h.Source.Port())
	source, dest := h.Source.Addr().As16(), h.Dest.As16()
	if h.Dest.Is4() {
		// Unlike in a GID, an IPv4 address is padded with zeros alone.
		b[1] = 4 << 4
		copy(b[16:], source[12:])
		copy(b[32:], dest[12:])
		return
	}
	b[1] = 6 << 4
	copy(b[4:], source[:])
	copy(b[20:], dest[:])
}

// ParseIPHeader decodes the start of a request's private data.
func ParseIPHeader(b []byte) (IPHeader, error) {
	if len(b) < IPHeaderSize {
		return IPHeader{}, fmt.Errorf("%d bytes of private data are too few for rdma_cm's header", len(b))
	}
	if b[0] != 0 {
		return IPHeader{}, fmt.Errorf("rdma_cm's header has the unknown version %#x", b[0])
	}
	var source, dest netip.Addr
	switch version := b[1] >> 4; version {
	case 4:
		source = netip.AddrFrom4([4]byte(b[16:]))
		dest = netip.AddrFrom4([4]byte(b[32:]))
	case 6:
		source = netip.AddrFrom16([16]byte(b[4:]))
		dest = netip.AddrFrom16([16]byte(b[20:]))
	default:
		return IPHeader{}, fmt.Errorf("rdma_cm's header names IP version %d", version)
	}
	return IPHeader{Source: netip.AddrPortFrom(source, be.Uint16(b[2:])), Dest: dest}, nil
}
