package udp

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// maxDatagram holds any datagram or GRO batch. Being no power of two, it also keeps the starts
// of the buffers in different cache sets.
const maxDatagram = 1<<16 + 320

// inbox is the buffers for one recvmmsg.
type inbox struct {
	messages []message
	parts    []parts
	buffer   []byte
	size     int
	filled   int
}

// arrival is a datagram, or a GRO batch of them. All but the last are segment bytes long.
type arrival struct {
	data                   []byte
	segment                int
	from                   netip.AddrPort
	trafficClass, hopLimit uint8
}

func newInbox(count, size int) *inbox {
	in := &inbox{messages: make([]message, count), parts: make([]parts, count), buffer: make([]byte, count*size), size: size}
	for i := range count {
		in.parts[i].data.Base = &in.buffer[i*size]
		in.parts[i].data.SetLen(size)
		in.messages[i].attach(&in.parts[i])
	}
	return in
}

// read takes up to limit arrivals from a socket, and returns how many.
func (in *inbox) read(fd, limit int) int {
	// The kernel has shortened these, and the next socket may be of the other IP version.
	for i := range in.filled {
		in.messages[i].Namelen = uint32(len(sockaddr{}))
		in.messages[i].SetControllen(maxOptions * optionSize)
	}
	if limit == 1 {
		in.filled, _ = transferOne(unix.SYS_RECVMSG, fd, &in.messages[0])
		return in.filled
	}
	in.filled, _ = transfer(unix.SYS_RECVMMSG, fd, in.messages[:limit]) // an error is as good as no packet
	return in.filled
}

// discard empties a socket, giving up if it fills as fast.
func (in *inbox) discard(fd int) {
	for range 1 << 12 {
		if in.read(fd, len(in.messages)) == 0 {
			return
		}
	}
}

// get describes one of the arrivals just read.
func (in *inbox) get(index int, a *arrival) {
	m, p := &in.messages[index], &in.parts[index]
	*a = arrival{data: in.buffer[index*in.size:][:m.size], segment: int(m.size), from: p.peer.get()}
	for i := range (int(m.Controllen) + optionSize - 1) / optionSize {
		switch o := &p.options[i]; {
		case o.Level == unix.SOL_UDP && o.Type == unix.UDP_GRO && o.get() > 0:
			a.segment = o.get()
		case o.Level == unix.SOL_IP && o.Type == unix.IP_TOS, o.Level == unix.SOL_IPV6 && o.Type == unix.IPV6_TCLASS:
			a.trafficClass = uint8(o.get())
		case o.Level == unix.SOL_IP && o.Type == unix.IP_TTL, o.Level == unix.SOL_IPV6 && o.Type == unix.IPV6_HOPLIMIT:
			a.hopLimit = uint8(o.get())
		}
	}
}

// prepareToReceive sizes a socket's buffer, and asks for the options that get reads.
func (e *endpoint) prepareToReceive(fd int, hopLimits bool) error {
	hops := flag(hopLimits)
	if e.Addr().Is4() {
		request(fd, setting{unix.SOL_IP, unix.IP_RECVTOS, 1}, setting{unix.SOL_IP, unix.IP_RECVTTL, hops})
	} else {
		// Cards leave the UDP checksum 0, on IPv6 too.
		request(fd, setting{unix.SOL_IPV6, unix.IPV6_RECVTCLASS, 1}, setting{unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT, hops},
			setting{unix.SOL_UDP, unix.UDP_NO_CHECK6_RX, 1})
	}
	return configure(fd, setting{unix.SOL_SOCKET, unix.SO_RCVBUF, e.link.socketBuffer})
}

// ReportHopLimits implements link.Link.
func (l *Link) ReportHopLimits() {
	if !l.hopLimits {
		l.hopLimits = true
		for _, e := range l.endpoints {
			_ = e.prepareToReceive(e.member.Socket, true) // The same options have been set once already.
		}
	}
}
