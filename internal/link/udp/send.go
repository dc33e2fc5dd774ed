package udp

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

const (
	maxRunBytes   = 1<<16 - 1 - wire.IPv6HeaderSize - wire.UDPHeaderSize - 14 // with Ethernet's header, under gso_max_size
	maxRunPackets = 64                                                        // the limit of older kernels
	maxRuns       = 32
	// flushBytes is the size at which a batch takes no new run. Small batches stay in the cache,
	// and let the receiver work while the sender does.
	flushBytes = 32 << 10
)

// path is what the packets of a run have in common. The slot is part of it because the receiving
// host steers a run as a whole.
type path struct {
	from, addr                   netip.Addr
	slot, trafficClass, hopLimit uint8
}

// run is the packets of one message to the kernel. All but the last have the same size.
type run struct {
	path
	source           *source
	start, end       int // in outbox.buffer
	segment, packets int
}

// outbox is the outgoing batch.
type outbox struct {
	gso      bool
	flow     wire.Flow
	buffer   []byte
	used     int
	open     *run // the last run, if it may grow
	count    int
	runs     [maxRuns]run
	messages [maxRuns]message
	parts    [maxRuns]parts
}

func (o *outbox) init(gso bool) {
	o.gso = gso
	o.buffer = make([]byte, flushBytes+maxRunBytes)
	for i := range o.messages {
		o.messages[i].attach(&o.parts[i])
	}
}

// Send adds a packet to the batch, and transmits the batch if that fills it. It never returns
// link.ErrBusy: what the socket has no room for is lost, as in a switch.
func (l *Link) Send(to *link.Route, header []byte, payload [][]byte) error {
	if l.closed {
		return nil
	}
	carried, err := l.add(to, header, payload, false)
	if !carried && to.MayBeRxe && wire.BTH(header).Opcode() == wire.Flush {
		_, copyErr := l.add(to, header, payload, true)
		return errors.Join(err, copyErr)
	}
	return err
}

// add adds a packet to the batch, unless it must be carried, and then sends it at once.
func (l *Link) add(to *link.Route, header []byte, payload [][]byte, rxeICRC bool) (carried bool, err error) {
	o := &l.out
	size := wire.SealedSize(header, payload)
	way := path{to.Source, to.Addr.Unmap(), wire.BTH(header).DestQP().Slot(), to.TrafficClass, to.HopLimit}
	r := o.open
	// A run of its own is never sealed again.
	if r == nil || rxeICRC || size > r.segment || r.path != way || way.slot == 0 && wire.BTH(header).DestQP() == wire.ManagementQP {
		from := l.senderFor(way)
		if at, must := l.mustCarry(from, way, header, payload); must {
			if from != nil {
				way.from = from.Addr()
			}
			return true, l.sendCarried(at, way.from, to, header, payload)
		}
		r = l.beginRun(from, way, size)
		if r == nil {
			return false, nil
		}
	}
	if err := o.flow.Seal(o.buffer[o.used:o.used+size], header, payload, uint16(r.packets)); err != nil {
		return false, err
	}
	if rxeICRC {
		wire.ToRxeICRC(o.buffer[o.used : o.used+size])
	}
	if to.Corrupt != 0 {
		o.flow.Corrupt(o.buffer[o.used:o.used+size], to.Corrupt)
	}
	if r.packets == 0 {
		o.count++
	}
	o.used += size
	r.end = o.used
	r.packets++
	o.open = r
	if rxeICRC || size < r.segment || r.packets == maxRunPackets || r.end-r.start+size > maxRunBytes || !o.gso || way.slot == wire.QPN(wire.MulticastQP).Slot() {
		o.open = nil
		if o.used >= flushBytes {
			l.Flush()
		}
	}
	return false, nil
}

// senderFor returns the endpoint that a path starts at, or nil if its source has no socket. Any
// endpoint will do for a multicast group, which isn't carried.
func (l *Link) senderFor(way path) *endpoint {
	e := l.endpointAt(way.from)
	if e == nil && (!way.from.IsValid() || way.addr.IsMulticast()) {
		return l.endpointLike(way.addr)
	}
	return e
}

// mustCarry reports whether a packet stays on this host with an end that has no socket at its
// address, and returns where the receiver's socket is.
func (l *Link) mustCarry(from *endpoint, way path, header []byte, payload [][]byte) (at netip.Addr, must bool) {
	slot := way.slot
	if slot == 0 && len(payload) == 1 && wire.BTH(header).DestQP() == wire.ManagementQP && l.mayBeCarried(way.addr) {
		slot, _ = namedSlot(slices.Concat(header, payload[0]))
	}
	at = l.Locate(way.addr, slot)
	if from == nil {
		return at, l.isLocal(way.from) && l.isLocal(way.addr)
	}
	return at, at != way.addr
}

