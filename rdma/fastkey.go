package rdma

import (
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Ordering chooses a FastKey's relaxed ordering.
type Ordering uint8

// The choices. SameOrdering gives a new key relaxed ordering, where the device has it.
const (
	SameOrdering = Ordering(mr.OrderingUnchanged)
	Relaxed      = Ordering(mr.OrderingRelaxed)
	Strict       = Ordering(mr.OrderingStrict)
)

// FastKeyOptions describes a FastKey.
type FastKeyOptions struct {
	// MaxPages is how many 4 KiB pages the key's buffers may touch.
	MaxPages int
	Ordering Ordering
	// Signature makes a key for MapSignature in place of Map.
	Signature bool
}

// FastKey is a key that a request registers, in order with the others on its QP, as storage
// drivers do for each I/O: Map, Register, use it, Invalidate, and again.
type FastKey struct {
	key    changingKey
	mapped Buffer // under the lock
}

// NewFastKey allocates a key, which grants nothing until it is registered.
func (pd *PD) NewFastKey(o FastKeyOptions) (*FastKey, error) {
	kind := mr.Fast
	if o.Signature {
		kind = mr.Signature
	}
	return create(pd.device, func() (*FastKey, error) {
		key, err := pd.domain.NewFastKey(kind, o.MaxPages, mr.Ordering(o.Ordering))
		if err != nil {
			return nil, err
		}
		return &FastKey{key: changingKey{pd, key, key.Value()}}, nil
	})
}

// Map sets the memory for the next registration: the buffers, end to end, from this address. They
// need not be registered. Don't map again while a registration is posted and not yet executed.
func (k *FastKey) Map(address uint64, buffers ...[]byte) error {
	return k.stage(func() error { return k.key.key.Map(address, buffers) })
}

func (k *FastKey) stage(mapPages func() error) error {
	return k.key.pd.device.do(func() error {
		if err := mapPages(); err != nil {
			return err
		}
		start, length := k.key.key.StagedRange()
		k.mapped = Buffer{Address: start, Length: int(length)}
		return nil
	})
}

// Register returns the request that registers what was mapped, and the memory as later requests
// and the peer name it. Posting it fails with EINVAL, and changes nothing, if it would change the
// ordering on a device that can't.
func (k *FastKey) Register(access Access, ordering Ordering) (Request, Buffer, Remote) {
	local := get(k.key.pd.device, func() Buffer { return k.mapped })
	local.Key = k.key.next()
	return Request{work: transport.WorkRequest{
		Op: verbs.OpRegister, NewKey: wire.Key(local.Key), Access: verbs.Access(access), Ordering: mr.Ordering(ordering),
	}}, local, remoteOf(local, access)
}

// Relaxed says whether the key has relaxed ordering now.
func (k *FastKey) Relaxed() bool { return get(k.key.pd.device, k.key.key.Relaxed) }

// Close frees the key, registered or not.
func (k *FastKey) Close() error { return k.key.pd.device.release(k.key.key.Free) }
