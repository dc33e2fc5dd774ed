package mr

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Local checks an access through an lkey. Reading needs no right.
func (pd *PD) Local(lkey wire.Key, address, length uint64, need verbs.Access) (View, error) {
	key, err := pd.granting(lkey, need)
	if err != nil {
		return View{}, err
	}
	if key.kind.isWindow() {
		return View{}, fmt.Errorf("key %#x is a window's, which is no lkey", lkey)
	}
	return key.view(address, length)
}

// LookupMR is the usual case of Local and Remote in one step: it returns the memory if a region that is
// neither persistent nor partly unmapped grants the access. Otherwise it returns nil, and they decide.
func (pd *PD) LookupMR(value wire.Key, address, length uint64, need verbs.Access) []byte {
	k := pd.table.keys.find(value)
	if k == nil || k.pd != pd || k.kind != Region || k.value != value || need&^k.access != 0 || k.store != nil || len(k.holes) > 0 {
		return nil
	}
	offset := address - k.start
	if address < k.start || offset > k.length || length > k.length-offset {
		return nil
	}
	return dma.At(k.host+offset, length)
}

// Remote checks an access through an rkey by the peer of QP qp.
func (pd *PD) Remote(rkey wire.Key, qp wire.QPN, address, length uint64, need verbs.Access) (View, error) {
	key, err := pd.RemoteKey(rkey, qp, need)
	if err != nil {
		return View{}, err
	}
	return key.view(address, length)
}

// RemoteKey is Remote without a range.
func (pd *PD) RemoteKey(rkey wire.Key, qp wire.QPN, need verbs.Access) (*MKey, error) {
	key, err := pd.granting(rkey, need)
	if err == nil && key.kind == Window2 && key.qp != qp {
		return nil, key.otherQPError()
	}
	return key, err
}

func (pd *PD) granting(value wire.Key, need verbs.Access) (*MKey, error) {
	key, err := pd.Find(value)
	switch {
	case err != nil:
		return nil, err
	case !key.valid:
		return nil, fmt.Errorf("key %#x grants nothing now: it was invalidated, or is not yet bound or registered", value)
	case key.value != value:
		return nil, key.staleError(value)
	case need&^key.access != 0:
		return nil, fmt.Errorf("key %#x lacks %v: add that right where the memory is registered", value, need&^key.access)
	}
	return key, nil
}

// All returns a view of the whole key.
func (k *MKey) All() View { return View{k, 0, k.length} }

func (k *MKey) view(address, length uint64) (View, error) {
	offset := address - k.start
	switch {
	case address < k.start:
		return View{}, fmt.Errorf("address %#x is %d bytes before the start of key %#x", address, k.start-address, k.value)
	case offset > k.length:
		return View{}, fmt.Errorf("address %#x is %d bytes past the end of key %#x, which covers %d bytes at %#x",
			address, offset-k.length, k.value, k.length, k.start)
	case length > k.length-offset:
		return View{}, fmt.Errorf("%d bytes at %#x overrun key %#x by %d bytes: it covers %d bytes at %#x",
			length, address, k.value, length-(k.length-offset), k.length, k.start)
	}
	if err := k.checkHoles(offset, length); err != nil {
		return View{}, err
	}
	return View{k, offset, length}, nil
}
