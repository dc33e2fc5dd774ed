package netem

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"sort"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
)

// Clock is the time of the shard that a link belongs to.
type Clock interface {
	Now() time.Duration
	// Alarm returns a function that sets when ring is next called.
	Alarm(ring func()) (set func(at time.Duration))
}

// Link makes any other link obey rules. It filters both what it sends and what it receives, so a
// rule holds if either end knows of it. Like any link, it is called under its shard's lock.
type Link struct {
	link.Link
	// Down cuts the link off, whatever the rules say. The function that gives them may set it.
	Down bool

	// rules returns the rules in force, or nil for a perfect network.
	rules    func() *Rules
	counters *stats.Counters
	addr     netip.Addr
	clock    Clock
	dealer   *dealer
	// setAlarm has release called.
	setAlarm func(at time.Duration)
	delayed  []delayedPacket // by when they leave
	filter   filter
}

type delayedPacket struct {
	leaves          time.Duration
	route           link.Route
	header, payload []byte
}

// maxDelayed is the queue's length, beyond which packets are lost as in a switch.
const maxDelayed = 1 << 14

// NewLink returns a link that asks for the rules at every call. Start must follow.
func NewLink(inner link.Link, rules func() *Rules, counters *stats.Counters) *Link {
	return &Link{Link: inner, rules: rules, counters: counters, addr: inner.Info().Addr, dealer: newDealer()}
}

// Start gives the link its clock.
func (l *Link) Start(clock Clock) {
	l.clock = clock
	l.setAlarm = clock.Alarm(l.release)
}

func (l *Link) source(to *link.Route) netip.Addr { return cmp.Or(to.Source, l.addr) }

func (l *Link) isPerfect() bool { return l.rules() == nil && !l.Down }

func (l *Link) affects(own, peer netip.Addr) bool {
	rules := l.rules()
	return l.Down || rules != nil && rules.Affects(own, peer)
}

// Segment keeps packets to the MTU under a rule, so that the shares mean the same on every link, and
// so that the transport expects loss.
func (l *Link) Segment(to *link.Route) int {
	if l.affects(l.source(to), to.Addr) {
		return 0
	}
	return l.Link.Segment(to)
}

// Presence knows nothing of a peer that can't be talked to, as if it were on another host.
func (l *Link) Presence(addr netip.Addr, qpn wire.QPN) link.Presence {
	if rules := l.rules(); l.Down || rules != nil && (rules.silences(l.addr, addr) || rules.silences(addr, l.addr)) {
		return link.Unknown
	}
	return l.Link.Presence(addr, qpn)
}

// Lagging makes no allowance for a peer that a rule affects, so that it times out as on a card.
func (l *Link) Lagging(to *link.Route, mark *link.Mark) bool {
	if l.affects(l.source(to), to.Addr) {
		*mark = 0
		return false
	}
	return l.Link.Lagging(to, mark)
}

// Lend implements link.Lender, so that a link runs at full speed until it has a rule.
func (l *Link) Lend() link.Rings {
	if !l.isPerfect() || len(l.delayed) > 0 {
		return nil
	}
	return link.Lend(l.Link)
}

func (l *Link) blocks(rules *Rules, from, to netip.Addr) bool {
	return l.Down || rules != nil && rules.Blocks(from, to)
}

func (l *Link) lose() { l.counters.Inc(stats.DroppedInjected) }

// Send implements link.Link.
func (l *Link) Send(to *link.Route, header []byte, payload [][]byte) error {
	rules := l.rules()
	if rules == nil && !l.Down {
		return l.Link.Send(to, header, payload)
	}
	from := l.source(to)
	if l.blocks(rules, from, to.Addr) {
		l.lose()
		return nil
	}
	rates, seed := rules.Faults(from)
	if rates == (Rates{}) {
		return l.Link.Send(to, header, payload)
	}
	packet := l.dealer.locate(from, to, header, payload)
	random := l.dealer.deal(seed, packet)
	fate := rates.Draw(random)
	if fate.Copies == 0 {
		l.lose()
	}
	for i, delay := range fate.Delays[:fate.Copies] {
		route := to
		if i == 0 && fate.Corrupt {
			route = new(*to)
			route.Corrupt = random.Uint32() | 1<<31
		}
		if err := l.sendAfter(delay, route, header, payload); err != nil {
			return err // That was no attempt, so the next call meets the same fate.
		}
	}
	l.dealer.count(packet)
	return nil
}

func (l *Link) sendAfter(delay time.Duration, to *link.Route, header []byte, payload [][]byte) error {
	if delay == 0 {
		return l.Link.Send(to, header, payload)
	}
	if len(l.delayed) >= maxDelayed {
		l.lose()
		return nil
	}
	data, err := flatten(payload)
	if err != nil {
		return err
	}
	leaves := l.clock.Now() + delay
	place := sort.Search(len(l.delayed), func(i int) bool { return l.delayed[i].leaves > leaves })
	l.delayed = slices.Insert(l.delayed, place, delayedPacket{leaves, *to, slices.Clone(header), data})
	l.setAlarm(l.delayed[0].leaves)
	return nil
}

// flatten copies a payload, which may fault.
func flatten(payload [][]byte) (data []byte, err error) {
	for _, part := range payload {
		used := len(data)
		data = slices.Grow(data, len(part))[:used+len(part)]
		if err := dma.Copy(data[used:], part); err != nil {
			return nil, err
		}
	}
	return data, nil
}

func (l *Link) release() {
	const busyRetry = 100 * time.Microsecond
	now := l.clock.Now()
	for ; len(l.delayed) > 0; l.delayed = l.delayed[1:] {
		p := &l.delayed[0]
		if p.leaves > now {
			l.setAlarm(p.leaves)
			return
		}
		if errors.Is(l.sendDelayed(l.rules(), p), link.ErrBusy) {
			l.setAlarm(now + busyRetry)
			return
		}
		*p = delayedPacket{}
	}
}

func (l *Link) sendDelayed(rules *Rules, p *delayedPacket) error {
	if l.blocks(rules, l.source(&p.route), p.route.Addr) {
		l.lose()
		return nil
	}
	return l.Link.Send(&p.route, p.header, [][]byte{p.payload})
}

// Close lets what is on its way arrive, as it would from a process that has gone.
func (l *Link) Close() error {
	for i := range l.delayed {
		_ = l.sendDelayed(l.rules(), &l.delayed[i]) // or else it is lost
	}
	return l.Link.Close()
}

// Receive implements link.Link.
func (l *Link) Receive(r link.Receiver) int {
	l.filter = filter{r, l}
	return l.Link.Receive(&l.filter)
}

// filter passes on the packets that the rules let through.
type filter struct {
	link.Receiver
	link *Link
}

func (f *filter) Deliver(p *link.Packet) {
	l := f.link
	if rules := l.rules(); rules != nil || l.Down {
		to := p.Dest
		if to.IsMulticast() {
			to = l.addr
		}
		if l.blocks(rules, p.Source, to) {
			l.lose()
			return
		}
	}
	f.Receiver.Deliver(p)
}

// Destination implements link.Placer. Under any rule it declines, since Deliver may yet drop the packet.
func (f *filter) Destination(p *link.Packet, length int) []byte {
	placer, places := f.Receiver.(link.Placer)
	if !places || !f.link.isPerfect() {
		return nil
	}
	return placer.Destination(p, length)
}
