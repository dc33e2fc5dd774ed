package xrcd

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// ownTarget is a target QP of this device. It lasts while any process has a reference to it.
type ownTarget struct {
	domain     *domain
	qp         *transport.QP
	references []*reference
}

type reference struct {
	target  *ownTarget
	onEvent func(verbs.EventType)
}

func (t *ownTarget) refer(onEvent func(verbs.EventType)) *reference {
	r := &reference{t, onEvent}
	t.references = append(t.references, r)
	return r
}

// raise gives an event to every reference, as Linux's __ib_shared_qp_event_handler does.
func (t *ownTarget) raise(event verbs.EventType) {
	for _, r := range t.references {
		r.onEvent(event)
	}
}

func (r *reference) drop() {
	t := r.target
	t.references = slices.DeleteFunc(t.references, func(other *reference) bool { return other == r })
	if len(t.references) == 0 {
		_ = t.qp.Destroy() // Only a QP in a multicast group is refused.
		delete(t.domain.targets, t.qp.Number())
		t.domain.closeIfUnused()
	}
}

// Target is a program's hold on a target QP, of this device or of another.
type Target struct {
	handle *Handle
	number wire.QPN
	closed bool
	// own is the reference to a QP of this device. For another's, events is the connection that
	// holds the reference, and lost says that the other device has gone, and the QP with it.
	own    *reference
	events *conn
	lost   bool
}

// callTimeout is how long another process gets to answer a call about its target.
const callTimeout = 10 * time.Second

func noSuchTarget(number wire.QPN) error {
	return errs.Invalid("the XRC domain has no receive QP %#x", number)
}

// NewTarget makes a target QP, in the Reset state. onEvent gets its events, with the lock held.
func (h *Handle) NewTarget(onEvent func(verbs.EventType)) (*Target, error) {
	if h.closed {
		return nil, errClosed
	}
	d := h.domain
	qp, err := d.xrcd.CreateTarget()
	if err != nil {
		return nil, err
	}
	own := &ownTarget{domain: d, qp: qp}
	qp.OnEvent = own.raise
	d.targets[qp.Number()] = own
	h.users++
	return &Target{handle: h, number: qp.Number(), own: own.refer(onEvent)}, nil
}

// OpenTarget is NewTarget for a QP that exists. It may wait for another process, so the caller must
// not hold the lock.
func (h *Handle) OpenTarget(number wire.QPN, onEvent func(verbs.EventType)) (t *Target, err error) {
	d := h.domain
	t = &Target{handle: h, number: number}
	d.locked(func() { err = t.openOwn(onEvent) })
	if err == nil && t.own == nil {
		err = t.openForeign(onEvent)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// openOwn leaves t.own nil if the QP can only be another device's.
func (t *Target) openOwn(onEvent func(verbs.EventType)) error {
	h, d := t.handle, t.handle.domain
	own, err := d.findTarget(t.number)
	switch {
	case h.closed:
		return errClosed
	case err == nil:
		t.own = own.refer(onEvent)
	case d.listener == nil || t.number.Slot() == d.shard.Info().Slot:
		return err
	}
	h.users++
	return nil
}

func (t *Target) openForeign(onEvent func(verbs.EventType)) error {
	d := t.handle.domain
	events, _, err := t.call(opOpen, control{})
	d.locked(func() {
		if err == nil {
			t.events = events
			err = d.track(events)
		}
		if err != nil {
			t.Close()
		}
	})
	if err == nil {
		go t.passEvents(onEvent)
	}
	return err
}

func (t *Target) passEvents(onEvent func(verbs.EventType)) {
	d := t.handle.domain
	for lost := false; !lost; {
		message, err := t.events.receive(maxControl)
		c, malformed := decodeControl(message)
		if err != nil || malformed != nil {
			lost = true
			c.Event = verbs.EventQPFatal
		}
		d.locked(func() {
			t.lost = lost
			if !t.closed && !d.closed {
				onEvent(c.Event)
			}
		})
	}
}

// call sends a request about the QP on a new connection, which it returns unless it fails.
func (t *Target) call(op byte, request control) (*conn, control, error) {
	c, err := t.handle.domain.dial(t.number.Slot())
	if err != nil {
		return nil, control{}, noSuchTarget(t.number)
	}
	request.Target = t.number
	reply, err := exchange(c, request.encode(op))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = errs.New(syscall.ETIMEDOUT, "the process that made XRC QP %#x did not answer for %v", t.number, callTimeout)
	case err != nil:
		err = noSuchTarget(t.number)
	default:
		err = reply.err()
	}
	if err != nil {
		c.close()
		return nil, control{}, err
	}
	return c, reply, nil
}

func exchange(c *conn, request []byte) (control, error) {
	if err := errors.Join(c.file.SetDeadline(time.Now().Add(callTimeout)), c.send(request, true)); err != nil {
		return control{}, err
	}
	reply, err := c.receive(maxControl)
	if err := errors.Join(err, c.file.SetDeadline(time.Time{})); err != nil {
		return control{}, err
	}
	return decodeControl(reply)
}

// Number returns the QP number.
func (t *Target) Number() wire.QPN { return t.number }

// Modify is transport.QP's, and returns the attributes afterwards. It may wait for another process,
// so the caller must not hold the lock.
func (t *Target) Modify(a transport.Attributes, mask verbs.Mask) (transport.Attributes, error) {
	return t.modifyOrQuery(opModify, control{Attributes: a, Mask: mask})
}

// Query is transport.QP's. It may wait as Modify does.
func (t *Target) Query() (transport.Attributes, error) { return t.modifyOrQuery(opQuery, control{}) }

func (t *Target) modifyOrQuery(op byte, request control) (a transport.Attributes, err error) {
	foreign := false
	t.handle.domain.locked(func() {
		switch {
		case t.closed:
			err = errs.Invalid("the QP is closed")
		case t.lost && op == opQuery:
			a.State = verbs.Error
		case t.lost:
			err = errs.Invalid("XRC QP %#x has ended with the process that made it", t.number)
		case t.own == nil:
			foreign = true
		default:
			if op == opModify {
				err = t.own.target.qp.Modify(request.Attributes, request.Mask)
			}
			a = t.own.target.qp.Query()
		}
	})
	if !foreign {
		return a, err
	}
	c, reply, err := t.call(op, request)
	if err == nil {
		c.close()
	}
	return reply.Attributes, err
}

// Close gives up the hold. The last one destroys the QP.
func (t *Target) Close() {
	if t.closed {
		return
	}
	t.closed = true
	t.handle.users--
	if t.own != nil {
		t.own.drop()
	}
	if t.events != nil {
		t.handle.domain.untrack(t.events)
	}
}