// beginRun prepares the next run, which counts once it has a packet. It returns nil if the packet
// can't be sent.
func (l *Link) beginRun(from *endpoint, way path, size int) *run {
	o := &l.out
	switch {
	case from == nil && way.from.IsValid():
		l.refused(way, 1, size, unix.ENETUNREACH)
		return nil
	case from == nil || way.addr.BitLen() != from.Addr().BitLen():
		l.refused(way, 1, size, unix.EAFNOSUPPORT)
		return nil
	case size > maxRunBytes:
		l.refused(way, 1, size, unix.EMSGSIZE)
		return nil
	case o.used >= flushBytes || o.count == maxRuns:
		l.Flush()
	}
	o.open = nil
	r := &o.runs[o.count]
	*r = run{path: way, source: from.sourceFor(way.addr, way.slot), start: o.used, segment: size}
	o.flow.Set(r.source.addr, netip.AddrPortFrom(way.addr, l.port))
	return r
}

// Flush transmits the batch.
func (l *Link) Flush() {
	o := &l.out
	if o.count == 0 {
		return
	}
	for i := range o.count {
		l.describe(i)
	}
	for next := 0; next < o.count; {
		end := next + 1
		for end < o.count && o.runs[end].source == o.runs[next].source {
			end++
		}
		sent, errno := l.transmit(next, end)
		next += sent
		if errno != 0 {
			l.recoverRun(next, errno)
			next++
		}
	}
	o.count = 0
	o.used = 0
	o.open = nil
}

// describe fills in the message for a run.
func (l *Link) describe(index int) {
	r, p := &l.out.runs[index], &l.out.parts[index]
	p.peer.set(r.addr, l.port, r.source.interfaceIndex)
	p.data.Base = &l.out.buffer[r.start]
	p.data.SetLen(r.end - r.start)

	level, class, hops := int32(unix.SOL_IP), int32(unix.IP_TOS), int32(unix.IP_TTL)
	if r.addr.Is6() {
		level = unix.SOL_IPV6
		class = unix.IPV6_TCLASS
		hops = unix.IPV6_HOPLIMIT
	}
	options := 0
	if r.packets > 1 {
		p.options[options].set(unix.SOL_UDP, unix.UDP_SEGMENT, r.segment)
		options++
	}
	if r.trafficClass != 0 {
		p.options[options].set(level, class, int(r.trafficClass))
		options++
	}
	if r.hopLimit != 0 {
		p.options[options].set(level, hops, int(r.hopLimit))
		options++
	}
	l.out.messages[index].SetControllen(options * optionSize)
}

// transmit sends some of the runs from first to end, which have one source, or else returns why
// the first was refused.
func (l *Link) transmit(first, end int) (sent int, errno unix.Errno) {
	o := &l.out
	switch r := &o.runs[first]; {
	case end-first > 1:
		sent, errno = transfer(unix.SYS_SENDMMSG, r.source.fd, o.messages[first:end])
	case o.messages[first].Controllen > 0:
		sent, errno = transferOne(unix.SYS_SENDMSG, r.source.fd, &o.messages[first])
	default:
		errno = sendTo(r.source.fd, o.buffer[r.start:r.end], &o.parts[first].peer)
		if errno == 0 {
			sent = 1
		}
	}
	if sent > 0 {
		packets := 0
		for i := range sent {
			packets += o.runs[first+i].packets
		}
		l.counters.Add(stats.PacketsSent, packets)
		l.counters.Add(stats.BytesSent, o.runs[first+sent-1].end-o.runs[first].start)
	}
	return sent, errno
}

// recoverRun deals with a refused run. If GSO may be the cause, the packets go singly, and if
// that works, GSO stays off.
func (l *Link) recoverRun(index int, errno unix.Errno) {
	o := &l.out
	r := &o.runs[index]
	whole := *r
	if whole.packets == 1 || errno != unix.EIO && errno != unix.EINVAL && errno != unix.EMSGSIZE && errno != unix.EOPNOTSUPP {
		l.refused(whole.path, whole.packets, whole.segment, errno)
		return
	}
	o.flow.Set(whole.source.addr, netip.AddrPortFrom(whole.addr, l.port))
	for r.packets = 1; r.start < whole.end; r.start = r.end {
		r.end = min(r.start+whole.segment, whole.end)
		o.flow.Reseal(o.buffer[r.start:r.end], 0)
		l.describe(index)
		if _, errno := l.transmit(index, index+1); errno != 0 {
			l.refused(whole.path, 1, r.end-r.start, errno)
		} else if r.start == whole.start {
			o.gso = false
		}
	}
}

// refused counts lost packets, and leaves the cause for the next Receive.
func (l *Link) refused(way path, packets, size int, errno unix.Errno) {
	l.counters.Add(stats.SendErrors, packets)
	var cause error
	switch errno {
	case unix.EAGAIN, unix.ENOBUFS:
		cause = errSendBuffer
	case unix.EMSGSIZE:
		cause = errs.New(errno, "a packet of %d bytes is too large for %s or the path to %v: lower the QP's path MTU or raise the interface's", size, l.addresses.Load().Interface, way.addr)
	default:
		cause = fmt.Errorf("sending from %v to %v: %w", cmp.Or(way.from, l.Info().Addr), way.addr, errno)
	}
	l.pending.push(pendingPacket{packet: link.Packet{Source: way.addr}, cause: cause})
}

var errSendBuffer = errs.New(unix.ENOBUFS, "the socket's send buffer is full: the network is slower than the sender, or the peer doesn't answer ARP")
