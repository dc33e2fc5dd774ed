package udp

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/wire"
)

// A device that gets no answer from a peer on this host must tell a peer that hasn't run from one that
// has ignored it. So it leaves a numbered question in the peer's mailbox, which the peer's shard sends
// back once it has read what waited for it. The mailbox is a Unix socket, so neither an injected fault
// nor a firewall makes a peer look slow.
//
// A message is its kind, the slot and address that were asked, and the question's number.
const (
	kindQuestion = 'Q'
	kindAnswer   = 'A'

	messageSlot   = 1
	messageAddr   = messageSlot + 1
	messageNumber = messageAddr + 16
	messageSize   = messageNumber + 8

	// askAgain is how long a question stands before it is taken to be lost.
	askAgain = 500 * time.Millisecond
	// maxReadsBeforeAnswer bounds the wait for the socket to be empty, which it may never be.
	maxReadsBeforeAnswer = 256
)

// mail is a message from a mailbox.
type mail struct {
	text [messageSize]byte
	from unix.Sockaddr
}

// inquiry holds the numbers of the last question to a peer, and of the last that it has answered.
type inquiry struct {
	asked, answered link.Mark
	askedAt         time.Time
}

// inquiries is a link's part in both directions.
type inquiries struct {
	peers map[slotAt]*inquiry
	last  link.Mark
	// unanswered holds the questions of others, and reads counts the calls of Receive since the first came.
	unanswered []*mail
	reads      int
}

// Lagging implements link.Link.
func (l *Link) Lagging(to *link.Route, mark *link.Mark) (lagging bool) {
	if !l.isLocal(to.Addr) || len(l.endpoints) == 0 {
		return false
	}
	isFirst := *mark == 0
	next := l.inquiries.last + 1
	if isFirst {
		*mark = next
	}
	if to.QPN != wire.ManagementQP {
		lagging = l.ask(slotAt{to.Addr, to.QPN.Slot()}, *mark)
	} else {
		for slot := range uint8(reuseport.Slots) {
			lagging = l.ask(slotAt{to.Addr, slot + 1}, *mark) || lagging
		}
	}
	if !lagging {
		*mark = next
	}
	return lagging
}

// ask sends a peer a new question, and reports whether it has yet to answer one as late as mark.
func (l *Link) ask(peer slotAt, mark link.Mark) (lagging bool) {
	all := &l.inquiries
	q := all.peers[peer]
	if q == nil {
		q = new(inquiry)
	}
	if q.asked > q.answered && time.Since(q.askedAt) < askAgain {
		return q.answered < mark
	}
	all.last++
	addr := peer.addr.As16()
	question := be.AppendUint64(append([]byte{kindQuestion, peer.slot}, addr[:]...), uint64(all.last))
	switch err := l.endpoints[0].member.Post(l.Locate(peer.addr, peer.slot), peer.slot, question); {
	case err == nil:
		q.asked = all.last
		q.askedAt = time.Now()
	case !errors.Is(err, unix.EAGAIN):
		delete(all.peers, peer)
		return false
	}
	if len(all.peers) >= maxLocations {
		clear(all.peers)
	}
	all.peers[peer] = q
	return q.answered < mark
}

// readMailbox passes a message to the shard. It runs without the shard's lock.
func (e *endpoint) readMailbox() {
	m := new(mail)
	n, from, err := unix.Recvfrom(e.member.Mailbox, m.text[:], 0)
	if err == nil && n == messageSize && from != nil {
		m.from = from
		e.link.pending.push(pendingPacket{mail: m}) // If there is no room, the peer asks again.
	}
}

func (l *Link) takeMail(m *mail) {
	all := &l.inquiries
	switch m.text[0] {
	case kindQuestion:
		all.unanswered = append(all.unanswered, m)
	case kindAnswer:
		peer := slotAt{netip.AddrFrom16([16]byte(m.text[messageAddr:])).Unmap(), m.text[messageSlot]}
		if q := all.peers[peer]; q != nil {
			q.answered = max(q.answered, min(link.Mark(be.Uint64(m.text[messageNumber:])), q.asked))
		}
	}
}

// answerQuestions answers once the packets that were sent before the questions have been read.
func (l *Link) answerQuestions() {
	all := &l.inquiries
	all.reads++
	if !l.drained && all.reads < maxReadsBeforeAnswer {
		return
	}
	for _, m := range all.unanswered {
		m.text[0] = kindAnswer
		if len(l.endpoints) > 0 {
			_ = unix.Sendto(l.endpoints[0].member.Mailbox, m.text[:], unix.MSG_NOSIGNAL, m.from) // Or else the peer asks again.
		}
	}
	all.unanswered = nil
	all.reads = 0
}
