package wire

import "net/netip"

// ParseGRH reads the network header that starts a UD receive. For IPv4 that is the second half, and
// softverbs leaves the first half zero.
func ParseGRH(grh *[GRHSize]byte) (source, dest netip.Addr, trafficClass uint8) {
	if grh[0]>>4 == 6 {
		return netip.AddrFrom16([16]byte(grh[8:])), netip.AddrFrom16([16]byte(grh[24:])), grh[0]<<4 | grh[1]>>4
	}
	ip := grh[GRHSize-IPv4HeaderSize:]
	return netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:])), ip[1]
}
