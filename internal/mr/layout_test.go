package mr

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/softverbs/softverbs/internal/wire"
)

func TestALayoutFindsEachByteWhereAWalkDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entries := make([]Entry, rapid.IntRange(0, 5).Draw(t, "entries"))
		for i := range entries {
			entries[i] = Entry{wire.Key(i), rapid.Uint64Max(999).Draw(t, "address"), rapid.Uint32Max(6).Draw(t, "length"), rapid.Uint32Max(6).Draw(t, "skip")}
		}
		rounds := rapid.Uint32Max(4).Draw(t, "rounds")
		layout := NewLayout(entries, rounds)
		var offset uint64
		for round := range rounds {
			for _, entry := range entries {
				for at := range entry.Length {
					key, address, length := layout.locate(offset)
					if key != entry.Key || address != entry.Address+uint64(round*(entry.Length+entry.Skip)+at) || length != uint64(entry.Length-at) {
						t.Fatalf("offset %d gave %d bytes at %d of key %d", offset, length, address, key)
					}
					offset++
				}
			}
		}
		if layout.Len() != offset {
			t.Fatalf("the length is %d, not %d", layout.Len(), offset)
		}
	})
}
