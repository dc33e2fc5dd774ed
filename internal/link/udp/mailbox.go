package udp

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/fds"
)

const (
	maxLetters = 1024
	// maxCauses keeps reports of drops from crowding packets out.
	maxCauses = 64
	// mailBatch is how many letters one Receive takes, so that a flood leaves time for data.
	mailBatch = 32
)

// letter is a packet to deliver, or, with a cause, a drop to report.
type letter struct {
	packet link.Packet
	cause  error
}

// mailbox is a bounded queue to Receive. Looking into an empty one takes no system call.
type mailbox struct {
	waiting atomic.Bool
	bell    int // an eventfd, readable while letters wait
	mutex   sync.Mutex
	letters []letter
}

func (m *mailbox) open() (err error) {
	m.bell, err = fds.Track(unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK))
	return err
}

// post queues a letter, if there is room.
func (m *mailbox) post(l letter) bool {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if len(m.letters) >= maxLetters || l.cause != nil && len(m.letters) >= maxCauses {
		return false
	}
	m.letters = append(m.letters, l)
	if !m.waiting.Swap(true) {
		_, _ = unix.Write(m.bell, native.AppendUint64(nil, 1)) // the count is 0, so there is room
	}
	return true
}

// take removes the oldest letters.
func (m *mailbox) take() []letter {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	taken := m.letters[:min(mailBatch, len(m.letters))]
	if m.letters = m.letters[len(taken):]; len(m.letters) == 0 {
		m.letters = nil
		m.waiting.Store(false)
		var count [8]byte
		_, _ = unix.Read(m.bell, count[:]) // only to reset it
	}
	return taken
}

func (l *Link) deliverMail(r link.Receiver) int {
	letters := l.mail.take()
	for i := range letters {
		if letter := &letters[i]; letter.cause != nil {
			r.Dropped(letter.packet.Source, letter.cause)
		} else {
			r.Deliver(&letter.packet)
		}
	}
	return len(letters)
}
