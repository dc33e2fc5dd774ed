// Package mr owns a device's keys: regions, windows, and the keys that work requests register.
// It decides whether an access is allowed and finds the bytes. It knows nothing of packets.
package mr

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Table holds the keys of one device. A key's value is a random 24-bit index and an 8-bit tag,
// which changes when the key is bound or registered again.
//
// Table has no lock. A call that makes or frees a key needs the lock of every shard of the device.
// Looking one up needs the lock of any one shard.
type Table struct {
	// AddressSpace, if set before the first key is made, knows the memory of each key.
	AddressSpace *AddressSpace
	// Observer may be set before the first key is made.
	Observer Observer

	caps         *verbs.Caps
	rand         *rand.Rand
	storage      Storage
	keys         index
	pds          int
	regions      int
	windows      int
	deviceMemory int
}

// NewTable returns an empty table.
func NewTable(c *verbs.Caps, random *rand.Rand, storage Storage) *Table {
	t := &Table{caps: c, rand: random, storage: storage}
	t.keys.init()
	return t
}

// PD is a protection domain: a key works only through a queue of its own domain.
type PD struct {
	table *Table
	users [userKinds]int
	freed bool
	// indirection counts the indirect keys that the access in hand has passed. See indirectState.
	indirection int
}

// User is a kind of object that keeps a PD from being freed.
type User int

// The kinds of user.
const (
	UserKey User = iota
	UserQP
	UserSRQ
	UserAddress
	userKinds
)

var userNames = [userKinds]string{"regions, windows or keys", "QPs", "SRQs", "address handles"}

// NewPD allocates a protection domain.
func (t *Table) NewPD() (*PD, error) {
	if t.pds >= t.caps.MaxPDs {
		return nil, t.caps.Exhausted("protection domains", t.caps.MaxPDs)
	}
	t.pds++
	return &PD{table: t}, nil
}

// Hold counts one more user.
func (pd *PD) Hold(user User) error {
	if pd.freed {
		return errs.Invalid("the protection domain is closed")
	}
	pd.users[user]++
	return nil
}

// Release undoes Hold.
func (pd *PD) Release(user User) { pd.users[user]-- }

// Free releases the domain, unless it is in use.
func (pd *PD) Free() error {
	for user, count := range pd.users {
		if count > 0 {
			return errs.New(syscall.EBUSY, "the protection domain still has %s (%d open)", userNames[user], count)
		}
	}
	if !pd.freed {
		pd.freed = true
		pd.table.pds--
	}
	return nil
}

// Keys returns how many regions, windows and other keys exist.
func (t *Table) Keys() int { return t.keys.count }

// Shared returns the table as a struct sv_keys, for the preloaded library's fast path.
func (t *Table) Shared() unsafe.Pointer { return unsafe.Pointer(&t.keys) }

func (t *Table) countOf(kind Kind) (count *int, limit int, name string) {
	if kind.isWindow() {
		return &t.windows, t.caps.MaxWindows, "memory windows"
	}
	return &t.regions, t.caps.MaxRegions, "memory regions"
}

func (pd *PD) add(key *MKey) error {
	t := pd.table
	count, limit, name := t.countOf(key.kind)
	if *count >= limit {
		return t.caps.Exhausted(name, limit)
	}
	if err := pd.Hold(UserKey); err != nil {
		return err
	}
	*count++
	key.pd = pd
	t.keys.add(key, t.rand)
	key.notifyRegistered()
	return nil
}

// Find returns the domain's key with value's index, whatever its tag and state.
func (pd *PD) Find(value wire.Key) (*MKey, error) {
	key := pd.table.keys.find(value)
	switch {
	case key == nil:
		return nil, fmt.Errorf("key %#x does not exist: it was never registered here, or has been deregistered", value)
	case key.pd != pd:
		return nil, fmt.Errorf("key %#x belongs to another protection domain than the queue", value)
	}
	return key, nil
}
