package udp

import (
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/wire"
)

// A device without settings answers to every address of this host, but has sockets at 127.0.0.1
// alone, so that no other host can reach it. A packet to or from one of its other addresses is
// "carried": it travels in an envelope that names both ends, and is steered like a packet.
//
// An envelope comes from a loopback address, which the kernel lets no other host use, and names only
// addresses of this host, which any local user could send from anyway. It never meets a wire, so
// the packet inside has no ICRC.
const (
	carriedOpcode = 0xfe // in the range left to manufacturers
	carriedSource = envelopeHops + 1
	carriedDest   = carriedSource + 16
	carriedSize   = carriedDest + 16
	// defaultHopLimit is Linux's, for a carried packet that names none.
	defaultHopLimit = 64
)

// carry sends a packet to the socket of a slot at one of this host's addresses.
func (l *Link) carry(at netip.AddrPort, slot uint8, p *link.Packet) {
	envelope := make([]byte, carriedSize, carriedSize+len(p.Data))
	putEnvelope(envelope, carriedOpcode, slot, p)
	*(*[16]byte)(envelope[carriedSource:]) = p.Source.As16()
	*(*[16]byte)(envelope[carriedDest:]) = p.Dest.As16()
	var to sockaddr
	to.set(at.Addr(), at.Port(), l.interfaceOf(at.Addr()))
	outlet, err := l.outlets.get(at.Addr(), l.socketBuffer)
	if err != nil || sendTo(outlet, append(envelope, p.Data...), &to) != 0 {
		l.counters.Inc(stats.SendErrors)
	}
}

// sendCarried is Send for a packet that must be carried to the sockets at an address.
func (l *Link) sendCarried(at, source netip.Addr, to *link.Route, header []byte, payload [][]byte) error {
	data := make([]byte, wire.SealedSize(header, payload)-wire.ICRCSize)
	used := copy(data, header)
	for _, part := range payload {
		if err := dma.Copy(data[used:used+len(part)], part); err != nil {
			return err
		}
		used += len(part)
	}
	l.counters.Inc(stats.PacketsSent)
	l.counters.Add(stats.BytesSent, len(data))
	if to.Corrupt == 0 { // No CRC would catch the damage, and a card would drop the packet.
		l.carry(netip.AddrPortFrom(at, l.port), data[reuseport.SteeringByte], &link.Packet{Data: data, Source: source, Dest: to.Addr, TrafficClass: to.TrafficClass, HopLimit: to.HopLimit})
	}
	return nil
}

// uncarry returns the packet in an arrival, if that is an envelope to be believed.
func (l *Link) uncarry(a *arrival) (p link.Packet, ok bool) {
	if len(a.data) < carriedSize+wire.BTHSize || a.data[0] != carriedOpcode || !a.from.Addr().IsLoopback() {
		return p, false
	}
	p = link.Packet{
		Data: a.data[carriedSize:], Source: addrAt(a.data[carriedSource:]), Dest: addrAt(a.data[carriedDest:]),
		TrafficClass: a.data[envelopeClass], HopLimit: a.data[envelopeHops],
	}
	if p.HopLimit == 0 {
		p.HopLimit = defaultHopLimit
	}
	return p, l.isLocal(p.Source) && l.isLocal(p.Dest)
}

func (l *Link) isLocal(addr netip.Addr) bool { return l.interfaceOf(addr) != 0 }

// interfaceOf returns the index of the interface that has an address, or 0.
func (l *Link) interfaceOf(addr netip.Addr) int {
	if owner := l.addresses.Load().Host.Owner(addr); owner != nil {
		return owner.Index
	}
	return 0
}

// mayBeCarried reports whether the devices at 127.0.0.1 may answer to another address.
func (l *Link) mayBeCarried(addr netip.Addr) bool {
	return addr != link.Loopback && l.addresses.Load().Host.Assigned(addr)
}

