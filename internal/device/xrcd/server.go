package xrcd

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// listen starts serving the other devices of the domain.
func (d *domain) listen(slot uint8) error {
	listener, err := unixsock.Listen(unix.SOCK_SEQPACKET, d.socketName(slot), unix.SOMAXCONN)
	if err != nil {
		return err
	}
	d.peers = map[uint8]*peer{}
	d.conns = map[*conn]struct{}{}
	d.xrcd.Peers = d
	d.listener = fds.Watch(listener, func() (more bool) {
		socket, err := unixsock.Accept(listener)
		if err == nil {
			go (&session{domain: d, conn: newConn(socket), slots: map[uint8]bool{}}).serve()
		}
		return err == nil || errors.Is(err, unixsock.ErrOtherUser)
	})
	return nil
}

// session serves one connection from another device.
type session struct {
	*domain
	conn *conn
	// slots holds the devices whose targets have forwarded packets on the connection.
	slots map[uint8]bool
	// opened is the reference that opOpen has made, or nil.
	opened *reference
}

func (s *session) serve() {
	var err error
	s.locked(func() { err = s.track(s.conn) })
	for err == nil {
		err = s.serveOne()
	}
	s.locked(func() {
		s.untrack(s.conn)
		if s.opened != nil {
			s.opened.drop()
		}
		for slot := range s.slots {
			s.xrcd.DropProxies(slot)
		}
	})
}

func (s *session) serveOne() error {
	longest := maxMessage
	if s.opened != nil {
		longest = 1 // Only the end is to come.
		s.conn.buffer = nil
	}
	request, err := s.conn.receive(longest)
	if err != nil {
		return err
	}
	var reply []byte
	s.locked(func() { reply, err = s.answer(request) })
	if err != nil || reply == nil {
		return err
	}
	return s.conn.send(reply, true)
}

// answer returns the reply to a request, unless it has sent that itself.
func (s *session) answer(request []byte) ([]byte, error) {
	switch {
	case s.closed || s.shard.Closed():
		s.close()
		return nil, errClosed
	case len(request) == 0 || s.opened != nil:
		return nil, errMalformed
	case request[0] == opExecute:
		forwarded, err := decodeRequest(request)
		if err != nil {
			return nil, err
		}
		s.slots[forwarded.Target.Slot()] = true
		return encodeResult(s.xrcd.Execute(forwarded)), nil
	}
	op := request[0]
	c, err := decodeControl(request)
	if err != nil {
		return nil, err
	}
	target, err := s.findTarget(c.Target)
	switch {
	case err != nil:
	case op == opOpen:
		return nil, s.open(target)
	case op == opModify:
		err = target.qp.Modify(c.Attributes, c.Mask)
	case op != opQuery:
		return nil, errMalformed
	}
	if err != nil {
		return failed(err).encode(op), nil
	}
	return control{Attributes: target.qp.Query()}.encode(op), nil
}

// open replies with the lock held, so that no event can come first. Nothing here may wait then, so
// a process that has left its socket full of events loses the next ones.
func (s *session) open(target *ownTarget) error {
	s.opened = target.refer(func(event verbs.EventType) { _ = s.conn.send(control{Event: event}.encode(opOpen), false) })
	return s.conn.send(control{}.encode(opOpen), false)
}

func (d *domain) findTarget(number wire.QPN) (*ownTarget, error) {
	if target := d.targets[number]; target != nil {
		return target, nil
	}
	return nil, noSuchTarget(number)
}
