package udp

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/fds"
)

const (
	maxPending = 1024
	// maxCauses keeps reports of drops from crowding packets out.
	maxCauses = 64
	// pendingBatch is how many one Receive takes, so that a flood leaves time for data.
	pendingBatch = 32
)

// pendingPacket is a packet to deliver, or a drop to report if it has a cause, or else mail.
type pendingPacket struct {
	packet link.Packet
	cause  error
	mail   *mail
}

// pendingQueue is a bounded queue of what the next Receive delivers besides the sockets' packets.
// Looking into an empty one takes no system call.
type pendingQueue struct {
	waiting atomic.Bool
	// eventFD is readable while the queue is not empty.
	eventFD int
	// mu guards packets, which the routers' goroutines push without the shard's lock.
	mu      sync.Mutex
	packets []pendingPacket
}

func (q *pendingQueue) open() (err error) {
	q.eventFD, err = fds.Eventfd()
	return err
}

// push queues a packet, if there is room.
func (q *pendingQueue) push(p pendingPacket) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.packets) >= maxPending || p.cause != nil && len(q.packets) >= maxCauses {
		return false
	}
	q.packets = append(q.packets, p)
	if !q.waiting.Swap(true) {
		_, _ = unix.Write(q.eventFD, native.AppendUint64(nil, 1)) // The count is 0, so there is room.
	}
	return true
}

// take removes the oldest packets.
func (q *pendingQueue) take() []pendingPacket {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.packets[:min(pendingBatch, len(q.packets))]
	q.packets = q.packets[len(taken):]
	if len(q.packets) == 0 {
		q.packets = nil
		q.waiting.Store(false)
		var count [8]byte
		_, _ = unix.Read(q.eventFD, count[:]) // This only resets it.
	}
	return taken
}

func (l *Link) deliverPending(r link.Receiver) int {
	taken := l.pending.take()
	for i := range taken {
		switch p := &taken[i]; {
		case p.cause != nil:
			r.Dropped(p.packet.Source, p.cause)
		case p.mail != nil:
			l.takeMail(p.mail)
		default:
			r.Deliver(&p.packet)
		}
	}
	return len(taken)
}
