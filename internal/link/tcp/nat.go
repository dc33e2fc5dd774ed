package tcp

import (
	"crypto/sha256"
	"net/netip"
)

// The transport knows a peer by its address and slot. Behind a NAT, devices of several hosts may have the
// same of both. The first then keeps the address that it came from, and each later one gets an alias, from
// a range that no network routes: 240.0.0.0/4, or IPv6's discard prefix, 100::/64.

// session names a device behind a NAT.
type session struct {
	own   netip.Addr
	token [tokenSize]byte
	slot  uint8
}

// identify returns the peer that a hello comes from, or nil if there are too many.
func (l *Link) identify(h *hello, translated bool) *peer {
	way, key := path{h.dest, device{h.source, h.fromSlot}}, session{h.dest, h.token, h.fromSlot}
	if p := l.sessions[key]; p != nil {
		return p
	}
	if known := l.peers[way]; !translated && (known == nil || known.session == nil) {
		return l.peerAt(way)
	}
	// What comes through a proxy on this host must not pass for one of its devices.
	for hash := key.token; l.peers[way] != nil || l.isOwned(way.addr); {
		sum := sha256.Sum256(hash[:])
		hash = [tokenSize]byte(sum[:])
		way.addr = alias(hash, h.dest.Is4())
	}
	p := l.peerAt(way)
	if p != nil {
		p.session = &key
		l.sessions[key] = p
	}
	return p
}

func alias(hash [tokenSize]byte, is4 bool) netip.Addr {
	if is4 {
		return netip.AddrFrom4([4]byte{240 | hash[0]&7, hash[1], hash[2], hash[3]})
	}
	addr := [addrSize]byte{0x01}
	copy(addr[8:], hash[:])
	return netip.AddrFrom16(addr)
}

// noteTranslation learns that an address of this host leads to a device elsewhere, as a published port does.
func (l *Link) noteTranslation(addr netip.Addr, translated bool) {
	if translated && l.isOwned(addr) {
		l.forwarded[addr] = true
	} else {
		delete(l.forwarded, addr)
	}
}

func (l *Link) isOwned(addr netip.Addr) bool { return l.addresses.Host.Owner(addr) != nil }

// isLocal reports whether the devices at an address are on this host.
func (l *Link) isLocal(addr netip.Addr) bool { return l.isOwned(addr) && !l.forwarded[addr] }
