package mr

import (
	"math/rand/v2"
	"structs"
	"sync/atomic"

	"github.com/softverbs/softverbs/internal/wire"
)

// index finds a key by the top 24 bits of its value. Values are chosen so that no two keys share a
// slot, which makes a lookup one load. Lookups may run beside one writer.
type index struct {
	_     structs.HostLayout
	slots atomic.Pointer[[]atomic.Pointer[MKey]]
	count int
}

const minSlots = 64

func (x *index) init() { x.slots.Store(new(make([]atomic.Pointer[MKey], minSlots))) }

func slotIn(slots []atomic.Pointer[MKey], number uint32) *atomic.Pointer[MKey] {
	return &slots[int(number)&(len(slots)-1)]
}

func (x *index) find(value wire.Key) *MKey {
	if key := slotIn(*x.slots.Load(), value.Index()).Load(); key != nil && key.number == value.Index() {
		return key
	}
	return nil
}

// add gives the key an unpredictable value. At least half of all values are free to be chosen.
func (x *index) add(key *MKey, random *rand.Rand) {
	slots := *x.slots.Load()
	x.count++
	if 2*x.count > len(slots) {
		slots = x.grow(slots)
	}
	for key.number == 0 || slotIn(slots, key.number).Load() != nil {
		key.value = wire.Key(random.Uint32())
		key.number = key.value.Index()
	}
	slotIn(slots, key.number).Store(key)
}

// grow doubles the slots. Keys that differed in their low bits still do.
func (x *index) grow(old []atomic.Pointer[MKey]) []atomic.Pointer[MKey] {
	slots := make([]atomic.Pointer[MKey], 2*len(old))
	for i := range old {
		if key := old[i].Load(); key != nil {
			slotIn(slots, key.number).Store(key)
		}
	}
	x.slots.Store(&slots)
	return slots
}

func (x *index) remove(key *MKey) {
	slotIn(*x.slots.Load(), key.number).Store(nil)
	x.count--
}
