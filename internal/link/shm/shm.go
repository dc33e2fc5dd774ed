// Package shm is the link between one user's devices on one host: rings in shared memory, with
// large packets and no CRC. It sits on a base link, which carries connection management, multicast
// and all traffic to other peers. It knows nothing of queue pair state.
package shm

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"structs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/wire"
)

// Link is a link.Link that uses shared memory wherever it can. It has no lock of its own: the shard
// that owns it makes every call under the shard's lock.
type Link struct {
	_       structs.HostLayout
	readers []*reader
	// polls counts those since the sockets were last looked at.
	polls uint

	// Link is the base link.
	link.Link
	base     link.Addressed
	group    unixsock.Group
	counters *stats.Counters
	// only says that packets for a peer without shared memory are lost.
	only bool
	own  link.Info
	// unparked says that a full ring needs no doorbell, since somebody keeps trying it.
	unparked bool

	poller int
	// listeners holds the address of each listening socket.
	listeners map[int]netip.Addr
	writers   map[path]*writer
	last      *writer
	unflushed []*writer
	// sockets holds the *reader or *writer of each connected socket.
	sockets map[int32]any
	events  [64]unix.EpollEvent
	// absent holds when each peer without a ring was last looked for. The zero time stands for its next packet's.
	absent map[path]time.Time
	// crowdedAt is when Linux last refused to pass on a ring, since the user had too many descriptors in flight.
	crowdedAt time.Time
	drops     []drop
	// pool is nil until there is a writer.
	pool *pool
	// touched is how much of all rings has been newly written since they were last trimmed.
	touched uint64

	sentPackets, sentBytes  int
	baseUnflushed, baseBusy bool
	// baseCredit is for how many more polls the base link is read each time.
	baseCredit int
}

type drop struct {
	peer  path
	cause error
}

const (
	// maxPeers bounds the rings in each direction. Further peers are reached over the base link.
	maxPeers = 1024
	// lookAgain is how long a peer that had no ring is left to the base link.
	lookAgain = time.Second
	// A poll of the rings takes no system call. The sockets are looked at once in socketPolls, and
	// the base link also for basePolls after it was last used.
	socketPolls = 128
	basePolls   = 4096
	// Receiving bytesPerPoll counts as a poll too, or a busy device would leave new peers waiting.
	bytesPerPoll = 32 << 10
	maxDrops     = 64
	// crowdedPause is how long no ring is made after Linux has refused to pass one on.
	crowdedPause = 20 * time.Millisecond
	// trimBytes is how much the rings may grow before they give their free pages back.
	trimBytes = 16 * capacity
)

var errNoRing = errors.New("the link is shm, but the peer is on another host, belongs to another user, or has another link or an older softverbs: use the auto link")

// Over returns a link on top of base, which it closes when it is closed.
func Over(base link.Base, only bool, group unixsock.Group, counters *stats.Counters) (*Link, error) {
	l := &Link{
		Link: base, base: base, group: group, counters: counters, only: only, own: base.Info(), listeners: map[int]netip.Addr{},
		writers: map[path]*writer{}, sockets: map[int32]any{}, absent: map[path]time.Time{},
	}
	if err := l.openSockets(); err != nil {
		l.closeListeners(nil)
		fds.Close(l.poller)
		return nil, fmt.Errorf("set up shared memory: %w", err)
	}
	return l, nil
}

func (l *Link) openSockets() (err error) {
	l.poller, err = fds.Epoll()
	if err != nil {
		return err
	}
	return errors.Join(l.openListeners(), l.watch(l.own.FD))
}

