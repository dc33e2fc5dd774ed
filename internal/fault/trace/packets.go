package trace

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"net/netip"
	"strings"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// tracedLink draws an arrow for the first packet of each message, and for each acknowledgement. The
// two ends name the arrow by the packet's contents, so nothing is added to the packet.
type tracedLink struct {
	link.Link
	tracer   *Tracer
	counters *stats.Counters
	addr     netip.Addr
	receiver link.Receiver
	// sent holds the recent arrows. A packet that is sent again continues its arrow.
	sent map[uint64]bool
}

const maxSent = 1 << 16

// describe returns an event for a packet, and false if it is not worth one.
func describe(from, to netip.Addr, header wire.Packet, payload []byte) (e event, shown bool) {
	bth := header.BTH()
	traits := bth.Opcode().Traits()
	e = event{name: bth.Opcode().String(), category: "packet", phase: phaseSlice}
	e.args = map[string]any{"from": from.String(), "to": to.String(), "psn": bth.PSN()}
	arrow := fnv.New64a()
	_, _ = fmt.Fprint(arrow, from, to, bth.Opcode(), bth.DestQP(), bth.PSN()) // A hash never fails.
	switch {
	case bth.DestQP() == wire.ManagementQP:
		_, message, err := mad.Parse(payload)
		if _, isKeepalive := message.(*mad.Keepalive); err != nil || isKeepalive {
			return e, false
		}
		e.name = strings.TrimPrefix(fmt.Sprintf("%T", message), "*mad.")
		delete(e.args, "psn")
		_, _ = arrow.Write(payload)
	case bth.Opcode().Operation() == wire.Acknowledge:
		e.name = acknowledgementName(header.AETH().Syndrome())
		_, _ = fmt.Fprint(arrow, e.name)
	case traits&wire.HasDETH != 0:
		_, _ = fmt.Fprint(arrow, header.DETH().SourceQP())
	case traits&wire.Starts == 0:
		return e, false
	}
	// Some readers take the name for a signed number.
	e.arrow = arrow.Sum64()>>1 | 1
	return e, true
}

func acknowledgementName(syndrome wire.Syndrome) string {
	switch {
	case syndrome.IsAck():
		return "ACK"
	case syndrome.IsRNR():
		return "RNR NAK"
	}
	return "NAK"
}

func (l *tracedLink) Send(to *link.Route, header []byte, payload [][]byte) error {
	began, lostBefore := now(), l.counters.Get(stats.DroppedInjected)
	if err := l.Link.Send(to, header, payload); err != nil {
		return err
	}
	// Any other payload is the program's memory, which may fault.
	var message []byte
	if to.Flow == (link.Flow{}) && len(payload) == 1 {
		message = payload[0]
	}
	e, shown := describe(cmp.Or(to.Source, l.addr), to.Addr, header, message)
	e.time = began
	e.tid = cmp.Or(int(to.Flow.QPN), cmTrack)
	lost := l.counters.Get(stats.DroppedInjected) != lostBefore
	switch {
	case lost && (shown || e.tid != cmTrack):
		e.name = "lost " + e.name
		e.category = "loss"
		e.arrow = 0
	case !shown:
		return nil
	default:
		e.name = "send " + e.name
		e.departs = true
		e.arrives = l.sent[e.arrow]
		if len(l.sent) >= maxSent {
			clear(l.sent)
		}
		l.sent[e.arrow] = true
	}
	l.tracer.add(e)
	return nil
}

func (l *tracedLink) Receive(r link.Receiver) int {
	l.receiver = r
	return l.Link.Receive(l)
}

func (l *tracedLink) Dropped(from netip.Addr, cause error) { l.receiver.Dropped(from, cause) }

func (l *tracedLink) Deliver(p *link.Packet) {
	if p.Data.Validate() == nil {
		if e, shown := describe(p.Source, p.Dest, p.Data, p.Payload()); shown {
			e.name = "receive " + e.name
			e.tid = int(p.Data.BTH().DestQP())
			e.arrives = true
			l.tracer.add(e)
		}
	}
	l.receiver.Deliver(p)
}

func (l *tracedLink) Flush() {
	l.tracer.flush() // first, so that a packet is recorded before its answer can be
	l.Link.Flush()
}

func (l *tracedLink) Close() error { return errors.Join(l.Link.Close(), l.tracer.closeShard()) }
