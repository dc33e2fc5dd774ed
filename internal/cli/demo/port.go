package demo

import (
	"net"
	"net/netip"
)

// FreeUDPPort returns a port of addr that was free a moment ago.
func FreeUDPPort(addr netip.Addr) (uint16, error) {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	return socket.LocalAddr().(*net.UDPAddr).AddrPort().Port(), nil
}