// outlets are the sockets that envelopes leave by, one for each IP version, opened at first use.
type outlets struct {
	// mu guards sockets, since the routers' goroutines send envelopes too.
	mu      sync.Mutex
	sockets map[netip.Addr]int
}

func (o *outlets) get(to netip.Addr, buffer int) (int, error) {
	from := reuseport.Endpoint{AddrPort: netip.AddrPortFrom(netip.IPv6Loopback(), 0)}
	if to.Is4() {
		from.AddrPort = netip.AddrPortFrom(link.Loopback, 0)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if socket, open := o.sockets[from.Addr()]; open {
		return socket, nil
	}
	socket, err := from.Socket()
	if err == nil {
		err = configure(socket, setting{unix.SOL_SOCKET, unix.SO_SNDBUF, buffer}, setting{unix.SOL_SOCKET, unix.SO_RCVBUF, 0})
	}
	if err == nil {
		err = unix.Bind(socket, from.Sockaddr())
	}
	if err != nil {
		fds.Close(socket)
		return -1, err
	}
	if o.sockets == nil {
		o.sockets = map[netip.Addr]int{}
	}
	o.sockets[from.Addr()] = socket
	return socket, nil
}

func (o *outlets) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, socket := range o.sockets {
		fds.Close(socket)
	}
	o.sockets = nil
}

// slotAt names a device by one of its addresses.
type slotAt struct {
	addr netip.Addr
	slot uint8
}

// location is where a device's socket was found, and when.
type location struct {
	at    netip.Addr
	found time.Time
}

const (
	// locationLifetime is short, since a slot may pass to another device.
	locationLifetime = 50 * time.Millisecond
	maxLocations     = 4096
)

// Locate implements link.Addressed. Slot 0 stands for whoever takes connection requests. A socket at
// the address itself comes before one that carries it, and is the answer too if there is neither.
func (l *Link) Locate(addr netip.Addr, slot uint8) netip.Addr {
	if addr == link.Loopback {
		return addr
	}
	key := slotAt{addr, slot}
	if known, ok := l.located[key]; ok && time.Since(known.found) < locationLifetime {
		return known.at
	}
	at, certain := l.search(addr, slot)
	if certain {
		if len(l.located) >= maxLocations {
			clear(l.located)
		}
		l.located[key] = location{at, time.Now()}
	}
	return at
}

// search is not certain of what may change at any moment.
func (l *Link) search(addr netip.Addr, slot uint8) (at netip.Addr, certain bool) {
	switch d := l.directory; {
	case !l.mayBeCarried(addr):
		return addr, true
	case slot == 0:
		if !d.Serves(addr) && d.Serves(link.Loopback) && d.Vacant(addr, l.interfaceOf(addr)) {
			return link.Loopback, false
		}
	case d.Holds(addr, slot):
		return addr, true
	case d.Holds(link.Loopback, slot):
		return link.Loopback, true
	}
	return addr, false
}

// Presence knows of this network namespace alone. An address here at which nothing has the port
// counts as Gone, since that is what its last device leaves behind. For QP 1, an address that is
// only carried counts as Unknown.
func (l *Link) Presence(addr netip.Addr, qpn wire.QPN) link.Presence {
	addr = addr.Unmap().WithZone("")
	d, slot := l.directory, qpn.Slot()
	switch {
	case slot > reuseport.Slots || !addr.IsValid():
		return link.Unknown
	case slot == 0 && d.Serves(addr):
		return link.Present
	case slot == 0 && l.Locate(addr, 0) != addr:
		return link.Unknown
	case slot != 0 && (d.Holds(addr, slot) || l.mayBeCarried(addr) && d.Holds(link.Loopback, slot)):
		return link.Present
	case d.Serves(addr) || l.isLocal(addr) && d.Vacant(addr, l.interfaceOf(addr)):
		return link.Gone
	}
	return link.Unknown
}
