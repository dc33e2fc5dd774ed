package nvmf

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

func (h *Host) current() *session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.session
}

// takeQueue waits for an I/O queue of a live session. The caller puts it back in session.idle.
func (h *Host) takeQueue(ctx context.Context) (*session, *hostQueue, error) {
	for h.ctx.Err() == nil {
		s := h.current()
		if s.ctx.Err() != nil {
			if err := h.replace(ctx, s); err != nil {
				return nil, nil, err
			}
			continue
		}
		select {
		case q := <-s.idle:
			lost := q.conn.Err()
			if lost == nil {
				return s, q, nil
			}
			s.end(lost)
			s.idle <- q
		case <-s.ctx.Done():
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
	return nil, nil, errHostClosed
}

// replace connects again in place of a session that has ended, unless another caller has.
func (h *Host) replace(ctx context.Context, lost *session) error {
	giveUp := time.Now().Add(h.options.Reconnect)
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if h.current() != lost || h.ctx.Err() != nil {
		return nil
	}
	<-lost.closed
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(h.ctx, func() { cancel(errHostClosed) })()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		s, err := h.connect(ctx, h.recognize)
		if err == nil {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.session = s
			return nil
		}
		if errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ENODEV) || time.Now().After(giveUp) {
			return fmt.Errorf("the connection was lost (%v), and can't be made again: %w", context.Cause(lost.ctx), err) //nolint:errorlint // only the latter is to be matched
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// recognize makes sure that I/O which is sent again goes to the blocks that it was meant for.
func (h *Host) recognize(ctx context.Context, s *session) error {
	if s.maxTransfer() < h.info.MaxTransfer {
		return errs.New(syscall.ESTALE, "the controller's largest transfer has shrunk to %d bytes", s.maxTransfer())
	}
	for _, n := range h.namespaces {
		now, err := s.identifyNamespace(ctx, n.info.ID)
		if err != nil {
			return err
		}
		if now.UUID != n.info.UUID || now.Format != n.info.Format {
			return errs.New(syscall.ESTALE, "namespace %d is now another one: its UUID or format has changed", n.info.ID)
		}
	}
	return nil
}
