package drive

import (
	"bytes"
	"testing"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/test/must"
)

func TestPowerCutLosesAnySubsetOfUnflushedBlocks(t *testing.T) {
	var cache *VolatileCache
	n, _ := create(t, format(512, 8, 1), func(s Storage, info Info) Storage {
		cache = NewVolatileCache(&heldStorage{Storage: s}, info.ExtendedSize())
		return cache
	})
	write := func(lba uint64, blocks uint32, fill byte, control nvme.Control) {
		io := nvme.IO{LBA: lba, Blocks: blocks, RefTag: uint32(lba), Control: nvme.PRACT | control}
		must.Do(n.Write(io, bytes.Repeat([]byte{fill}, 512*int(blocks))))
	}
	// The checks would show a torn block.
	fills := func() (fills [4]byte) {
		data := read(t, n, nvme.IO{Blocks: 4, Control: nvme.PRACT | nvme.PRCHK})
		return [4]byte{data[0], data[512], data[1024], data[1536]}
	}
	newest := [4]byte{1, 2, 3, 0}
	cut := func(seed uint64) [4]byte {
		write(0, 4, 1, nvme.FUA)
		write(1, 2, 2, 0)
		write(2, 1, 3, 0)
		must.Do(n.Deallocate(3, 1))
		if got := fills(); got != newest {
			t.Fatalf("before the cut: %v", got)
		}
		lost, err := cache.PowerCut(seed)
		must.Do(err)
		got := fills()
		for i := range got {
			if got[i] != newest[i] {
				lost--
			}
		}
		if got[0] != 1 || lost != 0 {
			t.Fatalf("seed %d left %v, and miscounted by %d", seed, got, lost)
		}
		return got
	}
	outcomes := map[[4]byte]bool{}
	for seed := range uint64(200) {
		got := cut(seed)
		outcomes[got] = true
		if cut(seed) != got {
			t.Fatalf("seed %d doesn't replay", seed)
		}
	}
	if len(outcomes) != 2*3*2 {
		t.Errorf("outcomes: %v", outcomes)
	}
}

func TestVolatileCacheIsBounded(t *testing.T) {
	n, _ := create(t, format(512, 0, 0), nil)
	cache, block := NewVolatileCache(n.storage, 512), randomBytes(3, 512)
	for range maxPending + 1 {
		_, err := cache.WriteAt(block, 0)
		must.Do(err)
	}
	if len(cache.pending) != 1 || !bytes.Equal(read(t, n, nvme.IO{Blocks: 1}), block) {
		t.Fatalf("%d changes are pending", len(cache.pending))
	}
}
