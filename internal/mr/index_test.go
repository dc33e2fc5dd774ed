package mr

import (
	"math/rand/v2"
	"testing"

	"github.com/softverbs/softverbs/internal/wire"
)

func TestIndexAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var (
		x    index
		all  []*MKey
		live = map[uint32]*MKey{}
	)
	x.init()
	for range 5000 {
		key := new(MKey)
		x.add(key, random)
		if live[key.value.Index()] != nil || key.value.Index() == 0 {
			t.Fatalf("key %#x is taken or 0", key.value)
		}
		all, live[key.value.Index()] = append(all, key), key
		if old := all[random.IntN(len(all))]; live[old.number] == old {
			x.remove(old)
			delete(live, old.number)
		}
	}
	for _, key := range all {
		for _, value := range []wire.Key{key.value, key.value ^ 0xff, key.value ^ 1<<31, wire.Key(random.Uint32())} {
			if x.find(value) != live[value.Index()] {
				t.Fatalf("value %#x finds the wrong key", value)
			}
		}
	}
	if x.count != len(live) {
		t.Fatalf("it counts %d keys of %d", x.count, len(live))
	}
}
