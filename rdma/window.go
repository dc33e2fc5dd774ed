package rdma

import (
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// WindowType is a kind of memory window.
type WindowType uint8

// The types.
const (
	// Window1 works on every QP of its domain. It can be bound again, and is revoked by binding it
	// to an empty Buffer.
	Window1 = WindowType(mr.Window1)
	// Window2 works only on the QP that bound it. Either side can invalidate it, which must happen
	// before it is bound again.
	Window2 = WindowType(mr.Window2)
)

// changingKey is a key whose value changes each time it is granted, so that a peer's old Remote
// stops working.
type changingKey struct {
	pd     *PD
	key    *mr.MKey
	latest wire.Key // under the lock
}

func (k *changingKey) next() uint32 {
	return get(k.pd.device, func() uint32 {
		k.latest = k.latest.WithTag(k.latest.Tag() + 1)
		return uint32(k.latest)
	})
}

// Window lends a peer part of a region, with rights of its own, more cheaply than registering does.
type Window struct{ key changingKey }

// NewWindow allocates a window, which grants nothing until it is bound.
func (pd *PD) NewWindow(t WindowType) (*Window, error) {
	return create(pd.device, func() (*Window, error) {
		key, err := pd.domain.NewWindow(mr.Kind(t))
		if err != nil {
			return nil, err
		}
		return &Window{changingKey{pd, key, key.Value()}}, nil
	})
}

// Bind returns the request that binds the window to part of a region that has WindowBind, and what
// the peer then needs. A SEND that is posted after the request may carry the Remote.
func (w *Window) Bind(memory Buffer, access Access) (Request, Remote) {
	lent := Buffer{memory.Address, memory.Length, w.key.next()}
	if access&ZeroBased != 0 {
		lent.Address = 0
	}
	return Request{work: transport.WorkRequest{
		Op: verbs.OpBind, NewKey: wire.Key(lent.Key), Access: verbs.Access(access),
		Key: wire.Key(memory.Key), Address: memory.Address, Length: uint64(memory.Length),
	}}, remoteOf(lent, access)
}

// Close frees the window, bound or not.
func (w *Window) Close() error { return w.key.pd.device.release(w.key.key.Free) }
