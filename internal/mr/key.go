package mr

import (
	"errors"
	"fmt"
	"structs"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Kind says how a key gets its memory.
type Kind uint8

// The kinds of key.
const (
	Region    Kind = iota // registered by a call
	Window1               // bound to part of a region, for the whole domain
	Window2               // the same for one QP, and can be invalidated
	Fast                  // registered by a work request, over a page list
	Signature             // a Fast key that handles T10-DIF tags
	Indirect              // configured by a work request, over other keys
)

func (k Kind) isWindow() bool { return k == Window1 || k == Window2 }

// MKey grants access to memory.
type MKey struct {
	// The fast path in C checks these fields as LookupMR does.
	_      structs.HostLayout
	pd     *PD
	value  wire.Key
	access verbs.Access
	// start and length are the addresses that requests use.
	start, length uint64
	// The memory is contiguous at host, or else in pages, perhaps behind a signature.
	host  uint64
	store Store
	// holes is what has been unmapped of a region, which claim makes known to the AddressSpace.
	holes []hole
	kind  Kind

	number    uint32 // value.Index(), which never changes
	valid     bool
	freed     bool
	relaxed   bool
	pages     pageList
	signature *t10dif.Mapping
	keep      any // what the garbage collector must leave alone
	claim     *claim

	dmaStyle     bool
	locked       int64 // its part of lockedPages
	device       *DeviceMemory
	windows      int   // how many are bound to this region
	reservations int   // see PD.Reserve
	parent       *MKey // the region that a window is bound to
	qp           wire.QPN

	indirect *indirectState // nil unless the key is Indirect

	maxPages int
	// staged is a fast-registration key's next layout, and active that of its last registration.
	staged, active *layout
	claimed        []*layout // those that the AddressSpace knows
}

// Value returns the key as requests present it, both as lkey and as rkey.
func (k *MKey) Value() wire.Key { return k.value }

// Kind returns what sort of key it is.
func (k *MKey) Kind() Kind { return k.kind }

// Access returns the rights that the key grants.
func (k *MKey) Access() verbs.Access { return k.access }

// Range returns the addresses that requests may use.
func (k *MKey) Range() (start, length uint64) { return k.start, k.length }

// Valid says whether the key grants anything now.
func (k *MKey) Valid() bool { return k.valid }

// Relaxed says whether writes to the key's memory may land out of order.
func (k *MKey) Relaxed() bool { return k.relaxed }

// Free destroys the key. No request touches its memory afterwards.
func (k *MKey) Free() error {
	if k.freed {
		return nil
	}
	if k.reservations > 0 {
		return errReserved
	}
	if k.windows > 0 {
		return errs.New(syscall.EBUSY, "the region still has memory windows bound to it (%d)", k.windows)
	}
	k.notifyDeregistering()
	k.revoke()
	k.releaseClaims()
	k.freed = true
	t := k.pd.table
	count, _, _ := t.countOf(k.kind)
	*count--
	t.keys.remove(k)
	k.pd.Release(UserKey)
	return nil
}

func (k *MKey) revoke() {
	if k.parent != nil {
		k.parent.windows--
	} else if k.store != nil {
		k.store.Close()
	}
	if k.device != nil {
		k.device.regions--
	}
	if k.locked > 0 {
		lockedPages.Add(-k.locked)
		k.locked = 0
	}
	k.valid = false
	k.parent = nil
	k.store = nil
	k.device = nil
	k.pages = nil
	k.keep = nil
}

// Invalidate ends a type 2 window's binding or a fast registration, for a request on QP qp.
func (pd *PD) Invalidate(value wire.Key, qp wire.QPN) error {
	key, err := pd.Find(value)
	switch {
	case err != nil:
		return err
	case key.kind == Region || key.kind == Window1:
		return fmt.Errorf("key %#x can't be invalidated: only type 2 windows and fast-registration keys can", value)
	case !key.valid:
		return nil
	case key.value != value:
		return key.staleError(value)
	case key.kind == Window2 && key.qp != qp && !pd.table.caps.Behavior.InvalidateOnAnyQP:
		return key.otherQPError()
	}
	key.revoke()
	return nil
}

func (k *MKey) staleError(value wire.Key) error {
	return fmt.Errorf("key %#x is stale: its low byte is not that of the current registration", value)
}

// ErrOtherQP means that a type 2 window was used through a QP that it is not bound to.
var ErrOtherQP = errors.New("is bound to another QP")

func (k *MKey) otherQPError() error {
	return fmt.Errorf("window %#x %w, %#x", k.value, ErrOtherQP, k.qp)
}
