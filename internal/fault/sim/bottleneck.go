package sim

import (
	"net/netip"
	"time"

	"github.com/softverbs/softverbs/internal/wire"
)

// Bottleneck is a slow hop on the way to a host, with a token bucket and a queue like those of Linux's tbf.
type Bottleneck struct {
	BitsPerSecond int64
	// Burst is how many bytes pass at once after a pause, and Queue how many may wait.
	Burst, Queue int
	// MarkAbove, if not 0, is the queue's length above which packets that allow it get an ECN mark.
	MarkAbove int
	// Delay follows the queue.
	Delay time.Duration

	// Offered counts the bytes that have come, with their Ethernet, IP and UDP headers, and Waited sums
	// the time that each has spent in the queue.
	Offered int64
	Waited  float64
	Dropped int

	// emptyAt is when the bucket would be full again.
	emptyAt time.Duration
	// reachedAt holds when each sender's last packet comes.
	reachedAt map[*Link]time.Duration
}

// Shape puts a bottleneck before the host at an address.
func (n *Network) Shape(addr netip.Addr, b *Bottleneck) {
	b.reachedAt = map[*Link]time.Duration{}
	n.links[addr].bottleneck = b
}

func (b *Bottleneck) timeFor(bytes int) time.Duration {
	return time.Duration(int64(bytes) * 8 * int64(time.Second) / b.BitsPerSecond)
}

// pass returns when a packet that comes now has got through, unless it is dropped.
func (b *Bottleneck) pass(now time.Duration, d *datagram) (through time.Duration, passes bool) {
	const ethernetHeader, ecnMask = 14, 3
	size := len(d.data) + ethernetHeader + wire.IPv4HeaderSize + wire.UDPHeaderSize
	b.Offered += int64(size)
	emptyAt := max(b.emptyAt, now) + b.timeFor(size)
	wait := max(emptyAt-b.timeFor(b.Burst)-now, 0)
	if wait > b.timeFor(b.Queue) {
		b.Dropped++
		return 0, false
	}
	if b.MarkAbove > 0 && wait > b.timeFor(b.MarkAbove) && d.trafficClass&ecnMask != 0 {
		d.trafficClass |= ecnMask
	}
	b.emptyAt = emptyAt
	b.Waited += float64(size) * wait.Seconds()
	return now + wait + b.Delay, true
}

// sendShaped is Network.send by way of the receiver's bottleneck, if it has one.
func (l *Link) sendShaped(d datagram, leaves time.Duration) {
	n := l.network
	receiver := n.links[d.to]
	if receiver == nil || receiver.bottleneck == nil {
		n.send(d, leaves)
		return
	}
	// Without some jitter, senders lock into phase with the queue, and the same ones always find it full.
	const fullFrame = 1500
	leaves = max(leaves+time.Duration(n.rand.Int64N(int64(receiver.bottleneck.timeFor(fullFrame))+1)), receiver.bottleneck.reachedAt[l])
	receiver.bottleneck.reachedAt[l] = leaves
	n.clock.At(leaves, func() {
		if through, passes := receiver.bottleneck.pass(leaves, &d); passes {
			n.send(d, through)
		}
	})
}
