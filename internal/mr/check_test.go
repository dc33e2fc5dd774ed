package mr

import (
	"math/rand/v2"
	"testing"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

func TestPlainGrantsExactlyWhatLocalAndRemoteGrantOfARegion(t *testing.T) {
	random, limits, memory := rand.New(rand.NewPCG(1, 1)), verbs.Default(), make([]byte, 64)
	table := NewTable(&limits, random, nil)
	domains := []*PD{must.Get(table.NewPD()), must.Get(table.NewPD())}
	rights := []verbs.Access{0, verbs.LocalWrite, verbs.RemoteRead, verbs.LocalWrite | verbs.RemoteWrite}
	granted := 0
	for range 20_000 {
		start := pick[uint64](random, 0, 4096, 1<<64-65)
		key := must.Get(pick(random, domains...).Register(RegionSpec{Address: dma.Address(memory), Start: start, Length: 64, Access: pick(random, rights...)}))
		if random.IntN(8) == 0 {
			must.Do(key.Free())
		}
		pd, value, need := pick(random, domains...), key.Value()^pick[wire.Key](random, 0, 0, 0, 1, 1<<31), pick(random, rights...)
		address, length := start+pick[uint64](random, 0, 1, 63, 64, 65, 1<<64-1), pick[uint64](random, 1, 63, 64, 65, 1<<64-1)
		plain := pd.LookupMR(value, address, length, need)
		view, localErr := pd.Local(value, address, length, need)
		_, remoteErr := pd.Remote(value, 1, address, length, need)
		if (plain == nil) != (localErr != nil) || (plain == nil) != (remoteErr != nil) {
			t.Fatalf("%d bytes at %#x: Plain gives %d, Local %v and Remote %v", length, address, len(plain), localErr, remoteErr)
		}
		if plain != nil {
			granted++
			if dma.Address(plain) != dma.Address(view.Bytes()) || uint64(len(plain)) != length {
				t.Fatalf("%d bytes at %#x: Plain gives other memory", length, address)
			}
		}
	}
	if granted < 100 {
		t.Fatalf("only %d accesses were granted", granted)
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