// openListeners listens at each address that the base link has sockets at, and at no other.
func (l *Link) openListeners() error {
	bound := l.base.Bound()
	l.closeListeners(bound)
	listening := slices.Collect(maps.Values(l.listeners))
	for _, addr := range bound {
		if slices.Contains(listening, addr) {
			continue
		}
		listener, err := listen(endpoint{addr, l.own.Slot}, l.own.Port)
		if err != nil {
			return err
		}
		l.listeners[listener] = addr
		if err := l.watch(listener); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) closeListeners(except []netip.Addr) {
	for listener, addr := range l.listeners {
		if !slices.Contains(except, addr) {
			l.closeListener(listener)
		}
	}
}

func (l *Link) closeListener(listener int) {
	delete(l.listeners, listener)
	l.closeSocket(listener)
}

// SetAddresses implements link.Addressed.
func (l *Link) SetAddresses(addresses link.Addresses) error {
	err := l.base.SetAddresses(addresses)
	l.own = l.Link.Info()
	_ = l.openListeners() // Peers use the base link where there is no listener.
	return err
}

// Bound implements link.Addressed.
func (l *Link) Bound() []netip.Addr { return l.base.Bound() }

// Locate implements link.Addressed.
func (l *Link) Locate(addr netip.Addr, slot uint8) netip.Addr { return l.base.Locate(addr, slot) }

// Info implements link.Link.
func (l *Link) Info() link.Info {
	info := l.Link.Info()
	info.FD = l.poller
	return info
}

// Segment implements link.Link.
func (l *Link) Segment(to *link.Route) int {
	if l.writerFor(to) == nil {
		return 0
	}
	return maxPayload
}

func pathOf(to *link.Route) path { return path{to.Source, endpoint{to.Addr, to.QPN.Slot()}} }

func isForBase(to *link.Route) bool { return to.QPN == wire.ManagementQP || to.QPN == wire.MulticastQP }

// openWriter returns nil if there is no ring to the peer yet.
func (l *Link) openWriter(peer path) *writer {
	if l.last != nil && l.last.to == peer {
		return l.last
	}
	return l.writers[peer]
}

func (l *Link) writerFor(to *link.Route) *writer {
	peer := pathOf(to)
	w := l.openWriter(peer)
	if w == nil && !isForBase(to) {
		w = l.lookFor(peer)
	}
	if w != nil && w != l.last {
		l.last = w
	}
	return w
}

func (l *Link) lookFor(peer path) *writer {
	looked, known := l.absent[peer]
	if known && looked.IsZero() {
		looked = time.Now()
		l.absent[peer] = looked
	}
	if known && time.Since(looked) < lookAgain || len(l.writers) >= maxPeers {
		return nil
	}
	if l.isCrowded() {
		return nil
	}
	w, err := l.connect(peer)
	if errors.Is(err, unix.ETOOMANYREFS) {
		l.crowdedAt = time.Now()
		return nil
	}
	if err != nil {
		if len(l.absent) >= 4*maxPeers {
			clear(l.absent)
		}
		l.absent[peer] = time.Now()
		return nil
	}
	l.writers[peer] = w
	l.sockets[int32(w.socket)] = w
	if l.watch(w.socket) != nil {
		l.closeWriter(w)
		return nil
	}
	return w
}

// turnedDown is for a peer that has not taken its ring, perhaps for lack of memory. What was written
// there is lost, and must be resent over the base link, however long that takes to begin.
func (l *Link) turnedDown(peer path) {
	l.absent[peer] = time.Time{}
	if l.only {
		l.absent[peer] = time.Now()
	}
}

func (l *Link) isCrowded() bool { return time.Since(l.crowdedAt) < crowdedPause }

// Send implements link.Link.
func (l *Link) Send(to *link.Route, header []byte, payload [][]byte) error {
	w := l.writerFor(to)
	if w == nil {
		if l.only && !isForBase(to) {
			if l.isCrowded() {
				return link.ErrBusy
			}
			l.lose(pathOf(to), errNoRing)
			return nil
		}
		l.baseUnflushed = true
		l.baseCredit = basePolls
		return l.Link.Send(to, header, payload)
	}
	if to.Corrupt != 0 {
		return nil // No CRC would catch the damage here, and a card would drop the packet.
	}
	length, err := w.send(to, header, payload)
	if err != nil {
		switch {
		case !errors.Is(err, link.ErrBusy):
		case wire.BTH(header).Opcode().Service() == wire.UD && !errors.Is(err, link.ErrAllBusy) && w.hasStalled():
			l.lose(w.to, errStalled)
			return nil
		case !l.unparked && !l.askForRoom(w):
			return l.Send(to, header, payload)
		}
		return err
	}
	l.sentPackets++
	l.sentBytes += length
	if !w.unflushed {
		w.unflushed = true
		l.unflushed = append(l.unflushed, w)
	}
	return nil
}

// askForRoom has the doorbell rung when a writer may have room, unless it may already.
func (l *Link) askForRoom(w *writer) (asked bool) {
	asked = w.awaited == 0 || w.askForRoom()
	for _, holder := range l.pool.holders {
		asked = (holder.awaited == 0 || holder.askForRoom()) && asked
	}
	return asked
}

func (l *Link) lose(peer path, cause error) {
	l.counters.Inc(stats.SendErrors)
	if len(l.drops) < maxDrops {
		l.drops = append(l.drops, drop{peer, cause})
	}
}

// Flush implements link.Link.
func (l *Link) Flush() {
	if len(l.unflushed) > 0 {
		for _, w := range l.unflushed {
			w.publish()
			w.unflushed = false
			l.countTouched(w)
		}
		l.trimIfLarge()
		l.unflushed = l.unflushed[:0]
		l.counters.Add(stats.PacketsSent, l.sentPackets)
		l.counters.Add(stats.SharedMemoryPacketsSent, l.sentPackets)
		l.counters.Add(stats.BytesSent, l.sentBytes)
		l.sentPackets = 0
		l.sentBytes = 0
	}
	if l.baseUnflushed {
		l.baseUnflushed = false
		l.Link.Flush()
	}
}

func (l *Link) countTouched(w *writer) {
	touched := min(w.position-w.trimmedAt, capacity)
	l.touched += touched - w.touched
	w.touched = touched
}

// trimIfLarge keeps a device with many peers from having a whole ring in memory for each.
func (l *Link) trimIfLarge() {
	const worthwhile = 4 << 10
	if l.touched <= trimBytes {
		return
	}
	for _, w := range l.writers {
		if w.touched >= worthwhile {
			w.trim()
		}
	}
	l.touched = 0
}

// Receive implements link.Link.
func (l *Link) Receive(to link.Receiver) (packets int) {
	baseWasBusy := l.baseBusy
	l.polls++
	socketsAreDue := l.polls >= socketPolls
	if socketsAreDue {
		l.polls = 0
	}
	if l.baseCredit > 0 || len(l.readers) == 0 || socketsAreDue {
		l.baseCredit = max(l.baseCredit-1, 0)
		packets = l.Link.Receive(to)
		if packets > 0 {
			l.baseCredit = basePolls
		}
	}
	// A ring that was made before a disconnect was sent must be read before that is acted on.
	l.baseBusy = packets > 0
	if socketsAreDue || baseWasBusy && !l.baseBusy {
		l.serveSockets(false)
	}
	for i := 0; i < len(l.readers); i++ {
		if r := l.readers[i]; r.waiting() || r.hungUp {
			packets += l.receiveFrom(r, to)
		} else {
			r.drained = true
		}
	}
	if len(l.drops) > 0 {
		for _, d := range l.drops {
			to.Dropped(d.peer.addr, d.cause)
		}
		l.drops = l.drops[:0]
	}
	return packets
}

func (l *Link) receiveFrom(r *reader, to link.Receiver) int {
	packets, bytes, err := r.receive(to)
	l.counters.Add(stats.PacketsReceived, packets)
	l.counters.Add(stats.BytesReceived, bytes)
	l.polls += uint(bytes / bytesPerPoll)
	if err != nil {
		l.counters.Inc(stats.DroppedMalformed)
		to.Dropped(r.packet.Source, err)
	}
	if err != nil || r.hungUp && !r.waiting() {
		l.closeReader(r)
	}
	return packets
}

// Lagging implements link.Link. The base link's answer says nothing of a ring that is still in a listener's
// queue: neither of this one's packets, nor of the peer's ACKs.
func (l *Link) Lagging(to *link.Route, mark *link.Mark) bool {
	l.polls = socketPolls
	lagging := l.Link.Lagging(to, mark)
	w := l.writers[pathOf(to)]
	return lagging || w != nil && w.control.accepted.Load() == 0
}

// Park implements link.Link.
func (l *Link) Park() bool {
	idle := !l.serveSockets(true)
	l.unparked = false
	for _, w := range l.writers {
		if w.awaited > 0 && !w.askForRoom() {
			idle = false
		}
	}
	for _, r := range l.readers {
		if r.control.wantData.Load() == 0 {
			r.control.wantData.Store(1)
		}
		idle = idle && !r.waiting() && !r.hungUp
	}
	if !l.Link.Park() {
		l.baseCredit = basePolls
		idle = false
	}
	return idle
}

// Unpark implements link.Link.
func (l *Link) Unpark(forLong bool) {
	l.unparked = true
	l.Link.Unpark(forLong)
}

// Close implements link.Link.
func (l *Link) Close() error {
	if l.poller < 0 {
		return nil
	}
	l.Flush()
	l.closeListeners(nil)
	for _, end := range l.sockets {
		switch end := end.(type) {
		case *reader:
			l.closeReader(end)
		case *writer:
			end.holds = nil // Its reader may have yet to read them.
			l.closeWriter(end)
		}
	}
	if l.pool != nil {
		l.pool.close()
	}
	fds.Close(l.poller)
	l.poller = -1
	return l.Link.Close()
}

func (l *Link) closeReader(r *reader) {
	l.readers = slices.DeleteFunc(l.readers, func(other *reader) bool { return other == r })
	r.unmap()
	r.pool.unmap()
	l.closeSocket(r.socket)
}

func (l *Link) closeWriter(w *writer) {
	l.unflushed = slices.DeleteFunc(l.unflushed, func(other *writer) bool { return other == w })
	l.last = nil
	delete(l.writers, w.to)
	l.pool.endHolds(w, w.position)
	w.unmap()
	l.closeSocket(w.socket)
}
