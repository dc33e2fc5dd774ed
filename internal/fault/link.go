package fault

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sort"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
)

// faultyLink harms the packets that a device sends, and cuts it off while its port is down.
type faultyLink struct {
	link.Link
	rates  netem.Rates
	rand   *rand.Rand
	device *device.Shard
	// setAlarm has release called.
	setAlarm func(at time.Duration)
	delayed  []delayedPacket // by when they leave
}

type delayedPacket struct {
	leaves          time.Duration
	route           link.Route
	header, payload []byte
}

// maxDelayed is the queue's length, beyond which packets are lost as in a switch.
const maxDelayed = 1 << 14

// Segment keeps packets to the MTU, so that the shares mean the same on every link.
func (*faultyLink) Segment(*link.Route) int { return 0 }

func (l *faultyLink) Send(to *link.Route, header []byte, payload [][]byte) error {
	if l.device.PortDown {
		return nil
	}
	fate := l.rates.Draw(l.rand)
	for i, delay := range fate.Delays[:fate.Copies] {
		route := to
		if i == 0 && fate.Corrupt {
			route = new(*to)
			route.Corrupt = l.rand.Uint32() | 1<<31
		}
		var err error
		if delay == 0 {
			err = l.Link.Send(route, header, payload)
		} else {
			err = l.delay(l.device.Now()+delay, route, header, payload)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *faultyLink) delay(leaves time.Duration, to *link.Route, header []byte, payload [][]byte) error {
	if len(l.delayed) >= maxDelayed {
		return nil
	}
	data, err := flatten(nil, payload)
	if err != nil {
		return err
	}
	place := sort.Search(len(l.delayed), func(i int) bool { return l.delayed[i].leaves > leaves })
	l.delayed = slices.Insert(l.delayed, place, delayedPacket{leaves, *to, slices.Clone(header), data})
	l.setAlarm(l.delayed[0].leaves)
	return nil
}

// flatten appends a payload, which may fault, to b.
func flatten(b []byte, payload [][]byte) ([]byte, error) {
	for _, part := range payload {
		used := len(b)
		b = slices.Grow(b, len(part))[:used+len(part)]
		if err := dma.Copy(b[used:], part); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (l *faultyLink) release() {
	const busyRetry = 100 * time.Microsecond
	now := l.device.Now()
	for ; len(l.delayed) > 0; l.delayed = l.delayed[1:] {
		p := &l.delayed[0]
		if p.leaves > now {
			l.setAlarm(p.leaves)
			return
		}
		if errors.Is(l.Link.Send(&p.route, p.header, [][]byte{p.payload}), link.ErrBusy) {
			l.setAlarm(now + busyRetry)
			return
		}
		*p = delayedPacket{}
	}
}

// Close lets what is on its way arrive, as it would from a process that has gone.
func (l *faultyLink) Close() error {
	for _, p := range l.delayed {
		_ = l.Link.Send(&p.route, p.header, [][]byte{p.payload}) // or else it is lost
	}
	return l.Link.Close()
}

func (l *faultyLink) Receive(r link.Receiver) int {
	if l.device.PortDown {
		r = discard{}
	}
	return l.Link.Receive(r)
}

type discard struct{}

func (discard) Deliver(*link.Packet)      {}
func (discard) Dropped(netip.Addr, error) {}
